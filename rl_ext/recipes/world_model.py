"""A plain actor that learns by gradients through a learned model of the physics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rl_ext.recipes.gaussian import GaussianRecipe
from rl_ext.world_model.settings import WorldModelCfg


@dataclass(frozen=True, kw_only=True)
class WorldModelRecipe(GaussianRecipe):
    """Its actor is PPO's, so each learner can go on from the other's."""

    agent = "world-model"

    algorithm: WorldModelCfg = WorldModelCfg()  # type: ignore[assignment]

    def initialise(self, alg: Any, checkpoint: Mapping[str, Any]) -> None:
        alg.start_from(checkpoint)
