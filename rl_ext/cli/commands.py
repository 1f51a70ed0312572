"""The commands whose flags come from the recipes."""

import sys
from collections.abc import Sequence
from dataclasses import field, make_dataclass
from typing import Annotated, Any

import tyro

from rl_ext.configs import RECIPES, recipe_named
from rl_ext.configs.recipe import Recipe
from rl_ext.errors import require
from rl_ext.motion.sources import ReadOptions
from rl_ext.policy.gym_policy import require_trusted
from rl_ext.runs.run_folder import PRETRAINED
from rl_ext.schema import checked
from rl_ext.training import train as training
from rl_ext.training.session import Session, TrainOptions


def list_recipes() -> None:
    """Show the recipes and the pretrained policies."""
    print("Recipes, for `rl-ext train RECIPE`:")
    for name, recipe in RECIPES.items():
        print(f"  {name:14}{(recipe.__doc__ or '').splitlines()[0]}")
    print("\nPretrained policies, for `play`, `eval`, `export` and `--init`:")
    for path in sorted(PRETRAINED.glob("*.pt")):
        print(f"  pretrained:{path.stem}")


def train(args: Sequence[str]) -> None:
    """Run `rl-ext train RECIPE FLAGS`."""
    if args[:1] in (["-h"], ["--help"]):
        print("usage: rl-ext train RECIPE [--help]\n")
        list_recipes()
        return
    require(args and not args[0].startswith("-"), f"Name a recipe first: {', '.join(RECIPES)}.")
    if not training.train(*parse_train(args)):
        sys.exit(130)


def parse_train(args: Sequence[str]) -> tuple[Session, Recipe]:
    """Return the inputs and the settings that `RECIPE FLAGS` ask for."""
    kind, flags = recipe_named(args[0]), args[1:]
    # The defaults depend on the device, the clips and --init, so the flags are read again once those are known.
    first = _parse(flags, kind())
    session = Session.open(kind, first.options, first.reading)
    if session.source and ":" in getattr(session.source.recipe, "env_id", ""):
        require_trusted(session.source.recipe, first.recipe.env_id)
    given = _parse(flags, session.defaults()).recipe
    return session, checked(_parse(flags, session.defaults(given)).recipe)


def _parse(flags: Sequence[str], recipe: Recipe) -> Any:
    parts = {"options": TrainOptions(), "reading": ReadOptions(), "recipe": recipe}
    unprefixed = tyro.conf.arg(name="")
    fields = [(name, Annotated[type(part), unprefixed], field(default=part)) for name, part in parts.items()]
    command = make_dataclass("Train", fields, namespace={"__doc__": type(recipe).__doc__})
    return tyro.cli(command, args=flags, prog=f"rl-ext train {recipe.name}")
