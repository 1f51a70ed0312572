"""The folder that Unitree's runtime loads: `deploy/robots/g1` of unitree_rl_mjlab."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor

from rl_ext.deploy import rehearsal
from rl_ext.deploy.export import Exportable, Exported, checked_onnx, is_ours, provenance
from rl_ext.deploy.graphs import BareActor, UnitreeGraph
from rl_ext.deploy.performance import Performance
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.policy.controller import Controller
from rl_ext.runs.checkpoint import Checkpoint, replacing
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.tasks.robots import load_robot
from rl_ext.terms import VelocityCommand

_RUNTIME = "Unitree's runtime"
_POLICY = "exported/policy.onnx"
_CONFIG = "params/deploy.yaml"
_MOTION = "params/motion.npz"
_TRACKING = ("motion_command", "motion_anchor_ori_b", "base_ang_vel", "joint_pos_rel", "joint_vel_rel", "last_action")
_VELOCITY = ("base_ang_vel", "projected_gravity", "velocity_commands", "joint_pos_rel", "joint_vel_rel", "last_action")


def export_unitree(checkpoint: Checkpoint, clips: Sequence[Clip], out: Path, overwrite: bool) -> Exported:
    require(
        not (out.is_file() or out.suffix == ".onnx"), f"--format unitree writes a folder, so --out cannot be {out}."
    )
    is_free = not (out.exists() and any(out.iterdir())) or is_ours(out / _POLICY)
    require(overwrite or is_free, f"{out} holds other files. Add --overwrite, or change --out.")
    controller = rehearsal.runtime_controller(checkpoint, _RUNTIME)
    robot = controller.robot
    g1 = load_robot()
    require(
        robot.joint_names == g1.joint_names and robot.cfg.anchor == g1.cfg.anchor,
        f"{_RUNTIME} drives the G1's 29 joints in their order, with the anchor {g1.cfg.anchor}. This policy is for "
        "another robot. Use --format onnx, or beyondmimic for a tracker.",
    )
    every_body = list(range(1, len(robot.body_names)))
    performance = Performance.of(rehearsal.only_clip(clips), robot, every_body) if clips else None
    steps = rehearsal.rehearse(controller, performance)
    plain = rehearsal.is_plain(controller)

    terms = _observed(steps, plain)
    widths = {name: value.shape[1] for name, value in terms[0].items()}
    graph = BareActor(controller) if plain else UnitreeGraph(controller, performance, widths)
    examples = [[torch.cat(list(step.values()), 1)] for step in terms]
    policy = Exportable(graph, ["obs"], ["actions"], examples, {})
    rehearsal.require_same_targets(policy, controller, steps, _RUNTIME)
    model, error = checked_onnx(policy, provenance(checkpoint))

    for name in (_POLICY, _CONFIG):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
    with replacing(out / _POLICY) as policy_draft, replacing(out / _CONFIG) as config_draft:
        policy_draft.write_bytes(model)
        config_draft.write_text(yaml.safe_dump(_config(controller, widths), sort_keys=False, default_flow_style=None))
        if performance:
            _write_motion(out / _MOTION, performance, numbered=not plain)
        else:
            (out / _MOTION).unlink(missing_ok=True)
    return Exported(len(steps), error, {"motion_seconds": performance.seconds} if performance else {})


def _observed(steps: Sequence[rehearsal.Step], plain: bool) -> list[dict[str, Tensor]]:
    """Return each step's terms in order, with what the graph has the runtime carry for it."""
    observed = []
    for count, step in enumerate(steps):
        terms = dict(step.terms)
        if not plain:
            number = torch.full((1, 1), float(count))
            terms["last_action"] = torch.cat([terms["last_action"], step.memory, number], 1)
            if "motion_command" in terms:
                terms["motion_command"] = torch.cat([terms["motion_command"], number], 1)
        observed.append({name: terms[name] for name in (_TRACKING if "motion_command" in terms else _VELOCITY)})
    return observed


def _config(controller: Controller, widths: dict[str, int]) -> dict[str, Any]:
    robot = controller.robot
    task = controller.interface.task
    joints = len(robot.joint_names)
    standing = robot.standing[7:]
    limits = robot.joint_limits.tolist() if task.action.clamp else None
    position = {"clip": limits, "scale": robot.action_scale.tolist(), "offset": standing.tolist(), "joint_ids": None}
    actions: dict[str, Any] = {"JointPositionAction": position}
    if spare := widths["last_action"] - joints:
        # These never reach a motor. They come back in `last_action`, and so are the policy's memory.
        actions["JointVelocityAction"] = {"clip": None, "scale": None, "offset": None, "joint_ids": [0] * spare}
    commands = {}
    params: dict[str, Any] = dict.fromkeys(("motion_command", "motion_anchor_ori_b"), "motion")
    (command,) = (task.commands[name] for name in controller.interface.command_shapes)
    if isinstance(command, VelocityCommand):
        ranges = zip(("lin_vel_x", "lin_vel_y", "ang_vel_z"), command.low, command.high, strict=True)
        commands["base_velocity"] = {"ranges": {axis: [low, high] for axis, low, high in ranges}}
        params = {"velocity_commands": "base_velocity"}
    return {
        "joint_ids_map": list(range(joints)),
        "step_dt": CONTROL_DT,
        "stiffness": robot.kp.tolist(),
        "damping": robot.kd.tolist(),
        "default_joint_pos": standing.tolist(),
        "commands": commands,
        "actions": actions,
        "observations": {
            name: {
                "params": {"command_name": params[name]} if name in params else {},
                "clip": None,
                "scale": [1.0] * width,
                "history_length": 1,
            }
            for name, width in widths.items()
        },
    }


def _write_motion(path: Path, performance: Performance, numbered: bool) -> None:
    """The runtime misreads anything but uncompressed float32. `numbered` adds each frame's number to `joint_vel`."""
    arrays: dict[str, Any] = performance.arrays | {"fps": np.array([1 / CONTROL_DT], np.float32)}
    if numbered:
        numbers = np.arange(len(performance.poses), dtype=np.float32)
        arrays["joint_vel"] = np.ascontiguousarray(np.c_[arrays["joint_vel"], numbers])
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)
