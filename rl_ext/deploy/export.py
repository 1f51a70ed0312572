"""A policy as one ONNX file, checked against torch before it is written."""

import io
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl_ext.errors import UsageError, require
from rl_ext.motion.reference import REFERENCE_OFFSETS, Reference, standing_clip
from rl_ext.policy.controller import Controller
from rl_ext.policy.gym_policy import GymPolicy
from rl_ext.policy.rollout import Rollout, on_the_floor
from rl_ext.recipes.gym import GymRecipe
from rl_ext.runs.checkpoint import Checkpoint, replacing
from rl_ext.runs.motions import follows_clips
from rl_ext.runs.run_folder import folder_of
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.threads import torch_threads

CHECKED_STEPS = 100
TOLERANCE = 1e-3
_SENSORS = ("joint angles and speeds", "IMU orientation and angular velocity")
_ODOMETRY = "root position and linear velocity (odometry, which a stock G1 lacks)"


class Exportable(NamedTuple):
    module: nn.Module
    inputs: Sequence[str]
    outputs: Sequence[str]
    examples: Sequence[Sequence[Tensor]]  # Arguments that the policy really met.
    metadata: Mapping[str, Any]


class Exported(NamedTuple):
    """What was written, and how it was checked."""

    states: int
    error: float
    """The largest difference from torch."""
    metadata: Mapping[str, Any]


def export_onnx(checkpoint: Checkpoint, out: Path, overwrite: bool) -> Exported:
    require_free_file(out, overwrite)
    with torch_threads(1), torch.random.fork_rng([]):
        torch.manual_seed(0)
        policy = _gym_policy(checkpoint) if isinstance(checkpoint.recipe, GymRecipe) else _controller(checkpoint)
        metadata = {key: json.dumps(value) for key, value in policy.metadata.items()}
        model, error = checked_onnx(policy, metadata | provenance(checkpoint))
    write_file(out, model)
    return Exported(len(policy.examples), error, policy.metadata)


def provenance(checkpoint: Checkpoint) -> dict[str, str]:
    return {"rl_ext_recipe": json.dumps(checkpoint.recipe.name), "iteration": json.dumps(checkpoint.iteration)}


def checked_onnx(policy: Exportable, metadata: Mapping[str, str]) -> tuple[bytes, float]:
    """Return the model, and its largest difference from torch."""
    model = _to_onnx(policy, metadata)
    error = _largest_difference(policy, model)
    require(error <= TOLERANCE, f"The ONNX model differs from torch by {error:.2g}, so it was not written.")
    return model, error


def require_free_file(out: Path, overwrite: bool) -> None:
    require(out.suffix == ".onnx", f"--out must end in .onnx, got {out}.")
    require(overwrite or not out.exists() or is_ours(out), f"{out} exists. Add --overwrite, or change --out.")


def write_file(out: Path, model: bytes) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as draft:
        draft.write_bytes(model)


def _controller(checkpoint: Checkpoint) -> Exportable:
    controller = Controller.load(checkpoint)
    robot = controller.robot
    examples = _examples(controller, checkpoint)
    metadata: dict[str, Any] = {
        "joint_names": robot.joint_names,
        "kp": robot.kp.tolist(),
        "kd": robot.kd.tolist(),
        "control_dt": CONTROL_DT,
        "default_joint_pos": robot.standing[7:].tolist(),
        "joint_ranges": [[bound if np.isfinite(bound) else None for bound in r] for r in robot.joint_limits.tolist()],
        "targets_within_ranges": controller.recipe.play_task.action.clamp,
        "sensors": [*_SENSORS, _ODOMETRY] if controller.needs_odometry else _SENSORS,
    }
    if follows_clips(controller.recipe.play_task):
        metadata["reference_offsets"] = REFERENCE_OFFSETS
    outputs = ["joint_targets", "next_memory"] + ["latent"] * controller.is_latent
    return Exportable(controller, controller.input_names, outputs, examples, metadata)


def _examples(controller: Controller, checkpoint: Checkpoint) -> list[list[Tensor]]:
    """Return the inputs that the controller meets as an episode begins, until the physics diverges."""
    rollout = Rollout(controller, 1)
    given: list[dict[str, np.ndarray]] = [{}] * CHECKED_STEPS
    if follows_clips(controller.recipe.play_task):
        folder = folder_of(checkpoint)
        reference = Reference.of(folder.clips()[0] if folder and folder.has_clips else standing_clip(controller.robot))
        rollout.start(on_the_floor(controller.robot, reference.qpos[:1]), reference.qvel[0])
        given = [{"reference": reference.window(frame)} for frame in range(CHECKED_STEPS)]
    else:
        rollout.start()
    examples = []
    for commands in given:
        examples.append(rollout.inputs(**commands))
        rollout.step(**commands)
        if rollout.diverged.any():
            break
    return examples


class _InActionSpace(nn.Module):
    """Scales an actor's first output to a Gymnasium action space."""

    def __init__(self, actor: nn.Module, scale: Tensor, centre: Tensor, bounds: Sequence[Tensor]) -> None:
        super().__init__()
        self.actor, self.scale, self.centre, self.bounds = actor, scale, centre, bounds

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.actor(*inputs)
        actions, *state = (outputs,) if isinstance(outputs, Tensor) else (o for o in outputs if o is not None)
        actions = self.centre + self.scale * actions
        return actions.clamp(*self.bounds) if self.bounds else actions, *state


def _gym_policy(checkpoint: Checkpoint) -> Exportable:
    assert isinstance(checkpoint.recipe, GymRecipe)
    policy = GymPolicy(checkpoint, 1)
    env, actor = policy.env, policy.actor.as_onnx()
    space = env.envs.single_action_space
    if isinstance(space, spaces.Box):
        parts = env.action_scale, env.action_centre, space.low, space.high
        scale, centre, *bounds = (torch.tensor(part.ravel(), dtype=torch.float32) for part in parts)
    else:
        assert isinstance(space, spaces.Discrete)
        scale, centre, bounds = torch.tensor(1), torch.tensor(int(space.start)), []
    module = _InActionSpace(actor, scale, centre, bounds).eval()
    state, examples = list(actor.get_dummy_inputs()[1:]), []
    for _ in zip(range(CHECKED_STEPS), policy.first_episodes(), strict=False):
        examples.append([env.get_observations().cat_from_tensordict(dim=1), *state])
        _, *state = module(*examples[-1])
    return Exportable(module, actor.input_names, actor.output_names, examples, {"env_id": checkpoint.recipe.env_id})


@contextmanager
def _naming_unsupported_operators() -> Iterator[None]:
    try:
        yield
    except torch.onnx.errors.UnsupportedOperatorError as error:
        raise UsageError(
            f"{str(error).partition('. ')[0]}. An observation uses it. Write that with other operators: the run "
            "still opens if the values stay the same."
        ) from None


def _to_onnx(policy: Exportable, metadata: Mapping[str, str]) -> bytes:
    buffer: Any = io.BytesIO()
    # The tracer is deprecated, but takes a tenth of the time.
    with warnings.catch_warnings(action="ignore"), _naming_unsupported_operators():
        torch.onnx.export(
            policy.module,
            tuple(policy.examples[0]),
            buffer,
            input_names=policy.inputs,
            output_names=policy.outputs,
            opset_version=18,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    # The tracer leaves some sizes unknown, and Unitree's runtime aborts on those.
    for output, value in zip(model.graph.output, policy.module(*policy.examples[0]), strict=True):
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(output.type.tensor_type.elem_type, value.shape))
    onnx.helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def _largest_difference(policy: Exportable, model: bytes) -> float:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    differences, flips = [0.0], 0
    for example in policy.examples:
        feed = dict(zip(policy.inputs, example, strict=True))
        actual = session.run(None, {given.name: feed[given.name].numpy() for given in session.get_inputs()})
        pairs = list(zip(actual, (output.numpy() for output in policy.module(*example)), strict=True))
        # Rounding can tip a token or a choice that lies on a boundary. One such state is no fault; more are.
        tipped = any(ours.dtype.kind == "i" and (ours != theirs).any() for ours, theirs in pairs)
        flips += tipped
        if not tipped or flips > 1:
            differences += [np.abs(ours - theirs).max() for ours, theirs in pairs]
    return float(np.max(differences))


def is_ours(path: Path) -> bool:
    return path.is_file() and b"rl_ext_recipe" in path.read_bytes()
