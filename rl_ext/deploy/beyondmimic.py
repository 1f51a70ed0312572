"""The one ONNX file that BeyondMimic's runtime loads: motion_tracking_controller. It holds the policy and the clip."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from rl_ext.deploy import rehearsal
from rl_ext.deploy.export import Exportable, Exported, checked_onnx, provenance, require_free_file, write_file
from rl_ext.deploy.graphs import BareActor, BeyondMimicGraph, history_length
from rl_ext.deploy.performance import Performance
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.policy.controller import Controller
from rl_ext.runs.checkpoint import Checkpoint

_RUNTIME = "BeyondMimic's runtime"
_NAMES = {
    "motion_command": "command",
    "motion_anchor_ori_b": "motion_anchor_ori_b",
    "base_ang_vel": "base_ang_vel",
    "joint_pos_rel": "joint_pos",
    "joint_vel_rel": "joint_vel",
    "last_action": "actions",
}
"""Its name for each of Unitree's terms, in order."""


class _WithMotion(nn.Module):
    """(obs, time_step) -> actions, then the clip at that step. The runtime counts on for ever."""

    def __init__(self, policy: nn.Module, performance: Performance) -> None:
        super().__init__()
        self.policy = policy
        self.tables = [torch.from_numpy(array) for array in performance.arrays.values()]
        self.last_frame = len(performance.poses) - 1

    def forward(self, obs: Tensor, time_step: Tensor) -> tuple[Tensor, ...]:
        frame = time_step[0].clamp(0, self.last_frame).long()
        return *self.policy(obs, time_step), *(table[frame] for table in self.tables)


def export_beyondmimic(checkpoint: Checkpoint, clips: Sequence[Clip], out: Path, overwrite: bool) -> Exported:
    require_free_file(out, overwrite)
    controller = rehearsal.runtime_controller(checkpoint, _RUNTIME)
    require(clips, f"{_RUNTIME} only tracks clips, and this policy follows a command. Use --format unitree.")
    interface = controller.interface
    require(
        not (interface.task.action.clamp and "last_action" in interface.memory_shapes),
        f"{_RUNTIME} cannot clamp targets and also show the policy its unclamped action. "
        "Use --format unitree, or train without --task.action.clamp.",
    )
    require("gait_phase" not in interface.memory_shapes, f"{_RUNTIME} keeps no gait clock. Use --format unitree.")
    robot = controller.robot
    performance = Performance.of(rehearsal.only_clip(clips), robot, sorted(robot.tracked_bodies))
    steps = rehearsal.rehearse(controller, performance)
    plain = rehearsal.is_plain(controller)

    names = [name for name in _NAMES if plain or name != "motion_command"]
    history = 1 if plain else history_length(controller)
    widths = {name: steps[0].terms[name].shape[1] for name in names}
    graph = BareActor(controller) if plain else BeyondMimicGraph(controller, performance, widths)
    examples = []
    for frame in range(len(steps)):
        seen = [steps[max(frame - age, 0)] for age in reversed(range(history))]
        obs = torch.cat([step.terms[name] for name in names for step in seen], 1)
        examples.append([obs, torch.full((1, 1), frame + 1.0)])
    outputs = ["actions", *performance.arrays]
    policy = Exportable(_WithMotion(graph, performance), ["obs", "time_step"], outputs, examples, {})
    rehearsal.require_same_targets(policy, controller, steps, _RUNTIME)
    metadata = _metadata(controller, performance, names, history)
    model, error = checked_onnx(policy, metadata | provenance(checkpoint))
    write_file(out, model)
    return Exported(len(steps), error, {"motion_seconds": performance.seconds})


def _metadata(controller: Controller, performance: Performance, names: Sequence[str], history: int) -> dict[str, str]:
    robot = controller.robot
    lists: dict[str, Iterable] = {
        "joint_names": robot.joint_names,
        "joint_stiffness": robot.kp,
        "joint_damping": robot.kd,
        "default_joint_pos": robot.standing[7:],
        "action_scale": robot.action_scale,
        "command_names": ["motion"],
        "observation_names": [_NAMES[name] for name in names],
        "observation_history_lengths": [history] * len(names),
        "anchor_body_name": [robot.cfg.anchor],
        "body_names": performance.body_names,
        "run_path": ["rl_ext"],
    }
    for name in (*robot.joint_names, *performance.body_names):
        require("," not in name, f"{_RUNTIME} splits names at commas. Rename {name!r} in the robot's model.")
    return {key: ",".join(map(str, values)) for key, values in lists.items()}
