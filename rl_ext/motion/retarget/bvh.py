"""BVH: a tree of joints, then one row of channel values a frame."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.options import check_rate
from rl_ext.motion.retarget.skeleton import Skeleton, chain_up, check_length

_MOTION = re.compile(r"\bMOTION\s+Frames\s*:\s*(\d{1,12})\s+Frame\s*Time\s*:\s*(\S+)", re.IGNORECASE)
_CHANNEL = re.compile(r"[xyz](position|rotation|scale)")
_MOST_JOINTS = 2000
_AGAIN = "Export it again."


@dataclass
class _Joint:
    name: str
    parent: int
    offset: list[float] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)


def read_bvh(data: bytes) -> Skeleton:
    """Return the skeleton in a BVH file. An End Site is a joint, named after its parent."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    require(re.search(r"\bHIERARCHY\b", text[:65536], re.IGNORECASE), f"It has no HIERARCHY, so it is no BVH. {_AGAIN}")
    motion = _MOTION.search(text)
    if motion is None:
        raise UsageError(f"It has no MOTION section with Frames and Frame Time, so it holds no motion. {_AGAIN}")
    joints = _hierarchy(text[: motion.start()])
    fps = _rate(motion[2])
    stated = int(motion[1])
    check_length(max(stated, 2), len(joints), fps)
    values = _rows(text[motion.end() :], stated, sum(len(joint.channels) for joint in joints))
    check_length(len(values), len(joints), fps)
    notes = [] if len(values) == stated else [f"holds {len(values)} frames, though its header says {stated}"]
    parents = [joint.parent for joint in joints]
    if parents.count(-1) > 1:
        notes.append(f"holds {parents.count(-1)} skeletons, of which one is used (--joints chooses)")
    positions, rotations = _local_poses(joints, values)
    chain_up(parents, positions, rotations)
    return Skeleton("bvh", [joint.name for joint in joints], parents, positions, rotations, fps, notes=notes)


def _number(word: str, where: str) -> float:
    try:
        value = float(word.replace(",", "."))  # Some exporters follow the locale.
    except ValueError:
        value = np.nan
    require(abs(value) < 1e9, f"{where} has {word[:20]!r} where a finite number belongs. Repair it.")
    return value


def _rate(frame_time: str) -> float:
    seconds = _number(frame_time, "Its Frame Time")
    require(seconds > 0, f"Its Frame Time is {seconds:g}. Set it to the seconds between frames, such as 0.033333.")
    fps = 1 / seconds
    fps = round(fps) if abs(fps - round(fps)) < 1e-4 * fps else fps  # 0.008333 stands for 120.
    check_rate(fps, "One over its Frame Time")
    return float(fps)


def _hierarchy(text: str) -> list[_Joint]:
    words = iter(text.replace("{", " { ").replace("}", " } ").split())
    joints: list[_Joint] = []
    opened = [-1]
    for word in words:
        keyword = word.upper()
        if keyword in ("ROOT", "JOINT", "END") and (keyword == "ROOT" or len(opened) > 1):
            name = " ".join(takewhile(lambda part: part != "{", words))
            joints.append(_Joint(f"{joints[opened[-1]].name}_end" if keyword == "END" and joints else name, opened[-1]))
            opened.append(len(joints) - 1)
            require(len(joints) <= _MOST_JOINTS, f"It has over {_MOST_JOINTS} joints. Export only the body's bones.")
        elif keyword in ("}", "OFFSET", "CHANNELS"):
            require(len(opened) > 1, f"Its HIERARCHY has {word} outside any joint. {_AGAIN}")
            joint = joints[opened[-1]]
            if keyword == "}":
                require(len(joint.offset) == 3, f"Its joint {joint.name!r} has no OFFSET. {_AGAIN}")
                opened.pop()
            elif keyword == "OFFSET":  # SOMA adds three angles, which the channels replace.
                joint.offset = [_number(part, f"The OFFSET of {joint.name!r}") for part in islice(words, 3)]
            else:
                joint.channels = _channels(words, joint.name)
    require(any(joint.channels for joint in joints), f"Its HIERARCHY has no joint with CHANNELS. {_AGAIN}")
    require(len(opened) == 1, f"Its joint {joints[opened[-1]].name!r} lacks a closing brace. {_AGAIN}")
    return joints


def _channels(words: Iterator[str], name: str) -> list[str]:
    count = int(_number(next(words, ""), f"The CHANNELS line of {name!r}"))
    channels = [word.lower() for word in islice(words, max(count, 0))]
    for channel in channels:
        require(_CHANNEL.fullmatch(channel), f"Its joint {name!r} has the unknown channel {channel[:20]!r}. {_AGAIN}")
    return channels


def _rows(text: str, stated: int, width: int) -> np.ndarray:
    """Return [T, width]. Rows may be wrapped or joined, as long as the header's count then fits."""
    lines = [line for line in text.replace(",", ".").splitlines() if line.strip(" \t\0\x1a")]
    rows = []
    for frame, line in enumerate(lines):
        try:
            row = np.array(line.split(), float)
        except ValueError:
            row = np.array([np.nan])
        if not (np.abs(row) < 1e9).all():
            row = np.array([_number(word, f"Frame {frame}") for word in line.split()])
        rows.append(row)
    if sum(map(len, rows)) != stated * width or len(rows) == stated:
        for frame, row in enumerate(rows):
            require(
                len(row) == width,
                f"Frame {frame} has {len(row)} values, and the joints have {width} channels. "
                "The file is cut short or damaged. Copy it again.",
            )
    return np.concatenate([[], *rows]).reshape(-1, width)


def _local_poses(joints: list[_Joint], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.tile([joint.offset for joint in joints], (len(values), 1, 1))
    turns = np.tile(np.eye(3), (len(values), len(joints), 1, 1))
    columns = iter(values.T)
    for index, joint in enumerate(joints):
        for channel, column in zip(joint.channels, columns, strict=False):
            axis = "xyz".index(channel[0])
            if channel.endswith("rotation"):
                _turn_about(turns[:, index], axis, np.radians(column))
            elif channel.endswith("position"):
                offsets[:, index, axis] = column  # It replaces the OFFSET.
            else:
                require(
                    np.allclose(column, 1, atol=0.01), f"Its joint {joint.name!r} is scaled. Apply the scale first."
                )
        if not offsets[:, index].any():  # Some exporters fill unused position channels with zeros.
            offsets[:, index] = joint.offset
    return offsets, turns


def _turn_about(frames: np.ndarray, axis: int, angles: np.ndarray) -> None:
    """Turn `frames` [T, 3, 3] about one of their own axes, in place."""
    first = frames[..., (axis + 1) % 3]
    second = frames[..., (axis + 2) % 3]
    turned = (first + 1j * second) * np.exp(-1j * angles)[:, None]
    first[:] = turned.real
    second[:] = turned.imag
