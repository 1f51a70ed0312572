"""Typed recipes."""

from rl_ext.configs.distillation import PriorRecipe, TokensRecipe, VAERecipe
from rl_ext.configs.gym import GymRecipe
from rl_ext.configs.recipe import Recipe
from rl_ext.configs.steering import SteerRecipe, VAESteerRecipe
from rl_ext.configs.tracking import TrackRecipe
from rl_ext.configs.velocity import VelocityRecipe
from rl_ext.errors import require

RECIPES: dict[str, type[Recipe]] = {
    recipe.name: recipe
    for recipe in (
        TrackRecipe,
        VelocityRecipe,
        TokensRecipe,
        PriorRecipe,
        SteerRecipe,
        VAERecipe,
        VAESteerRecipe,
        GymRecipe,
    )
}


def recipe_named(name: object) -> type[Recipe]:
    require(isinstance(name, str) and name in RECIPES, f"No recipe {name!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[str(name)]
