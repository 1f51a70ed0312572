"""From what a user types to clips."""

import glob
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.gaits import builtin_clips
from rl_ext.motion.options import ReadOptions
from rl_ext.sim.robot import Robot

__all__ = ["ReadOptions", "load_clips"]


def _to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


def load_clips(
    motions: Sequence[str],
    robot: Robot,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (frozen)
    notify: Callable[[str], None] = _to_stderr,
) -> list[Clip]:
    """Read each file, folder, glob or `builtin:NAME`. Clips keep their own rate and get unique names."""
    clips: list[Clip] = []
    for motion in motions:
        if motion.startswith("builtin:"):
            clips += builtin_clips(motion.removeprefix("builtin:"), robot)
            continue
        paths = sorted(Path(motion).rglob("*.npz") if Path(motion).is_dir() else map(Path, glob.glob(motion)))  # noqa: PTH207
        require(paths, f"No motion file at {motion}.")
        for path in paths:
            with np.load(path) as file:
                columns = [7 + file["joint_names"].tolist().index(name) for name in robot.joint_names]
                qpos = file["qpos"][:, [*range(7), *columns]].astype(np.float32)
                clips.append(Clip(path.stem, qpos, float(file["fps"]), tuple(robot.joint_names)))
    names = [clip.name for clip in clips]
    return [replace(c, name=f"{c.name}_{i}") if names.count(c.name) > 1 else c for i, c in enumerate(clips)]
