"""What both runtimes ask of a policy, and a short run that shows whether their graph acts as our controller does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from rl_ext.configs.hardware import PLAIN_LAYOUT
from rl_ext.console import notify
from rl_ext.deploy.export import CHECKED_STEPS, TOLERANCE, Exportable
from rl_ext.deploy.graphs import noise_table
from rl_ext.deploy.performance import Performance
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.edits import placed
from rl_ext.motion.text import some
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout, on_the_floor
from rl_ext.recipes.recipe import RobotRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.terms import MotionReference, VelocityCommand

_HEADING = 1.0  # rad. A runtime does not tell a walker its heading, and a start at 0 would hide that it needs it.


class Step(NamedTuple):
    terms: dict[str, Tensor]
    """What a runtime observes, each [1, K], by Unitree's names."""
    memory: Tensor
    targets: Tensor


def runtime_controller(checkpoint: Checkpoint, runtime: str) -> Controller:
    """Return the policy, if `runtime` can give it all that it reads."""
    recipe = checkpoint.recipe
    require(isinstance(recipe, RobotRecipe), f"{recipe.name} has no robot for {runtime} to run. Use --format onnx.")
    controller = Controller.load(checkpoint)
    robot = controller.robot
    require(
        not controller.needs_odometry,
        f"This policy observes its position or linear velocity, which {runtime} does not know. "
        f"Train it{' and its teachers' * bool(recipe.starts_from)} with --hardware.",
    )
    commands = {name: controller.interface.task.commands[name] for name in controller.interface.command_shapes}
    require(
        len(commands) == 1 and isinstance(next(iter(commands.values())), MotionReference | VelocityCommand),
        f"{runtime} gives a policy one clip or one velocity command, and this one takes "
        f"{', '.join(commands) or 'no command'}. Use --format onnx.",
    )
    has_passive_joints = robot.nq != 7 + len(robot.joint_names)
    require(not has_passive_joints, f"{runtime} reads only joints that have a servo. Use --format onnx.")
    if "hardware" not in recipe.presets:
        notify("This policy was trained without --hardware, so it has met no motor's limits, bias or lead-in.")
    return controller


def only_clip(clips: Sequence[Clip]) -> Clip:
    names = some([clip.name for clip in clips])
    require(len(clips) == 1, f"A runtime plays one clip, and there are {len(clips)}: {names}. Name one with --motion.")
    return clips[0]


def is_plain(controller: Controller) -> bool:
    """Return whether the actor itself reads and writes what every runtime does."""
    seen = [replace(term, noise=0.0, delay=(0, 0)) for term in controller.interface.observer.terms.values()]
    acts_alone = controller.interface.task.action.base == "standing" and not controller.is_latent
    return acts_alone and seen == list(PLAIN_LAYOUT.values())


def rehearse(controller: Controller, performance: Performance | None) -> list[Step]:
    """Run our controller in the simulator, and note what a runtime would have observed."""
    robot = controller.robot
    rollout = Rollout(controller, 1)
    standing = placed(Clip("standing", robot.standing[None], 1, ()), 0, 0, _HEADING).qpos
    rollout.start(on_the_floor(robot, performance.poses[:1] if performance else standing))
    noise = noise_table(controller)
    interface = controller.interface
    last_action = torch.zeros(1, len(robot.joint_names))
    plain = is_plain(controller)
    steps = []
    for frame in range(CHECKED_STEPS):
        given = {"reference": performance.window(frame)} if performance else {}
        qpos, qvel, memory, command, *_ = rollout.inputs(**given)
        targets, rollout.memory, *_ = controller(qpos, qvel, memory, command, noise[frame, None])
        terms = {
            "base_ang_vel": qvel[:, 3:6],
            "joint_pos_rel": qpos[:, 7:] - interface.scene.standing,
            "joint_vel_rel": qvel[:, 6:],
            # The runtime clamps for a bare actor, and shows it the action as it was before that.
            "last_action": interface.sense(qpos, qvel, memory, {})[0].last_action if plain else last_action,
        }
        root, anchor = Rotation.from_quat(
            forward_kinematics(robot, qpos.numpy(), [1, robot.anchor]).quat[0], scalar_first=True
        ).as_matrix()
        if performance:
            terms["motion_anchor_ori_b"] = _row((anchor.T @ performance.anchor_rotations[frame])[:, :2])
            terms["motion_command"] = _row([performance.arrays[name][frame] for name in ("joint_pos", "joint_vel")])
        else:
            terms |= {"projected_gravity": _row(-root[2]), "velocity_commands": command}
        steps.append(Step(terms, memory, targets))
        last_action = (targets - interface.scene.standing) / interface.scene.constant(robot.action_scale)
        rollout.sim.ctrl.copy_(targets)
        rollout.sim.step()
        if not root[2, 2] > 0 or rollout.sim.faults()[0].any():
            break
    return steps


def require_same_targets(policy: Exportable, controller: Controller, steps: Sequence[Step], runtime: str) -> None:
    robot = controller.robot
    misses = 0
    for example, step in zip(policy.examples, steps, strict=True):
        actions = policy.module(*example)[0][0, : len(robot.joint_names)].numpy()
        targets = robot.standing[7:] + robot.action_scale * actions
        if controller.interface.task.action.clamp:
            targets = targets.clip(*robot.joint_limits.T)
        misses += not np.abs(targets - step.targets.numpy()).max() <= TOLERANCE
    require(
        misses <= controller.is_latent,  # Rounding can tip one token that lies on a boundary.
        f"This policy reads something that {runtime} does not give, such as its heading. Use --format onnx, or "
        "train it with --hardware and the built-in observations.",
    )


def _row(values: object) -> Tensor:
    return torch.tensor(np.array(values), dtype=torch.float32).reshape(1, -1)
