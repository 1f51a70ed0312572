"""Many clips as one table of frames at the control rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.sim.robot import CONTROL_DT


@dataclass(frozen=True, eq=False)
class Library:
    """F frames of C clips. Each clip is followed by copies of its last frame, so a look ahead never leaves it."""

    names: tuple[str, ...]
    qpos: np.ndarray  # [F, nq]
    qvel: np.ndarray  # [F, nv], as in MuJoCo
    first: np.ndarray  # [C], each clip's first frame
    last: np.ndarray  # [C], and its last before the copies

    @classmethod
    def from_clips(cls, clips: Sequence[Clip], look_ahead: int) -> Self:
        """Join `clips`, with `look_ahead` copies after each."""
        poses = [clip.resampled(1 / CONTROL_DT).qpos for clip in clips]
        for clip, pose in zip(clips, poses, strict=True):
            require(len(pose) > 2, f"{clip.name} lasts {clip.duration:.3f} s. A clip needs at least 0.04 s.")
        lengths = np.array([len(pose) for pose in poses])
        first = np.cumsum(lengths + look_ahead) - lengths - look_ahead
        qpos = np.empty(((lengths + look_ahead).sum(), poses[0].shape[1]), np.float32)
        qvel = np.zeros((len(qpos), qpos.shape[1] - 1), np.float32)
        for start, pose in zip(first, poses, strict=True):
            end = start + len(pose)
            qpos[start:end], qpos[end : end + look_ahead], qvel[start:end] = pose, pose[-1], _velocities(pose)
        return cls(tuple(clip.name for clip in clips), qpos, qvel, first, first + lengths - 1)


def _velocities(qpos: np.ndarray) -> np.ndarray:
    """Central differences, one-sided at the ends. The root's spin is in its own frame."""
    turn = Rotation.from_quat(qpos[:, 3:7], scalar_first=True)
    moves = np.diff(qpos, axis=0)
    steps = np.hstack([moves[:, :3], (turn[:-1].inv() * turn[1:]).as_rotvec(), moves[:, 7:]]) / CONTROL_DT
    return np.vstack([steps[:1], (steps[:-1] + steps[1:]) / 2, steps[-1:]])
