"""`rl-ext export`: one ONNX file, checked against torch before it is written."""

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from gymnasium import spaces
from torch import Tensor, nn
from tyro.conf import Positional

from rl_ext.configs.gym import GymRecipe
from rl_ext.configs.recipe import RobotRecipe
from rl_ext.console import plain
from rl_ext.errors import require
from rl_ext.motion.sources import ReadOptions
from rl_ext.policy.controller import Controller, Rollout
from rl_ext.policy.gym_policy import GymPolicy, require_trusted
from rl_ext.policy.trials import Reference, on_the_floor
from rl_ext.runs.checkpoint import Checkpoint, replacing
from rl_ext.runs.run_folder import clips_for, folder_of, open_run
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.tasks.tracking import REFERENCE_OFFSETS

_CHECKED_STEPS = 100
_TOLERANCE = 1e-3
_SENSORS = ("joint angles and speeds", "IMU orientation and angular velocity")


class Exportable(NamedTuple):
    module: nn.Module
    inputs: Sequence[str]
    outputs: Sequence[str]
    examples: Sequence[Sequence[Tensor]]  # Arguments that the policy really met.
    metadata: Mapping[str, Any]


def export(run: Positional[str], out: Path, overwrite: bool = False, env_id: str | None = None) -> None:
    """Write a policy as one self-contained ONNX file.

    Args:
        run: A run folder, a checkpoint file or pretrained:NAME.
        out: The .onnx file to write.
        overwrite: Replace a file at --out that is not an earlier export.
        env_id: Confirms a gym run's MODULE:ID, which imports that module.
    """
    require(out.suffix == ".onnx", f"--out must end in .onnx, got {out}.")
    require(overwrite or not out.exists() or _is_ours(out), f"{out} exists. Add --overwrite, or change --out.")
    checkpoint = open_run(run)
    require_trusted(checkpoint.recipe, env_id)
    torch.set_num_threads(1)
    policy = _gym_policy(checkpoint) if isinstance(checkpoint.recipe, GymRecipe) else _controller(checkpoint)
    model = _to_onnx(policy, {"rl_ext_recipe": checkpoint.recipe.name, "iteration": checkpoint.iteration})
    error = _largest_difference(policy, model)
    require(error <= _TOLERANCE, f"The ONNX model differs from torch by {error:.2g}, so it was not written.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as draft:
        draft.write_bytes(model)
    print(plain(f"Wrote {out}. On {len(policy.examples)} states it is within {error:.1g} of torch."))
    if "sensors" in policy.metadata:
        print(f"It needs: {'; '.join(policy.metadata['sensors'])}.")


def _controller(checkpoint: Checkpoint) -> Exportable:
    assert isinstance(checkpoint.recipe, RobotRecipe)
    controller, robot = Controller.load(checkpoint), checkpoint.robot
    rollout, goal_name = Rollout(controller, 1), controller.interface.goal_name
    odometry = ("root position and linear velocity (odometry, which a stock G1 lacks)",)
    metadata = {
        "joint_names": robot.joint_names,
        "kp": robot.kp.tolist(),
        "kd": robot.kd.tolist(),
        "control_dt": CONTROL_DT,
        "default_joint_pos": robot.standing[7:].tolist(),
        "sensors": _SENSORS + odometry * checkpoint.recipe.odometry,
    }
    if goal_name == "reference":
        metadata["reference_offsets"] = REFERENCE_OFFSETS
        reference = Reference.of(
            clips_for(checkpoint, () if folder_of(checkpoint) else ["builtin:walk"], ReadOptions())[0]
        )
        rollout.start(on_the_floor(robot, reference.qpos[:1]), reference.qvel[0])
        goals = [reference.window(frame) for frame in range(_CHECKED_STEPS)]
    else:
        rollout.start(on_the_floor(robot, robot.standing[None]), np.zeros(robot.model.nv))
        goals = list(np.linspace((0, 0, 0), (0.6, 0.1, 0.3), _CHECKED_STEPS))
    examples = []
    for goal in goals:
        examples.append(rollout.inputs(goal))
        rollout.step(goal)
    inputs = ["qpos", "qvel", "memory", goal_name] + ["noise"] * bool(controller.noise_size)
    outputs = ["joint_targets", "next_memory"] + ["latent"] * controller.is_latent
    return Exportable(controller, inputs, outputs, examples, metadata)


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
    for _ in zip(range(_CHECKED_STEPS), policy.first_episodes(), strict=False):
        examples.append([env.get_observations().cat_from_tensordict(dim=1), *state])
        _, *state = module(*examples[-1])
    return Exportable(module, actor.input_names, actor.output_names, examples, {"env_id": checkpoint.recipe.env_id})


def _to_onnx(policy: Exportable, more_metadata: Mapping[str, Any]) -> bytes:
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The tracer is deprecated, but takes a tenth of the time.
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
    onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in {**policy.metadata, **more_metadata}.items()})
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


def _is_ours(path: Path) -> bool:
    return path.is_file() and b"rl_ext_recipe" in path.read_bytes()
