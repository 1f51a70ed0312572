"""Older formats, brought up to the present one as they are read. No file is rewritten."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl_ext.errors import require
from rl_ext.runs import format_1

FORMAT = 2

_TO_NEXT: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: format_1.to_format_2}


def check_format(version: object, source: Path) -> None:
    known = version in range(1, FORMAT + 1)
    require(known, f"{source} has format {version!r}, and this rl_ext reads up to {FORMAT}. Upgrade it.")


def migrated(checkpoint: dict[str, Any]) -> dict[str, Any]:
    while checkpoint["format"] < FORMAT:
        checkpoint = _TO_NEXT[checkpoint["format"]](checkpoint)
    return checkpoint
