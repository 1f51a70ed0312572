"""A human's joints through time, as a file gives them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.retarget.options import Axis

_MOST_POSES = 20_000_000  # Frames times joints: 2 GB.
_MOST_SECONDS = 3600


@dataclass(frozen=True, eq=False)
class Skeleton:
    """B joints in T frames, in the file's own units and axes. A parent comes before its children."""

    layout: str
    names: Sequence[str]
    parents: Sequence[int]
    """-1 for a root."""
    positions: np.ndarray
    """[T, B, 3], in the world."""
    rotations: np.ndarray
    """[T, B, 3, 3], in the world."""
    fps: float
    usual_up: Axis = "y"
    borrowed: bool = False
    """The file holds no bone lengths, so these are ours, and its travel may be that of a taller or shorter body."""
    notes: list[str] = field(default_factory=list)

    def children(self, joint: int) -> list[int]:
        return [child for child, parent in enumerate(self.parents) if parent == joint]

    def ancestors(self, joint: int) -> list[int]:
        """Return the joint's parent, its parent, and so on."""
        chain = []
        while (joint := self.parents[joint]) >= 0:
            chain.append(joint)
        return chain

    def descendants(self, joint: int) -> list[int]:
        found = {joint}
        for child, parent in enumerate(self.parents):
            if parent in found:
                found.add(child)
        return sorted(found - {joint})

    def distance(self, a: int, b: int) -> float:
        return float(np.linalg.norm(self.positions[:, a] - self.positions[:, b], axis=1).mean())

    def seen_from(self, joint: int, vectors_w: np.ndarray) -> np.ndarray:
        """Return `vectors_w` [T, 3] in the joint's own frame."""
        return np.einsum("tij,ti->tj", self.rotations[:, joint], vectors_w)

    def offset(self, joint: int, other: int) -> np.ndarray:
        """Return where `other` is on average, in the frame of `joint`."""
        return self.seen_from(joint, self.positions[:, other] - self.positions[:, joint]).mean(0)

    def rest_position(self, joint: int) -> np.ndarray:
        """Return where the joint is when every angle is zero."""
        chain = [joint, *self.ancestors(joint)]
        return sum((self.offset(self.parents[child], child) for child in chain[:-1]), np.zeros(3))


def check_length(frames: int, joints: int, fps: float) -> None:
    """Refuse what is no motion, or too much for one clip."""
    require(frames >= 2, f"It has {frames} frame{'s' * (frames != 1)}: a pose, not a motion. Export two or more.")
    require(
        frames * joints <= _MOST_POSES and frames <= _MOST_SECONDS * fps + 1,
        f"It has {frames} frames of {joints} joints at {fps:g} fps. The limits are an hour, and "
        f"{_MOST_POSES:,} frames times joints. Split it into shorter clips.",
    )


def chain_up(parents: Sequence[int], offsets: np.ndarray, turns: np.ndarray) -> None:
    """Turn `offsets` [T, B, 3] and `turns` [T, B, 3, 3] from each parent's frame into the world's, in place."""
    for joint, parent in enumerate(parents):
        if parent >= 0:
            offsets[:, joint] = offsets[:, parent] + np.einsum("tij,tj->ti", turns[:, parent], offsets[:, joint])
            turns[:, joint] = turns[:, parent] @ turns[:, joint]
