"""The `g1-track` recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from rl_ext.configs.learning import NetworkCfg, PPOCfg, gaussian
from rl_ext.configs.recipe import Recipe, RobotRecipe
from rl_ext.motion.clip import Clip
from rl_ext.sim.robot import Robot
from rl_ext.tasks.tracking import Tracking, TrackingCfg, TrackingInterface

_LIBRARY_SECONDS = 60  # More motion than this gets wider networks.


@dataclass(frozen=True, kw_only=True)
class TrackRecipe(RobotRecipe):
    """Track one clip or a library."""

    name = "g1-track"
    default_minutes = (5.0, 2.0)
    default_motion = "builtin:walk"

    task: TrackingCfg = TrackingCfg()
    algorithm: PPOCfg = PPOCfg()
    actor: NetworkCfg = NetworkCfg()
    critic: NetworkCfg = NetworkCfg()
    init_std: float = 0.8
    """Exploration at the start, in units of each joint's action scale."""

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        recipe = super().defaults(given, gpu, seconds_of_motion)
        if gpu or seconds_of_motion > _LIBRARY_SECONDS:
            wide = NetworkCfg(hidden_dims=(512, 256, 128))
            recipe = replace(recipe, actor=wide, critic=wide)
        return replace(recipe, algorithm=self.algorithm.for_gpu()) if gpu else recipe

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, TrackRecipe)
        return replace(super().continuing(source), actor=source.actor, critic=source.critic)

    def interface(self, robot: Robot) -> TrackingInterface:
        return TrackingInterface(robot, self.odometry)

    def make_task(self, robot: Robot, clips: Sequence[Clip]) -> Tracking:
        return Tracking(self.task, robot, clips, self.interface(robot), self.env.sim.substeps)

    def runner_cfg(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm.as_rsl_rl(),
            "obs_groups": {"actor": ["state", "goal"], "critic": ["state", "goal", "privileged"]},
            "actor": self.actor.as_rsl_rl() | {"distribution_cfg": gaussian(self.init_std)},
            "critic": self.critic.as_rsl_rl(),
        }
