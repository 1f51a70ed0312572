"""A recipe is a task and an agent, as plain data. There is one class for each agent."""

from collections.abc import Mapping
from typing import Any

from rl_ext.errors import require_known
from rl_ext.recipes.distillation import PriorRecipe, TokensRecipe, VAERecipe
from rl_ext.recipes.gaussian import GaussianRecipe
from rl_ext.recipes.gym import GymRecipe
from rl_ext.recipes.plain import from_data
from rl_ext.recipes.recipe import Recipe
from rl_ext.recipes.steering import SteerRecipe, VAESteerRecipe
from rl_ext.recipes.world_model import WorldModelRecipe

AGENTS: dict[str, type[Recipe]] = {
    recipe.agent: recipe
    for recipe in (
        GaussianRecipe,
        WorldModelRecipe,
        TokensRecipe,
        PriorRecipe,
        SteerRecipe,
        VAERecipe,
        VAESteerRecipe,
        GymRecipe,
    )
}


def stored_recipe(config: Mapping[str, Any]) -> Recipe:
    """Invert `Recipe.to_config`. A term whose class is not defined here stays as `Missing`."""
    settings = dict(config)
    agent = settings.pop("agent", None)
    require_known(agent, AGENTS, "agent")
    settings["name"] = settings.pop("recipe", None)
    settings["presets"] = settings.pop("applied_presets", ())
    return from_data(AGENTS[agent], settings)
