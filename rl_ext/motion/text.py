"""Names from outside made safe to show, and lists made short."""

import numpy as np


def plain(text: object) -> str:
    """Replace what a terminal would act on, such as escapes and line breaks, with "?"."""
    return "".join(c if c.isprintable() else "?" for c in str(text))


def some(items: list[str], most: int = 3) -> str:
    """List the first few items, and count the rest."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def stretches(mask: np.ndarray, stride: int = 1) -> list[tuple[int, int]]:
    """Return the first and last frame of each run of True in `mask`, which holds every `stride`th frame."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [(first * stride, (end - 1) * stride) for first, end in edges.tolist()]


def spans(frames: list[tuple[int, int]]) -> list[str]:
    """Spell stretches of frames, as "3" or "5-9"."""
    return [str(first) if first == last else f"{first}-{last}" for first, last in frames]
