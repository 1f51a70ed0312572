"""The performer's bones, kept beside a retargeted clip so that a viewer can draw them."""

import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from rl_ext.errors import UsageError
from rl_ext.motion.clip import Clip
from rl_ext.motion.readers.containers import open_file

RECORDS = ".retarget"
"""The folder, beside the clips, for what else is known of them."""


def sketch_path(clip_file: Path) -> Path:
    return clip_file.parent / RECORDS / f"{clip_file.stem}.sketch"


def save_sketch(path: Path, clip: Clip, joints: np.ndarray, bones: np.ndarray) -> None:
    """`joints` [T, B, 3] are at the robot's size and place, in the clip's frames."""
    with path.open("wb") as file:
        np.savez(file, joints=joints.astype(np.float32), bones=bones, clip=_checksum(clip))


def load_sketch(clip: Clip) -> np.ndarray | None:
    """Return the ends of the bones [T, bones, 2, 3], or None if there are none or the clip was edited since."""
    if clip.sketch:
        with suppress(UsageError, OSError, LookupError, TypeError, ValueError):
            stored: dict = dict(open_file(clip.sketch))  # type: ignore[arg-type]
            if stored["clip"] == _checksum(clip):
                return stored["joints"][:, stored["bones"]].reshape(len(clip.qpos), -1, 2, 3)
    return None


def _checksum(clip: Clip) -> int:
    """Readers normalise the quaternion, so it is left out."""
    return zlib.crc32(np.delete(clip.qpos, np.s_[3:7], axis=1).astype(np.float32).tobytes())
