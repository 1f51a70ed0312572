"""Flags as settings. Which of them exist depends on the recipe and its terms, so no parser is told in advance."""

from collections.abc import Sequence
from typing import Any

from rl_ext.console import notify
from rl_ext.errors import require

_GATHERED = ("motion", "presets")  # Given twice, these add up.


def split_flags(args: Sequence[str]) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """Return the words before the first flag, and each flag's name with the words that follow it."""
    leading: list[str] = []
    flags: list[tuple[str, list[str]]] = []
    for arg in args:
        if arg.startswith("--"):
            name, equals, value = arg[2:].partition("=")
            flags.append((name, [value] if equals else []))
        else:
            (flags[-1][1] if flags else leading).append(arg)
    return leading, flags


def settings_of(flags: Sequence[tuple[str, list[str]]]) -> dict[str, Any]:
    """Return each dotted path's value: a word, a list of words, or a bool for --name and --no-name."""
    settings: dict[str, Any] = {}
    for typed, words in flags:
        *parents, name = typed.split(".")
        require(all([*parents, name]), f"--{typed} is not a flag.")
        if name in _GATHERED and not parents:
            require(words, f"--{typed} needs one or more values.")
            settings[name] = [*settings.get(name, []), *words]
            continue
        value: Any = words[0] if len(words) == 1 else words or True
        if not words and name.startswith(("no-", "no_")):
            name = name[3:]
            value = False
        # The names of terms are the user's own, and keep their spelling.
        path = ".".join([*parents, name if parents else name.replace("-", "_")])
        if settings.get(path, value) != value:
            notify(f"--{typed} is given twice. The last counts.")
        settings[path] = value
    return settings


def gathered(args: Sequence[str], flag: str) -> list[str]:
    """Return `args` with every use of a flag that takes several values joined into one."""
    rest: list[str] = []
    values: list[str] = []
    uses = 0
    inside = False
    for word in args:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            inside = name == f"--{flag}"
            uses += inside
            if inside:
                values += [value] if equals else []
                continue
        (values if inside else rest).append(word)
    return [*rest, f"--{flag}", *values] if uses > 1 else list(args)


def taken_out(args: Sequence[str], flag: str) -> tuple[list[str], list[str]]:
    """Return `args` without a flag that takes one value at each use, and those values."""
    rest: list[str] = []
    values: list[str] = []
    words = iter(args)
    for word in words:
        name, equals, value = word.partition("=")
        if name == f"--{flag}":
            values.append(value if equals else next(words, ""))
            require(values[-1] and not values[-1].startswith("--"), f"--{flag} needs a value.")
        else:
            rest.append(word)
    return rest, values
