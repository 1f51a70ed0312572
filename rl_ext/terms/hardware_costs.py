"""What wears a real robot, or stops it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rl_ext.envs.scene import GROUND, Scene
from rl_ext.envs.state import State
from rl_ext.envs.term import Reward, Termination
from rl_ext.errors import require
from rl_ext.terms.rewards import root_mean_square


class TorqueChange(Reward):
    """Mean squared change of the torques since the last step, in units of the joints' mean torque limit."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        unit = float(scene.robot.torque_limit.mean())
        scene.variable(
            "torques",
            start=lambda state: state.qpos.new_zeros(len(state.qpos), 2, len(scene.standing)),
            step=lambda state, torques: torch.stack([torques[:, 1], state.joint_torque], 1),
        )

        def change(state: State) -> Tensor:
            before, now = state.variables["torques"].unbind(1)
            return (now - before).square().mean(1) * (state.steps > 1) / unit**2

        return change


class JointAcceleration(Reward):
    """Mean squared change of the joints' speeds since the last step, (rad/s)^2."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        scene.variable(
            "joint_speeds",
            start=lambda state: torch.stack([state.joint_vel] * 2, 1),
            step=lambda state, speeds: torch.stack([speeds[:, 1], state.joint_vel], 1),
        )
        return lambda state: state.variables["joint_speeds"].diff(dim=1)[:, 0].square().mean(1)


class Heat(Reward):
    """The largest squared share of a joint's torque limit. A winding heats with the square of its torque."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        limits = scene.constant(scene.robot.torque_limit)
        return lambda state: (state.joint_torque / limits).square().amax(1)


class FootImpact(Reward):
    """How far the ground's force on each foot passes `allowed`, summed, in body weights."""

    allowed: float = 1.3
    """Body weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.allowed >= 0, "allowed must not be negative.")

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        feet = scene.constant([scene.contact(foot, GROUND) for foot in scene.robot.cfg.feet])
        weight = float(scene.model.body_subtreemass[1] * np.linalg.norm(scene.model.opt.gravity))

        def excess(state: State) -> Tensor:
            return (state.contact_force_w.index_select(1, feet).norm(dim=2) / weight - self.allowed).relu().sum(1)

        return excess


class JointLimits(Reward):
    """How far the joints are into the `margin` at each end of their ranges, summed, rad."""

    margin: float = 0.03
    """rad."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.margin >= 0, "margin must not be negative.")

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        lowest, highest = scene.constant(scene.robot.joint_limits.T + np.array([[self.margin], [-self.margin]]))
        return lambda state: (state.joint_pos - state.joint_pos.clamp(lowest, highest)).abs().sum(1)


class CalmUpperBody(Reward):
    """Root mean square error from the standing pose of the joints that are in no leg, rad."""

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        legs = scene.robot.carriers(scene.robot.feet)
        bodies = scene.model.dof_bodyid[scene.robot.joint_dofs]
        upper = [joint for joint, body in enumerate(bodies) if body not in legs]
        if not upper:
            return lambda state: state.qpos.new_zeros(len(state.qpos))
        joints = scene.constant(upper)
        return lambda state: root_mean_square((state.joint_pos - scene.standing).index_select(1, joints))


class TooFast(Termination):
    """A joint passes `share` of the speed at which a runtime stops the robot."""

    share: float = 0.8

    def __post_init__(self) -> None:
        require(self.share > 0, f"share must be above 0, got {self.share}.")

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        limit = self.share * scene.robot.cfg.hardware.stop_speed
        return lambda state: state.joint_vel.abs().amax(1) > limit

    def nearness(self, scene: Scene) -> Callable[[State], Tensor]:
        limit = self.share * scene.robot.cfg.hardware.stop_speed
        return lambda state: state.joint_vel.abs().amax(1) / limit
