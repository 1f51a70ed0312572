"""PPO on a plain Gaussian actor."""

from dataclasses import dataclass, replace
from typing import Any, Self

from rl_ext.recipes.learning import NetworkCfg, PPOCfg, gaussian
from rl_ext.recipes.recipe import Recipe, RobotRecipe


@dataclass(frozen=True, kw_only=True)
class GaussianRecipe(RobotRecipe):
    agent = "ppo"
    weight_settings = ("actor", "critic")

    algorithm: PPOCfg = PPOCfg()
    actor: NetworkCfg = NetworkCfg()
    critic: NetworkCfg = NetworkCfg()
    init_std: float | None = 0.8
    """Exploration at the start, in units of each joint's action scale. None keeps that of `init`."""

    def continuing(self, source: Recipe) -> Self:
        return replace(super().continuing(source), init_std=None)

    def runner_cfg(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm.as_rsl_rl(),
            "obs_groups": {"actor": self.task.groups, "critic": self.task.critic_groups},
            "actor": self.actor.as_rsl_rl() | {"distribution_cfg": gaussian(self.init_std)},
            "critic": self.critic.as_rsl_rl(),
        }
