"""The `g1-track` recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from rl_ext.configs.gaussian import GaussianRecipe
from rl_ext.configs.learning import NetworkCfg
from rl_ext.motion.clip import Clip
from rl_ext.sim.robot import Robot
from rl_ext.tasks.tracking import Tracking, TrackingCfg, TrackingInterface

_LIBRARY_SECONDS = 60  # More motion than this gets wider networks and larger batches.


@dataclass(frozen=True, kw_only=True)
class TrackRecipe(GaussianRecipe):
    """Track one clip or a library."""

    name = "g1-track"
    default_minutes = (5.0, 2.0)
    default_motion = "builtin:walk"
    senses = ("state", "goal")

    task: TrackingCfg = TrackingCfg()

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        recipe = super().defaults(given, gpu, seconds_of_motion)
        if gpu or seconds_of_motion > _LIBRARY_SECONDS:
            wide = NetworkCfg(hidden_dims=(512, 256, 128))
            recipe = replace(recipe, actor=wide, critic=wide, num_envs=max(recipe.num_envs, 512))
        return recipe

    def interface(self, robot: Robot) -> TrackingInterface:
        return TrackingInterface(robot, self.odometry)

    def make_task(self, robot: Robot, clips: Sequence[Clip]) -> Tracking:
        return Tracking(self.task, robot, clips, self.interface(robot), self.env.sim.substeps)
