"""Names of joints and bodies, in patterns and in messages."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from rl_ext.errors import require

Value = TypeVar("Value")


def by_joint(table: Mapping[str, Value], joints: Sequence[str]) -> dict[str, Value]:
    """Return the value of each of `joints` that a key of `table` names or matches. The last match wins."""
    values: dict[str, Value] = {}
    for pattern, value in table.items():
        names = [pattern] if pattern in joints else [name for name in joints if fnmatchcase(name, pattern)]
        require(names, f"No joint matches {pattern!r}. The robot has: {', '.join(joints)}.")
        values |= dict.fromkeys(names, value)
    return values


def listed(names: Iterable[str], most: int = 6) -> str:
    """Return the first `most` distinct names, and how many follow."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + rest
