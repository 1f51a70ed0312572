"""Rewards and costs for any task, and for following a velocity. An error is a root mean square."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import State
from rl_ext.envs.stride import SWING_SHARE, Stride
from rl_ext.envs.term import Reward
from rl_ext.errors import require
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.terms.velocity import velocity_error


def root_mean_square(errors: Tensor) -> Tensor:
    """Return [N] from [N, parts] or [N, parts, axes]: the mean is over the parts."""
    return errors.flatten(1).norm(dim=1) * errors.shape[1] ** -0.5


class ActionRate(Reward):
    """Mean squared change of the action since the last step."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        return lambda state: (state.action - state.last_action).square().mean(1) * (state.steps > 1)


class FollowVelocity(Reward):
    """Horizontal error from the command "command", in the heading frame, m/s."""

    smoothed: bool = False
    """Average the velocity over about 0.2 s."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        error = velocity_error(scene, self.smoothed)

        def speed_error(state: State) -> Tensor:
            return error(state)[:, :2].norm(dim=1)

        if self.smoothed:
            scene.metric("speed_error", lambda state: state.cached(speed_error))
        return lambda state: state.cached(speed_error)


class FollowYawRate(Reward):
    """Error from the yaw rate of the command "command", rad/s."""

    smoothed: bool = False
    """Average the rate over about 0.2 s."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        error = velocity_error(scene, self.smoothed)

        def yaw_rate_error(state: State) -> Tensor:
            return error(state)[:, 2].abs()

        if self.smoothed:
            scene.metric("yaw_rate_error", lambda state: state.cached(yaw_rate_error))
        return lambda state: state.cached(yaw_rate_error)


class Upright(Reward):
    """The sine of the root's tilt."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        return lambda state: state.up_b[:, :2].norm(dim=1)


class StandingHeight(Reward):
    """The root's distance from its standing height, m."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        return lambda state: (state.root_height - scene.robot.cfg.standing_height).abs()


class Posture(Reward):
    """Error of the joints from the standing pose and the robot's `arm_swing`, rad."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        swing = scene.constant(scene.robot.joint_values(scene.robot.cfg.arm_swing))

        def error(state: State) -> Tensor:
            if "command" not in state.commands:
                return root_mean_square(state.joint_pos - scene.standing)
            amount = state.commands["command"][:, 0] * (2 * math.pi * state.gait_phase).cos()
            return root_mean_square(state.joint_pos - scene.standing - swing * amount[:, None])

        return error


class FootHeight(Reward):
    """Error of the feet's heights from the stride's rhythm, m. At a command of exactly zero no foot lifts."""

    step_height: float = 0.07
    """How high the feet lift, m."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.step_height >= 0, "step_height must not be negative.")

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        feet = _Feet.of(scene)

        def error(state: State) -> Tensor:
            lift = self.step_height * (math.pi * state.cached(feet.swing)).sin()
            return root_mean_square(scene.over_ground(state.cached(feet.points_w)) - feet.flat_heights - lift)

        return error


class FootPlace(Reward):
    """Horizontal error of the feet from where the stride's rhythm has them at the command "command", m."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        feet = _Feet.of(scene)

        def error(state: State) -> Tensor:
            stride = feet.stride
            wanted = stride.places + stride.offsets(stride.phases(state.gait_phase), state.commands["command"])
            places = state.to_heading(state.cached(feet.points_w) - state.root_pos_w[:, None])
            return root_mean_square(places[:, :, :2] - wanted)

        return error


class NarrowStance(Reward):
    """How far the feet are, sideways, within `share` of their standing width, m. Feet that meet trip each other."""

    share: float = 0.85

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.share >= 0, "share must not be negative.")

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        feet = _Feet.of(scene)
        sideways = feet.stride.places[:, 1]
        to_width = 2 * sideways.sign() / feet.count
        least = self.share * float(sideways @ to_width)

        def narrowness(state: State) -> Tensor:
            places = state.to_heading(state.cached(feet.points_w) - state.root_pos_w[:, None])
            return (least - places[:, :, 1] @ to_width).relu()

        return narrowness


class FootSlip(Reward):
    """Horizontal speed of the feet that the stride's rhythm has on the ground, m/s."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        feet = _Feet.of(scene)

        def follow(state: State, places: Tensor) -> Tensor:
            return torch.stack([places[:, 1], state.cached(feet.points_w)[:, :, :2]], 1)

        def speed(state: State) -> Tensor:
            before, now = state.variables["foot_places"].unbind(1)
            planted = (state.cached(feet.swing) >= 1) & (state.steps > 1)[:, None]  # The first step has no before.
            return root_mean_square((now - before) * planted[:, :, None]) / scene.dt

        scene.variable("foot_places", lambda state: state.qpos.new_zeros(len(state.qpos), 2, feet.count, 2), follow)
        return speed


class _Feet:
    """The points at which the feet are measured, and the rhythm in which they lift."""

    def __init__(self, scene: Scene) -> None:
        robot = scene.robot
        self.count = len(robot.feet)
        self._scene = scene
        self._bodies = scene.constant(robot.feet)
        self.stride = Stride(scene)
        self._points_b = scene.constant(robot.foot_points) if robot.foot_points.any() else None
        standing = forward_kinematics(robot, robot.standing[None], robot.feet)
        points = self._placed(scene.constant(standing.pos), scene.constant(standing.quat))
        self.flat_heights = points[0, :, 2] - scene.constant(standing.sole_height[0])

    @classmethod
    def of(cls, scene: Scene) -> "_Feet":
        if "feet" not in scene.shared:
            scene.shared["feet"] = cls(scene)
        return scene.shared["feet"]

    def points_w(self, state: State) -> Tensor:
        """[N, feet, 3]."""
        positions = state.body_pos_w.index_select(1, self._bodies)
        if self._points_b is None:
            return positions
        return self._placed(positions, state.body_quat_w.index_select(1, self._bodies))

    def swing(self, state: State) -> Tensor:
        """[N, feet]: from 0 to 1 while the foot is in the air, and 1 while it is on the ground."""
        swing = (self.stride.phases(state.gait_phase) / SWING_SHARE).clamp(max=1)
        if "command" not in state.commands:
            return swing
        return swing.where(state.commands["command"].any(1, keepdim=True), 1.0)

    def _placed(self, positions: Tensor, quats: Tensor) -> Tensor:
        if self._points_b is None:
            return positions
        return positions + (self._scene.axes(quats) * self._points_b[:, :, None]).sum(2)
