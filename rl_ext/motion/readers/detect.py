"""From a path to clips: choose each reader by content, then settle what its layout leaves open."""

import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.clip import Clip
from rl_ext.motion.options import ReadOptions
from rl_ext.motion.readers import bodies, joints, pose_csv, root, seed_csv, sonic_folder
from rl_ext.motion.readers.containers import open_file
from rl_ext.motion.readers.layouts import Reader, find_reader
from rl_ext.motion.readers.rates import RATE_KEYS, find_rate
from rl_ext.motion.readers.side_files import side_fields
from rl_ext.motion.readers.source import NAME_KEYS, Source, Stored
from rl_ext.motion.readers.tables import Table
from rl_ext.motion.text import plain, some
from rl_ext.sim.robot import Robot

Entry = tuple[str, Reader, Mapping[str, Any]]  # A clip's name, reader and fields.


class Reading(NamedTuple):
    """A clip, where it came from, and what was chosen or assumed on the way."""

    clip: Clip
    origin: str
    layout: str
    notes: list[str]


def read_path(path: Path, robot: Robot, options: ReadOptions) -> list[Reading]:
    """Read the clips of one file or SONIC folder. An error names the path."""
    where = str(path)
    try:
        entries = _entries(path, robot, options)
        first = Source(entries[0][2], robot, options)
        beside = {} if path.is_dir() or (first.find(*RATE_KEYS) and first.find(*NAME_KEYS)) else side_fields(path)
        readings = []
        for name, reader, fields in entries:
            where = f"{path}, clip {name}" if len(entries) > 1 else str(path)
            source = _with_side_fields(Source(fields, robot, options), beside)
            clip, layout = _settle(source, reader(source), plain(name), _stem(path))
            readings.append(Reading(clip, plain(path), layout, [plain(note) for note in source.notes]))
        return readings
    except UsageError as error:
        raise UsageError(plain(f"{where}: {error}")) from None
    except OSError as error:
        raise UsageError(plain(f"{path}: Cannot read it: {error.strerror}.")) from None


def _stem(path: Path) -> str:
    if path.is_dir():
        return path.resolve().name
    return Path(path.stem).stem if re.search(r"\.[a-z]+\.(gz|bz2|xz)$", path.name.lower()) else path.stem


def _entries(path: Path, robot: Robot, options: ReadOptions) -> list[Entry]:
    stem = _stem(path)
    if path.is_dir():
        return [(stem, sonic_folder.read, sonic_folder.open_folder(path))]
    content = open_file(path)
    if isinstance(content, Table):
        read = seed_csv.read if seed_csv.matches(content.header) else pose_csv.read
        return [(stem, read, pose_csv.table_fields(content, options))]
    if "length_starts" in content and "dps" in content:
        inner = _packaged(Source(content, robot, options))
    elif reader := find_reader(_respelt(content)):
        return [(stem, reader, _respelt(content))]
    elif type(content) is dict:  # ASAP, SONIC and some JSON keep each clip under its name.
        inner = [(str(key), _respelt(value)) for key, value in content.items() if isinstance(value, dict)]
    else:
        inner = []
    entries = [(name, reader, fields) for name, fields in inner if (reader := find_reader(fields))]
    keys = some([key[:40] for key in content if isinstance(key, str)], 8) or "nothing"
    require(
        entries and len(entries) == len(inner),
        f"It is in no known motion layout: it holds {keys}. Save an npz of qpos, fps and joint_names.",
    )
    shared = {key: content[key] for key in (*RATE_KEYS, *NAME_KEYS) if key in content}
    return [(name if len(inner) > 1 else stem, reader, shared | dict(fields)) for name, reader, fields in entries]


def _respelt(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Also offer JavaScript's "jointPos" as "joint_pos", and "FPS" as "fps"."""
    keys = [key for key in fields if isinstance(key, str) and not key.islower()]
    respelt = {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower(): fields[key] for key in keys}
    return ChainMap(fields, respelt) if respelt else fields  # type: ignore[arg-type]


def _packaged(source: Source) -> list[tuple[str, Mapping[str, Any]]]:
    """Cut ProtoMotions' library, whose clips lie end to end."""
    arrays = {
        "dps": source.array("dps", None),
        "gts": source.array("gts", None, 3),
        "grs": source.array("grs", None, 4),
    }
    starts, lengths, periods = map(source.raw, ("length_starts", "motion_num_frames", "motion_dt"))
    files = source.names("motion_files") if source.find("motion_files") else [f"clip_{i}" for i in range(starts.size)]
    require(
        starts.shape == lengths.shape == periods.shape == (len(files),)
        and {starts.dtype.kind, lengths.dtype.kind} <= {"i", "u"}
        and (lengths > 0).all()
        and np.array_equal(starts, np.cumsum(lengths) - lengths)
        and lengths.sum() == source.frames,
        f"Its 'length_starts' and 'motion_num_frames' do not divide its {source.frames} frames. Package it again.",
    )
    return [
        (
            PureWindowsPath(file).stem or "clip",  # It takes either kind of slash.
            {key: values[start : start + length] for key, values in arrays.items()} | {"motion_dt": period},
        )
        for file, start, length, period in zip(files, starts, lengths, periods, strict=True)
    ]


def _with_side_fields(source: Source, beside: Mapping[str, tuple[str, Any]]) -> Source:
    """Add what the files beside it give, unless it holds that itself."""
    held = {key for keys in (RATE_KEYS, NAME_KEYS) if beside and source.find(*keys) for key in keys}
    taken = {key: entry for key, entry in beside.items() if key not in held and key not in source.fields}
    for file in dict.fromkeys(file for file, _ in taken.values()):
        source.notes.append(f"took {', '.join(key for key in taken if taken[key][0] == file)} from {file}")
    added = {key: value for key, (_, value) in taken.items()}
    return replace(source, fields=ChainMap(added, source.fields)) if added else source  # type: ignore[arg-type]


def _settle(source: Source, stored: Stored, name: str, stem: str) -> tuple[Clip, str]:
    """Turn a motion as stored into a clip: units, then joints, then the root, then the rate."""
    robot = source.robot
    root.check_unit(stored.quat)
    stored = _in_our_units(source, stored)
    naming = joints.name_joints(source, stored)
    joints.check_names(source, naming.names)
    angles = joints.in_robot_order(robot, stored.joints, naming.names)
    _check_limits(robot, angles)
    binding = stored.bodies is not None and stored.quat_order is None
    by_bodies = bodies.shown_order(source, stored, angles, naming.names) if binding else None
    qpos, quat_order = root.place(source, stored, angles, by_bodies)
    fps, assumed = find_rate(source, stored, stem)
    _note_idle_flags(source, stored, naming)
    clip = Clip(name, qpos, fps, tuple(robot.joint_names), loops=_loops(source), rate_assumed=assumed)
    twins = {"unitree_csv": root.CSV_LAYOUTS[quat_order], "mjlab_npz": joints.BODY_LAYOUTS[naming.order]}
    return clip, twins.get(stored.layout, stored.layout)


def _note_idle_flags(source: Source, stored: Stored, naming: joints.Naming) -> None:
    used = {
        "joints": naming.joint_set == source.options.joints,
        "base": stored.layout == "instinct_npz",
        "columns": "table" in source.fields,
    }
    source.notes += [
        f"--{flag} does not apply to it" for flag in used if getattr(source.options, flag) and not used[flag]
    ]


def _in_our_units(source: Source, stored: Stored) -> Stored:
    metres = root.scale(source, stored.pos)
    if metres != 1:
        scaled = stored.bodies and stored.bodies._replace(offsets=metres * stored.bodies.offsets)
        stored = replace(stored, pos=metres * stored.pos, bodies=scaled)
    # No pose has a quarter of its joints beyond half a turn, and in degrees every pose has.
    sizes = np.abs(joints.of_robot(source.robot, stored))
    if np.median(np.quantile(sizes, 0.75, axis=1)) > np.pi and np.median(sizes.max(1)) <= 360:
        source.notes.append("joint angles are in degrees, judging by their size")
        stored = replace(stored, joints=np.radians(stored.joints))
    return stored


def _check_limits(robot: Robot, angles: np.ndarray) -> None:
    excess = joints.limit_excess(robot, angles)
    worst = excess.mean(0).argmax()
    require(
        (excess.max(1) > 1).mean() <= 0.5,
        f"Its joints are far outside their limits in most frames: {robot.joint_names[worst]} is near "
        f"{np.median(angles[:, worst]):.3g}. They must be in radians, and for this robot.",
    )


def _loops(source: Source) -> bool:
    key = source.find("loop_mode", "loop")
    values = source.raw(key) if key else np.empty(0)
    loops = values.size == 1 and values.dtype.kind != "O" and values.item() in (1, "wrap", "Wrap")
    if loops:
        source.notes.append("it loops: `rl-ext motion convert --repeat N` joins N cycles")
    return bool(loops)
