"""A plain actor that learns by gradients through a learned model of the physics."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from rl_ext.errors import require
from rl_ext.recipes.gaussian import GaussianRecipe
from rl_ext.recipes.recipe import Recipe
from rl_ext.world_model.settings import WorldModelCfg


@dataclass(frozen=True, kw_only=True)
class WorldModelRecipe(GaussianRecipe):
    """Its actor is PPO's, so each learner can go on from the other's."""

    agent = "world-model"

    algorithm: WorldModelCfg = WorldModelCfg()  # type: ignore[assignment]
    init_std: float | None = 0.25
    """Exploration of a PPO run that starts from this one. This learner's own is algorithm.noise."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.max_kl is None, "--max-kl is a setting of PPO. Drop it, or add --learner ppo.")
        require(not self.overlap, "--overlap needs PPO. Drop it, or add --learner ppo.")

    @property
    def actor_kind(self) -> str:
        return GaussianRecipe.agent

    def continuing(self, source: Recipe) -> Self:
        recipe = super().continuing(source)
        if not isinstance(source, WorldModelRecipe):
            return recipe
        return replace(recipe, algorithm=replace(self.algorithm, model_dims=source.algorithm.model_dims))

    def initialise(self, alg: Any, checkpoint: Mapping[str, Any]) -> None:
        alg.start_from(checkpoint)
