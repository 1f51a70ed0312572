"""Choose a file's reader by its content, and check what the reader returns."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.clip import Clip
from rl_ext.motion.options import ReadOptions, check_rate
from rl_ext.motion.readers import (
    amp_npz,
    body_npz,
    kimodo_npz,
    mimickit_pkl,
    pose_csv,
    qpos_npz,
    root_pkl,
    seed_csv,
    sonic_folder,
)
from rl_ext.motion.readers.containers import open_file
from rl_ext.motion.readers.source import Motion, Source
from rl_ext.motion.readers.tables import Table
from rl_ext.motion.text import plain, some
from rl_ext.sim.robot import Robot

Reader = Callable[[Source], Motion]

_BY_KEY: dict[str, Reader] = {  # The first key that a file has decides.
    "posed_joints": kimodo_npz.read,
    "dof_positions": amp_npz.read,
    "qpos": qpos_npz.read,
    "joint_pos": body_npz.read,
    "rigid_body_pos": root_pkl.read_protomotions,
    "root_trans_offset": root_pkl.read_asap,
    "dof_pos": root_pkl.read_gmr,
    "frames": mimickit_pkl.read,
}


class Reading(NamedTuple):
    """A clip, where it came from, and what was chosen or assumed on the way."""

    clip: Clip
    origin: str
    layout: str
    notes: list[str]


def read_path(path: Path, robot: Robot, options: ReadOptions) -> list[Reading]:
    """Read the clips of one file or SONIC folder. An error names the path."""
    try:
        readings = []
        for name, reader, fields in _entries(path):
            source = Source(fields, robot, options)
            motion = reader(source)
            clip = Clip(plain(name), _qpos(motion, robot), _rate(source, motion), tuple(robot.joint_names))
            readings.append(Reading(clip, plain(path), motion.layout, [plain(note) for note in source.notes]))
        return readings
    except UsageError as error:
        raise UsageError(plain(f"{path}: {error}")) from None
    except OSError as error:
        raise UsageError(plain(f"{path}: Cannot read it: {error.strerror}.")) from None


def _entries(path: Path) -> list[tuple[str, Reader, Mapping[str, Any]]]:
    if path.is_dir():
        return [(path.resolve().name, sonic_folder.read, sonic_folder.open_folder(path))]
    content = open_file(path)
    if isinstance(content, Table):
        read = seed_csv.read if seed_csv.matches(content.header) else pose_csv.read
        return [(path.stem, read, {"table": content.values, "header": content.header})]
    if reader := _reader(content):
        return [(path.stem, reader, content)]
    # ASAP and SONIC keep each clip under its name.
    inner = {key: value for key, value in content.items() if isinstance(value, dict)} if type(content) is dict else {}
    entries = [(str(key), reader, fields) for key, fields in inner.items() if (reader := _reader(fields))]
    keys = some([key[:40] for key in content if isinstance(key, str)], 8) or "nothing"
    require(
        entries and len(entries) == len(inner),
        f"It is in no known motion layout: it holds {keys}. Save an npz of qpos, fps and joint_names.",
    )
    return [(name if len(entries) > 1 else path.stem, reader, fields) for name, reader, fields in entries]


def _reader(fields: Mapping[str, Any]) -> Reader | None:
    return next((reader for key, reader in _BY_KEY.items() if key in fields), None)


def _qpos(motion: Motion, robot: Robot) -> np.ndarray:
    """Join the parts, unless their size shows other units."""
    excess = np.abs(motion.joints - motion.joints.clip(*robot.joint_limits.T))
    if (excess.max(1) > 1).mean() > 0.5:
        worst = excess.mean(0).argmax()
        raise UsageError(
            f"Its joints are far outside their limits in most frames: {robot.joint_names[worst]} is near "
            f"{np.median(motion.joints[:, worst]):.3g}. They must be in radians, and for this robot."
        )
    height = motion.pos[:, 2].mean()
    require(
        abs(height) < 15 * robot.standing[2], f"Its root is at a height of {height:.0f}. It must be in metres, z up."
    )
    quat = motion.quat / np.linalg.norm(motion.quat, axis=1, keepdims=True)
    return np.concatenate([motion.pos, quat, motion.joints], axis=1, dtype=np.float32)


def _rate(source: Source, motion: Motion) -> float:
    asked = source.options.fps
    if "fps" not in source.fields:
        fps = asked or motion.usual_fps
        if fps is None:
            raise UsageError("It holds no frame rate. Give --fps.")
        if not asked:
            source.notes.append(f"holds no frame rate, so the usual {fps:g} fps is assumed (--fps overrides)")
        return float(fps)
    stored = source.raw("fps")
    require(stored.size == 1 and stored.dtype.kind in "fiu", "Its 'fps' is not one number.")
    fps = float(stored.item())
    if 0 < fps < 1 and motion.layout in ("retargeter_npz", "omniretarget_npz"):
        fps = round(1 / fps, 4)
        source.notes.append(f"its 'fps' is a period, so the rate is {fps:g} fps")
    check_rate(fps, "Its 'fps'")
    if asked and asked != fps:
        source.notes.append("holds its own frame rate, so --fps is not used")
    return fps
