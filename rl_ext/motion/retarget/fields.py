"""Checked access to the named arrays of a human's file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.options import check_rate
from rl_ext.motion.readers.containers import as_array

_RATES = ("mocap_frame_rate", "mocap_framerate", "fps", "frame_rate", "framerate", "frameRate")


class Fields:
    """Only the keys that are asked for are read, so a pickled one that is not needed stays unopened."""

    def __init__(self, content: Mapping[str, Any]) -> None:
        self._content = content
        self._count: int | None = None
        self.notes: list[str] = []

    def first(self, keys: Sequence[str]) -> str:
        """Return the first of `keys` that the file has, or ""."""
        return next((key for key in keys if key in self._content), "")

    def frames(self, key: str) -> np.ndarray:
        """Return finite floats [T, ...], with the same T as the fields before."""
        values = self._content.get(key)
        require(values is not None, f"It has no {key!r}, which a human's motion in its layout needs.")
        values = as_array(values, repr(key))
        rows = values.dtype.kind in "fiu" and values.ndim >= 2 and values.size
        require(rows, f"Its {key!r} is not an array of numbers with a row for each frame.")
        if values.ndim > 2 and len(values) == 1 and values.shape[1] > 55:  # A batch of one, not one frame's joints.
            values = values[0]
        self._count = self._count or len(values)
        require(len(values) == self._count, f"Its {key!r} has {len(values)} frames, and other fields {self._count}.")
        bad = ~(np.abs(values.astype(float)) < 1e9).reshape(len(values), -1).all(1)
        require(not bad.any(), f"Its {key!r} is NaN, infinite or absurdly large at frame {bad.argmax()}. Repair it.")
        return values.astype(float)

    def number(self, key: str) -> float:
        value = as_array(self._content[key], repr(key))
        require(value.size == 1 and value.dtype.kind in "fiu" and value > 0, f"Its {key!r} is not one number above 0.")
        return float(value.item())

    def rate(self, asked: float | None, usual: float) -> float:
        """Return the file's own rate, else the user's, else the layout's usual one."""
        if key := self.first(_RATES):
            fps = self.number(key)
            check_rate(fps, f"Its {key!r}")
            if asked and asked != fps:
                self.notes.append("holds its own frame rate, so --fps is not used")
            return fps
        if not asked:
            self.notes.append(f"holds no frame rate, so the usual {usual:g} fps is assumed (--fps overrides)")
        return float(asked or usual)

    def checked_rotations(self, key: str, matrices: np.ndarray) -> np.ndarray:
        """Return `matrices` [T, B, 3, 3], if they are rotations."""
        bad = (np.abs(np.linalg.det(matrices) - 1) > 0.1).any(1)
        require(not bad.any(), f"Its {key!r} are not rotations at frame {bad.argmax()}. Repair it.")
        return matrices
