"""The `g1-velocity` recipe."""

from collections.abc import Sequence
from dataclasses import dataclass

from rl_ext.configs.gaussian import GaussianRecipe
from rl_ext.motion.clip import Clip
from rl_ext.sim.robot import Robot
from rl_ext.tasks.velocity import Velocity, VelocityCfg, VelocityInterface


@dataclass(frozen=True, kw_only=True)
class VelocityRecipe(GaussianRecipe):
    """Follow a velocity command, from rewards alone."""

    name = "g1-velocity"
    default_minutes = (15.0, 2.0)
    senses = ("state", "command", "clock")

    task: VelocityCfg = VelocityCfg()

    def interface(self, robot: Robot) -> VelocityInterface:
        return VelocityInterface(robot, self.odometry, clock=True)

    def make_task(self, robot: Robot, clips: Sequence[Clip]) -> Velocity:
        return Velocity(self.task, robot, self.interface(robot))
