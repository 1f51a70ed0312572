"""What `g1-track` and `g1-velocity` share: PPO on a plain Gaussian actor."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from rl_ext.configs.learning import NetworkCfg, PPOCfg, gaussian
from rl_ext.configs.recipe import Recipe, RobotRecipe


@dataclass(frozen=True, kw_only=True)
class GaussianRecipe(RobotRecipe):
    senses: ClassVar[tuple[str, ...]]
    """The actor's observation groups."""

    max_kl: float | None = 0.04
    """Under a fixed schedule, the learning rate is held back while the KL of an update is above this."""
    algorithm: PPOCfg = PPOCfg()
    actor: NetworkCfg = NetworkCfg()
    critic: NetworkCfg = NetworkCfg()
    init_std: float = 0.8
    """Exploration at the start, in units of each joint's action scale."""

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        recipe = super().defaults(given, gpu, seconds_of_motion)
        if gpu:  # Its rollouts are many times larger.
            return replace(recipe, algorithm=replace(self.algorithm, num_mini_batches=16, lam=0.8))
        return recipe

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, GaussianRecipe)
        return replace(super().continuing(source), actor=source.actor, critic=source.critic)

    def runner_cfg(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm.as_rsl_rl(),
            "obs_groups": {"actor": [*self.senses], "critic": [*self.senses, "privileged"]},
            "actor": self.actor.as_rsl_rl() | {"distribution_cfg": gaussian(self.init_std)},
            "critic": self.critic.as_rsl_rl(),
        }
