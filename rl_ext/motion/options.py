"""What a user can tell the readers."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What motion files do not say about themselves."""

    fps: float | None = None
    """Frame rate of the files that do not hold one. By default, the usual rate of their layout."""
