"""Follow a velocity command."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.task import Interface, Outcome, Task, Worlds, constant, uniform
from rl_ext.errors import require
from rl_ext.schema import Checked
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.protocol import Sim
from rl_ext.sim.robot import CONTROL_DT, Robot
from rl_ext.tasks.body import Body, to_heading_frame
from rl_ext.tasks.rewards import RewardCfg, Rewards

_SWING_SHARE = 0.42  # Of a stride, for which each foot is in the air.
_SMOOTHING = 0.1  # Per step, of the velocity that is averaged over the sway of a stride.


@dataclass(frozen=True, kw_only=True)
class VelocityRewardCfg(RewardCfg):
    """Each term is (weight, scale), and pays weight x exp(-error / scale). Errors are root mean squares."""

    velocity: tuple[float, float] = (1.0, 0.5)
    """Horizontal, in the heading frame, m/s."""
    mean_velocity: tuple[float, float] = (1.5, 0.25)
    """The same, averaged over about 0.2 s."""
    yaw_rate: tuple[float, float] = (0.5, 0.7)
    """rad/s."""
    mean_yaw_rate: tuple[float, float] = (1.0, 0.3)
    """The same, averaged over about 0.2 s."""
    tilt: tuple[float, float] = (0.5, 0.2)
    """Of the root, rad."""
    height: tuple[float, float] = (0.3, 0.08)
    """Of the root, m."""
    posture: tuple[float, float] = (1.0, 0.2)
    """Joints, from the standing pose and the arms' swing, rad."""
    foot_height: tuple[float, float] = (1.5, 0.03)
    """From the stride's rhythm, m."""
    foot_slip: tuple[float, float] = (0.5, 0.3)
    """Speed of the feet that the rhythm has on the floor, m/s."""


@dataclass(frozen=True, kw_only=True)
class VelocityCfg(Checked):
    """The velocity task."""

    rewards: VelocityRewardCfg = VelocityRewardCfg()
    command_low: tuple[float, float, float] = (-0.4, -0.4, -1.0)
    """Least vx, vy (m/s, heading frame) and yaw rate (rad/s)."""
    command_high: tuple[float, float, float] = (1.1, 0.4, 1.0)
    command_seconds: float = 3.0
    """Mean time for which a command holds."""
    step_height: float = 0.07
    """How high the feet lift, m."""
    min_height: float = 0.65
    """An episode fails when the root is under this share of its standing height."""
    max_tilt: float = 0.8
    """Or when the root leans this far, rad."""

    def __post_init__(self) -> None:
        require(np.all(np.less_equal(self.command_low, self.command_high)), "task.command_low exceeds command_high.")
        require(min(self.command_seconds, self.max_tilt) > 0, "task.command_seconds and max_tilt must be above 0.")
        require(self.step_height >= 0 and 0 <= self.min_height < 1, "Need step_height >= 0 and min_height in [0, 1).")


class VelocityInterface(Interface):
    """Sees the command and, with `clock`, the stride's phase. Acts on top of the standing pose."""

    goal_name, goal_shape = "command", (3,)

    def __init__(self, robot: Robot, odometry: bool, clock: bool) -> None:
        super().__init__()
        self.body, self.clock = Body(robot, odometry), clock
        self.memory_size = self.body.num_joints + 1  # The last effort, then the phase in strides.
        self._phase_step = CONTROL_DT / robot.cfg.gait_period

    def observe(self, qpos: Tensor, qvel: Tensor, memory: Tensor, goal: Tensor) -> dict[str, Tensor]:
        state = self.body.state(qpos, qvel, memory[:, :-1], self.body.axes(qpos[:, 3:7]))
        if not self.clock:
            return {"state": state, "command": goal}
        angle = 2 * math.pi * memory[:, -1:]
        return {"state": state, "command": goal, "clock": torch.cat([angle.sin(), angle.cos()], 1)}

    def act(self, actions: Tensor, qpos: Tensor, memory: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        targets = self.body.standing[7:] + self.body.action_scale * actions
        phase = memory[:, -1:] + self._phase_step
        return targets, torch.cat([targets - qpos[:, 7:], phase - phase.floor()], 1)


class Velocity(Task):
    """Episodes start standing, meet a new command now and then, and fail when the robot falls."""

    interface: VelocityInterface
    failure_causes = ("height", "tilt")
    metric_names = ("speed_error", "yaw_rate_error")

    def __init__(self, cfg: VelocityCfg, robot: Robot, interface: VelocityInterface) -> None:
        super().__init__()
        self.cfg, self.interface = cfg, interface
        low, high = np.array(cfg.command_low), np.array(cfg.command_high)
        self._command_centre, self._command_spread = constant((high + low) / 2), constant((high - low) / 2)
        self._feet, self._foot_phases = constant(robot.feet), constant(robot.cfg.foot_phases)
        standing = forward_kinematics(robot, robot.standing[None], robot.feet)
        self._standing_feet = constant(standing.pos[0])
        self._flat_heights = constant(standing.pos[0, :, 2] - standing.sole_height[0])
        self._lift = max(0.0, -float(standing.sole_height.min()))
        self._arm_swing = constant(robot.joint_values(robot.cfg.arm_swing))
        self._height = robot.cfg.standing_height
        self._limits = constant([(1 - cfg.min_height) * self._height, 1 - math.cos(cfg.max_tilt)])
        feet, joints = len(robot.feet), len(robot.joint_names)
        shares = [[1.0] * 2, [1.0] * 2, [1.0], [1.0], [1.0] * 2, [1.0]]
        self._rewards = Rewards(cfg.rewards, [*shares, [1 / joints] * joints, [1 / feet] * feet, [1 / feet] * 2 * feet])

    def draw_starts(self, count: int) -> Worlds:
        body = self.interface.body
        qpos = body.standing.expand(count, -1)
        starts = body.disturbed(qpos, qpos.new_zeros(count, qpos.shape[1] - 1), 1.0)
        starts["qpos"][:, 2] += self._lift
        feet = self._standing_feet[:, :2] + starts["qpos"][:, None, :2]
        return starts | {"command": self._draw_commands(count), "mean_motion": qpos.new_zeros(count, 3), "feet": feet}

    def goal(self, worlds: Worlds) -> Tensor:
        return worlds["command"]

    def privileged(self, worlds: Worlds) -> list[Tensor]:
        return [worlds["mean_motion"] - worlds["command"], *self.interface.body.unsensed(worlds)]

    def advance(self, worlds: Worlds, sim: Sim) -> Outcome:
        command, qpos, qvel, body = worlds["command"], sim.qpos, sim.qvel, self.interface.body
        up_b = body.axes(qpos[:, 3:7])[:, :, 2]
        velocity = to_heading_frame(qvel[:, None, :3], qpos[:, 3:7])[:, 0, :2]
        motion = torch.cat([velocity, (up_b * qvel[:, 3:6]).sum(1, keepdim=True)], 1)
        miss, mean_miss = motion - command, worlds["mean_motion"].lerp_(motion, _SMOOTHING) - command
        sag = self._height - qpos[:, 2:3]

        phase, feet = worlds["memory"][:, -1:], sim.body_pos.index_select(1, self._feet)
        swing = (phase - self._foot_phases).remainder_(1) / _SWING_SHARE  # Under 1 while the foot is in the air.
        lift = self.cfg.step_height * (math.pi * swing.clamp(max=1)).sin_()
        slip = (feet[:, :, :2] - worlds["feet"]) * (swing >= 1)[:, :, None] / CONTROL_DT
        worlds["feet"].copy_(feet[:, :, :2])
        posture = body.standing[7:] + self._arm_swing * (command[:, :1] * (2 * math.pi * phase).cos_())

        parts = [miss[:, :2], mean_miss[:, :2], miss[:, 2:], mean_miss[:, 2:], up_b[:, :2], sag, qpos[:, 7:] - posture]
        rewards, errors = self._rewards([*parts, feet[:, :, 2] - self._flat_heights - lift, slip.flatten(1)])
        failures = torch.cat([sag, 1 - up_b[:, 2:]], 1) > self._limits

        changes = torch.rand_like(sag) < CONTROL_DT / self.cfg.command_seconds
        torch.where(changes, self._draw_commands(len(command)), command, out=command)
        return Outcome(rewards, failures, torch.zeros_like(failures[:, 0]), errors[:, 1:4:2])

    def _draw_commands(self, count: int) -> Tensor:
        return self._command_centre + uniform(self._command_spread, count)
