"""One motion, in the only convention that the package uses."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Clip:
    """Poses of one robot at a constant rate."""

    name: str
    qpos: np.ndarray
    """[T, 7 + J]: xyz (m, z up), unit quaternion wxyz, then joint angles (rad) in the robot's order."""
    fps: float
    joint_names: tuple[str, ...]
    loops: bool = False
    """Its file says that it is one cycle of a motion that repeats."""
    rate_assumed: bool = False
    """Nothing stated `fps`, so it may be wrong."""
    sketch: Path | None = None
    """Where the human is kept, if the clip was retargeted from one."""

    @property
    def duration(self) -> float:
        """Seconds from the first frame to the last."""
        return (len(self.qpos) - 1) / self.fps

    def resampled(self, fps: float) -> Self:
        """Return the same motion at another rate, interpolated in time."""
        qpos = self.qpos.astype(np.float64)
        flips = np.where((qpos[1:, 3:7] * qpos[:-1, 3:7]).sum(1) < 0, -1.0, 1.0)
        qpos[1:, 3:7] *= np.cumprod(flips)[:, None]  # q and -q are one rotation, but their mean is not.
        frames = np.arange(int(self.duration * fps + 1e-6) + 1) * (self.fps / fps)
        before = np.minimum(frames.astype(int), len(qpos) - 2)
        blend = (frames - before)[:, None]
        qpos = (1 - blend) * qpos[before] + blend * qpos[before + 1]
        qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
        return replace(self, qpos=qpos.astype(np.float32), fps=fps, rate_assumed=False)

    def save(self, path: Path) -> None:
        """Write our own npz layout."""
        loop: dict[str, Any] = {"loop": True} if self.loops else {}
        with path.open("wb") as file:
            np.savez(file, qpos=self.qpos, fps=self.fps, joint_names=np.array(self.joint_names), **loop)
