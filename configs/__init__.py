"""Recipes by name: the built-in ones, and those that installed packages register."""

from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import entry_points

from rl_ext.configs import builtin
from rl_ext.errors import require, require_known
from rl_ext.recipes.lookup import RECIPE_GROUP
from rl_ext.recipes.recipe import Recipe

_FOR_ANY_ROBOT: dict[str, Callable[[], Recipe]] = {
    "track": builtin.track,
    "velocity": builtin.velocity,
    "tokens": builtin.tokens,
    "prior": builtin.prior,
    "steer": builtin.steer,
    "vae": builtin.vae,
    "vae-steer": builtin.vae_steer,
    "touch": builtin.touch,
    "rise": builtin.rise,
}
RECIPES = {f"g1-{name}": make for name, make in _FOR_ANY_ROBOT.items()} | {"gym": builtin.gym}
"""The built-in recipes. Each g1- name also stands without its prefix."""


def canonical(name: str) -> str:
    """Return the one name of a recipe that has two."""
    return f"g1-{name}" if name in _FOR_ANY_ROBOT else name


def recipe_names() -> list[str]:
    return [*RECIPES, *sorted(entry_points(group=RECIPE_GROUP).names - {*RECIPES, *_FOR_ANY_ROBOT})]


def recipe_function(name: str) -> Callable[[], Recipe]:
    """Return what makes a recipe. That of a package is imported now."""
    if canonical(name) in RECIPES:
        return RECIPES[canonical(name)]
    require_known(name, recipe_names(), "recipe")
    points = list(entry_points(group=RECIPE_GROUP, name=name))
    sources = sorted({point.value for point in points})
    require(len(sources) == 1, f"Both {' and '.join(sources)} register the recipe {name!r}. Uninstall one.")
    return points[0].load()


def recipe_named(name: str) -> Recipe:
    """Return a recipe as its function makes it, before any preset."""
    recipe = recipe_function(name)()
    require(isinstance(recipe, Recipe), f"The function of {name} must return a recipe, such as api.recipe(...)'s.")
    return replace(recipe, name=name)
