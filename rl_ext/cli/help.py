"""The flags of `rl-ext train RECIPE`, with that recipe's values."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from docstring_parser import parse_from_object

from rl_ext.console import plain
from rl_ext.envs.term import Missing, Term
from rl_ext.recipes.recipe import Recipe, RobotRecipe

_WIDTH = 58
_ABOUT_TERMS = """
A term is dropped by the value None, as in --task.rewards.tilt None, and added by its kind, as in
--task.randomizations.latency.kind rl_ext:Latency. A switch is turned off by no-, as in --algorithm.no-use-critic."""


def print_settings(options: object, recipe: Recipe) -> None:
    rows = [*_rows(options, ""), ("--import MODULE|FILE", "Run this code first, for the terms that it defines.")]
    rows.append((f"--presets {' '.join(recipe.presets)}", "Named changes, which `rl-ext list` shows."))
    if isinstance(recipe, RobotRecipe):
        rows.append(("--no-odometry", "The actor does not know its position or linear velocity."))
        rows.append(("--hardware", "Train for a real robot: its sensors, delays, motors and wear."))
        rows.append(("--plain-layout", "A tracker sees only the 154 values that every runtime builds."))
        rows.append(("--learner ppo|world-model", "How a plain actor learns. By default the one that suits the run."))
    rows += [row for row in _rows(recipe, "") if not row[0].startswith(("--name ", "--presets "))]
    for flag, about in rows:
        print(plain(f"  {flag:{_WIDTH}} {about}".rstrip()))
    print(_ABOUT_TERMS)


def _rows(config: Any, prefix: str) -> Iterator[tuple[str, str]]:
    docs = _field_docs(type(config))
    for field in fields(config):
        value = getattr(config, field.name)
        path = field.name.replace("_", "-")
        path = path if prefix == "reading." else prefix + path
        if is_dataclass(value):
            yield from _rows(value, f"{path}.")
        elif isinstance(value, Mapping):
            for name, entry in value.items():
                entry_path = f"{path}.{name.replace('_', '-')}"
                if isinstance(entry, Term):
                    yield f"--{entry_path}", f"{entry.kind}. {' '.join((entry.__doc__ or '').split())}"
                if is_dataclass(entry) and not isinstance(entry, Missing):
                    yield from _rows(entry, f"{entry_path}.")
        else:
            words = " ".join(map(str, value)) if isinstance(value, tuple) else value
            yield f"--{path} {words}", docs.get(field.name, "")


def _field_docs(kind: type) -> dict[str, str]:
    docs: dict[str, str] = {}
    for base in reversed(kind.__mro__):
        if is_dataclass(base):
            docs |= {
                field.arg_name: " ".join((field.description or "").split()) for field in parse_from_object(base).params
            }
    return docs
