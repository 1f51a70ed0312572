"""What a robot senses of itself, and its commands."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rl_ext.envs.scene import Scene
from rl_ext.envs.state import Sensed, State
from rl_ext.envs.term import PRIVILEGED, Observation
from rl_ext.terms.velocity import velocity_error


class Up(Observation):
    """[3]: the world's z axis in the root's frame."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.up_b


class JointPos(Observation):
    """[J], rad, or m for a slide."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.joint_pos


class JointVel(Observation):
    """[J], rad/s."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.joint_vel


class RootAngVel(Observation):
    """[3], rad/s, in the root's frame."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.root_ang_vel_b


class RootLinVel(Observation):
    """[3], m/s, in the root's frame. It needs odometry."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.root_lin_vel_b


class RootHeight(Observation):
    """[1], m. It needs odometry. Only the critic knows the terrain, and measures from it."""

    def build(self, scene: Scene) -> Callable[..., Tensor]:
        if self.group == PRIVILEGED:
            return lambda state: state.root_height[:, None]
        return lambda sensed: sensed.root_pos_w[:, 2:]


class LastAction(Observation):
    """[J]."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.last_action


class LastTargetOffset(Observation):
    """[J], rad: the last joint targets less the joint positions at that time."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.last_target_offset


class GaitClock(Observation):
    """[2]: the sine and cosine of the stride's phase."""

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        def clock(sensed: Sensed) -> Tensor:
            angle = 2 * math.pi * sensed.gait_phase
            return torch.stack([angle.sin(), angle.cos()], 1)

        return clock


class CommandValues(Observation):
    """A command as it is, flattened."""

    command: str = "command"

    def build(self, scene: Scene) -> Callable[[Sensed], Tensor]:
        return lambda sensed: sensed.commands[self.command].flatten(1)


class MeanVelocityError(Observation):
    """[3]: the velocity over the last 0.2 s less the command "command", for the critic."""

    group: str = PRIVILEGED

    def build(self, scene: Scene) -> Callable[[State], Tensor]:
        return velocity_error(scene, smoothed=True)
