"""Follow motion clips."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.task import Interface, Outcome, Task, Worlds, constant
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.edits import mirrored
from rl_ext.motion.library import Library
from rl_ext.schema import Checked
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.protocol import Sim
from rl_ext.sim.robot import CONTROL_DT, Robot
from rl_ext.tasks.body import Body, to_heading_frame
from rl_ext.tasks.rewards import RewardCfg, Rewards
from rl_ext.tasks.starts import StartSampler

REFERENCE_OFFSETS = (0, 2, 6, 12, 24)
"""The frames that the actor sees, counted from the one where the robot should be now."""

_MAX_SEEN_DRIFT = 0.5  # m


@dataclass(frozen=True, kw_only=True)
class TrackingRewardCfg(RewardCfg):
    """Each term is (weight, scale), and pays weight x exp(-error / scale). Errors are root mean squares."""

    bodies: tuple[float, float] = (5.0, 0.05)
    """Tracked bodies, relative to the anchor's place and heading, m."""
    root_position: tuple[float, float] = (1.0, 0.3)
    """In the world, m. Without odometry only the height counts."""
    root_rotation: tuple[float, float] = (0.7, 0.3)
    """rad."""
    joints: tuple[float, float] = (0.5, 0.2)
    """rad."""
    root_velocity: tuple[float, float] = (1.0, 0.5)
    """m/s."""
    root_spin: tuple[float, float] = (0.3, 2.0)
    """rad/s."""


@dataclass(frozen=True, kw_only=True)
class TrackingCfg(Checked):
    """The tracking task."""

    rewards: TrackingRewardCfg = TrackingRewardCfg()
    max_height_error: float = 0.2
    """An episode fails when the anchor, a foot or a hand is this far too high or low, m."""
    max_rotation_error: float = 1.0
    """Or when the root is turned this far from the clip's, rad."""
    max_drift: float = 0.35
    """Or when the root's position error is this large, m."""
    failure_share: float = 0.5
    """Share of starts drawn where episodes fail. The rest are uniform in time."""
    start_noise: float = 0.5
    """Scale of the disturbance of each start."""
    mirror: bool = False
    """Also learn each clip's left-right mirror image."""

    def __post_init__(self) -> None:
        limits = self.max_height_error, self.max_rotation_error, self.max_drift
        require(min(limits) > 0, "The task's max_height_error, max_rotation_error and max_drift must be above 0.")
        require(0 <= self.failure_share <= 1, "task.failure_share must be from 0 to 1.")
        require(self.start_noise >= 0, "task.start_noise must not be negative.")


class TrackingInterface(Interface):
    """Sees errors from the clip and what comes next. Acts on top of the targets that would replay the clip."""

    goal_name = "reference"

    def __init__(self, robot: Robot, odometry: bool) -> None:
        super().__init__()
        self.body = Body(robot, odometry)
        self.memory_size, self.goal_shape = self.body.num_joints, (len(REFERENCE_OFFSETS), robot.model.nq)
        # A servo trails its target by kd / kp seconds, and a held target by half a step more.
        self._lead = constant((robot.kd / robot.kp + CONTROL_DT / 2) / (REFERENCE_OFFSETS[1] * CONTROL_DT))

    def observe(self, qpos: Tensor, qvel: Tensor, memory: Tensor, goal: Tensor) -> dict[str, Tensor]:
        poses = torch.cat([qpos[:, None], goal], 1)  # The robot, then the reference frames: [N, 1 + F, nq].
        axes = self.body.axes(poses[:, :, 3:7])
        own_axes = self.body.axes(qpos[:, 3:7])  # Apart, so that no graph has a path from the clip to "state".
        # Each pose less the one before: first the error, then the motion to come.
        moves = poses[:, 1:] - poses[:, :-1]
        turns = (axes[:, 1:, ::2] - axes[:, :-1, ::2]).flatten(1, 2)
        if self.body.odometry:
            drift = moves[:, :1, :3].clamp(-_MAX_SEEN_DRIFT, _MAX_SEEN_DRIFT)
            slip = moves[:, 1:2, :3] / (REFERENCE_OFFSETS[1] * CONTROL_DT) - qvel[:, None, :3]
            vectors_w = torch.cat([drift, slip, moves[:, 1:, :3], turns], 1)
        else:
            vectors_w = torch.cat([moves[:, 1:, :3], turns], 1)
        vectors_b = vectors_w @ own_axes.transpose(1, 2)
        wanted = torch.cat([vectors_b.flatten(1), *moves[:, :4, 7:].unbind(1), goal[:, 0, 2:3]], 1)
        return {"state": self.body.state(qpos, qvel, memory, own_axes), "goal": wanted}

    def act(self, actions: Tensor, qpos: Tensor, memory: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        targets = self.base_targets(goal) + self.body.action_scale * actions
        return targets, targets - qpos[:, 7:]

    def base_targets(self, goal: Tensor) -> Tensor:
        """Return the joint targets of the zero action."""
        now, soon = goal[:, 0, 7:], goal[:, 1, 7:]
        return now + self._lead * (soon - now)


class Tracking(Task):
    """Episodes start somewhere in a clip, fail when the robot strays, and time out where the clip ends."""

    interface: TrackingInterface
    failure_causes = ("height", "rotation", "drift")
    metric_names = ("relative_error_mm", "drift_mm")

    def __init__(
        self, cfg: TrackingCfg, robot: Robot, clips: Sequence[Clip], interface: TrackingInterface, substeps: int
    ) -> None:
        super().__init__()
        mirrors = [mirrored(clip, robot) for clip in clips] if cfg.mirror else []
        self.library = library = Library.from_clips([*clips, *mirrors], max(REFERENCE_OFFSETS))
        self.cfg, self.interface, self._anchor = cfg, interface, robot.anchor
        self.sampler = StartSampler(library, cfg.failure_share)
        self._num_ends = len(robot.end_bodies)
        self._tracked, self._offsets = constant(robot.tracked_bodies), constant(REFERENCE_OFFSETS)
        self._qpos, self._qvel = constant(library.qpos), constant(library.qvel)
        self._is_last = constant(np.isin(np.arange(len(library.qpos)), library.last))

        poses = forward_kinematics(robot, library.qpos, robot.tracked_bodies)
        self._lift = constant(np.maximum(0, -poses.sole_height.min(1)))
        bodies = _relative_to_anchor(torch.from_numpy(poses.pos), torch.from_numpy(poses.quat[:, 0]))
        # The engine's body poses are one time step old. Ageing the clip's to match spares a kinematics pass.
        bodies[1:] = bodies[1:].lerp(bodies[:-1], 1 / substeps)
        self._bodies = constant(bodies)

        count, joints = len(robot.tracked_bodies), len(robot.joint_names)
        shares = (
            [1 / count] * 3 * count,
            [float(interface.body.odometry)] * 2 + [1.0],
            [4.0] * 4,  # Quaternions differ by half the angle. These have one sign, since both move continuously.
            [1 / joints] * joints,
            [1.0] * 3,
            [1.0] * 3,
        )
        self._rewards = Rewards(cfg.rewards, shares)
        self._limits = constant([cfg.max_height_error, cfg.max_rotation_error, cfg.max_drift])

    def draw_starts(self, count: int) -> Worlds:
        frames = self.sampler.draw(count)
        starts = self.interface.body.disturbed(self._qpos[frames], self._qvel[frames], self.cfg.start_noise)
        starts["qpos"][:, 2] += self._lift[frames]
        return starts | {"frame": frames, "end_errors": self._qpos.new_zeros(count, 3 * self._num_ends)}

    def goal(self, worlds: Worlds) -> Tensor:
        return torch.embedding(self._qpos, worlds["frame"][:, None] + self._offsets)

    def privileged(self, worlds: Worlds) -> list[Tensor]:
        return [worlds["end_errors"], *self.interface.body.unsensed(worlds)]

    def advance(self, worlds: Worlds, sim: Sim) -> Outcome:
        frames = worlds["frame"].add_(1)
        bodies = _relative_to_anchor(sim.body_pos.index_select(1, self._tracked), sim.body_quat[:, self._anchor])
        misses = bodies - self._bodies.index_select(0, frames)
        ends = misses[:, : self._num_ends]
        worlds["end_errors"].copy_(ends.flatten(1))

        pose_errors = sim.qpos - self._qpos.index_select(0, frames)
        speed_errors = sim.qvel[:, :6] - self._qvel[:, :6].index_select(0, frames)
        rewards, errors = self._rewards([misses.flatten(1), pose_errors, speed_errors])

        failures = torch.stack([ends[:, :, 2].abs().amax(1), errors[:, 2], errors[:, 1]], 1) > self._limits
        self.sampler.record(frames, failures.any(1))
        metrics = 1000 * torch.stack([misses.norm(dim=2).mean(1), errors[:, 1]], 1)
        return Outcome(rewards, failures, self._is_last[frames], metrics)


def _relative_to_anchor(positions: Tensor, anchor_quat: Tensor) -> Tensor:
    """Return `positions` [N, B, 3], whose first is the anchor, in its heading frame. Heights stay absolute."""
    turned = to_heading_frame(positions, anchor_quat)
    turned[:, :, :2] -= turned[:, :1, :2].clone()
    return turned
