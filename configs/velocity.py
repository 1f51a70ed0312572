"""The `g1-velocity` recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from rl_ext.configs.learning import NetworkCfg, PPOCfg, gaussian
from rl_ext.configs.recipe import Recipe, RobotRecipe
from rl_ext.motion.clip import Clip
from rl_ext.sim.robot import Robot
from rl_ext.tasks.velocity import Velocity, VelocityCfg, VelocityInterface


@dataclass(frozen=True, kw_only=True)
class VelocityRecipe(RobotRecipe):
    """Follow a velocity command, from rewards alone."""

    name = "g1-velocity"
    default_minutes = (15.0, 2.0)

    task: VelocityCfg = VelocityCfg()
    algorithm: PPOCfg = PPOCfg()
    actor: NetworkCfg = NetworkCfg()
    critic: NetworkCfg = NetworkCfg()
    init_std: float = 0.8
    """Exploration at the start, in units of each joint's action scale."""

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        recipe = super().defaults(given, gpu, seconds_of_motion)
        return replace(recipe, algorithm=self.algorithm.for_gpu()) if gpu else recipe

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, VelocityRecipe)
        return replace(super().continuing(source), actor=source.actor, critic=source.critic)

    def interface(self, robot: Robot) -> VelocityInterface:
        return VelocityInterface(robot, self.odometry, clock=True)

    def make_task(self, robot: Robot, clips: Sequence[Clip]) -> Velocity:
        return Velocity(self.task, robot, self.interface(robot))

    def runner_cfg(self) -> dict[str, Any]:
        senses = ["state", "command", "clock"]
        return {
            "algorithm": self.algorithm.as_rsl_rl(),
            "obs_groups": {"actor": senses, "critic": [*senses, "privileged"]},
            "actor": self.actor.as_rsl_rl() | {"distribution_cfg": gaussian(self.init_std)},
            "critic": self.critic.as_rsl_rl(),
        }
