"""The `g1-track` recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from rl_ext.configs.gaussian import GaussianRecipe
from rl_ext.configs.learning import NetworkCfg, PPOCfg
from rl_ext.configs.recipe import Recipe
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

    # A step's torch calls cost much the same at any batch size. Longer strides make up for the fewer updates.
    num_envs: int = 1024
    """Environments in each process."""
    steps_per_env: int = 8
    """Steps that each environment takes between two updates."""
    max_kl: float | None = 0.08
    """Under a fixed schedule, the learning rate is held back while the KL of an update is above this."""
    algorithm: PPOCfg = PPOCfg(learning_rate=3e-3, critic_boost=5.0)
    # On a CPU swish is several times faster than ELU.
    actor: NetworkCfg = NetworkCfg(hidden_dims=(128, 128), activation="swish")
    critic: NetworkCfg = NetworkCfg(hidden_dims=(128, 64), activation="swish")
    task: TrackingCfg = TrackingCfg()

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        recipe = self._with_short_strides(num_envs=256) if given.overlap else self
        if gpu or seconds_of_motion > _LIBRARY_SECONDS:
            wide = NetworkCfg(hidden_dims=(512, 256, 128))
            recipe = replace(self._with_short_strides(num_envs=512), actor=wide, critic=wide)
        return GaussianRecipe.defaults(recipe, given, gpu, seconds_of_motion)

    def continuing(self, source: Recipe) -> Self:
        recipe = super().continuing(source)
        # `defaults` has already shortened the strides wherever it changed the count.
        return recipe._with_short_strides(num_envs=256) if self.num_envs == TrackRecipe.num_envs else recipe

    def interface(self, robot: Robot) -> TrackingInterface:
        return TrackingInterface(robot, self.odometry)

    def make_task(self, robot: Robot, clips: Sequence[Clip]) -> Tracking:
        return Tracking(self.task, robot, clips, self.interface(robot), self.env.sim.substeps)

    def _with_short_strides(self, num_envs: int) -> Self:
        """Long strides suit only a small new policy on fresh data. They can ruin a wide, trained or lagging one."""
        return replace(self, num_envs=num_envs, steps_per_env=16, algorithm=PPOCfg(), max_kl=0.04)
