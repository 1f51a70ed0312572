"""A clip as a tracker sees it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rl_ext.motion.clip import Clip
from rl_ext.motion.library import Library
from rl_ext.sim.robot import CONTROL_DT, Robot

REFERENCE_OFFSETS = (0, 2, 6, 12, 24)
"""The frames that the actor sees, counted from the one where the robot should be now."""


@dataclass(frozen=True)
class Reference:
    """One clip at the control rate."""

    qpos: np.ndarray  # [T, 7 + J]
    qvel: np.ndarray  # [T, 6 + J]

    @classmethod
    def of(cls, clip: Clip) -> Self:
        library = Library.from_clips([clip], 0)
        return cls(library.qpos, library.qvel)

    def window(self, frame: int) -> np.ndarray:
        """Return the command "reference" when the robot should be at `frame`."""
        return self.qpos[np.minimum(np.add(frame, REFERENCE_OFFSETS), len(self.qpos) - 1)]


def standing_clip(robot: Robot) -> Clip:
    """Return a second of standing still, for building a tracker whose clip comes from outside."""
    frames = round(1 / CONTROL_DT)
    poses = np.tile(robot.standing, (frames, 1)).astype(np.float32)
    return Clip("standing", poses, frames, tuple(robot.joint_names))
