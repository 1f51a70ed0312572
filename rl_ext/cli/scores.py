"""Scores as text."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rl_ext.console import plain

_NOT_SCORES = ("recipe", "iteration", "clips", "is_sample", "command_low", "command_high")


def one_line(result: Mapping[str, Any]) -> str:
    """Return the scores, and the range of commands that they were taken on."""
    scores = {name: value for name, value in result.items() if name not in _NOT_SCORES}
    if not scores.get("diverged"):
        scores.pop("diverged", None)
    line = ", ".join(f"{_label(name)} {_number(value)}" for name, value in scores.items())
    if "command_low" in result:
        ranges = zip(("vx", "vy", "yaw rate"), result["command_low"], result["command_high"], strict=True)
        line += f" (commands: {', '.join(f'{name} {low:g} to {high:g}' for name, low, high in ranges)})"
    if "diverged" in scores:
        line += ". The physics diverged in those trials, which count as failed: raise --env.sim.substeps in training"
    return line


def print_clips(clips: Mapping[str, Mapping[str, Any]]) -> None:
    table = Table("clip", *map(_label, next(iter(clips.values()))), box=None)
    table.columns[0].overflow = "fold"
    for name, scores in clips.items():
        table.add_row(Text(plain(name)), *map(_number, scores.values()))
    Console().print(table)


def _label(name: str) -> str:
    return name if "/" in name else name.replace("_", " ")


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    if isinstance(value, int):
        return str(value)
    return f"{value:.2f}" if abs(value) < 10 else f"{value:.1f}"
