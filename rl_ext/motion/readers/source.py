"""What a reader is given, and what it returns."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.options import Layout, ReadOptions
from rl_ext.motion.readers.containers import MAX_BYTES
from rl_ext.motion.text import some
from rl_ext.sim.robot import Robot


class Motion(NamedTuple):
    """A file's motion in our convention: metres, radians, z up, wxyz and the robot's joint order."""

    layout: Layout
    pos: np.ndarray  # [T, 3]
    quat: np.ndarray  # [T, 4]
    joints: np.ndarray  # [T, J]
    usual_fps: float | None  # For a file that holds no rate.


@dataclass
class Source:
    """The fields of one clip, with checked access. Readers add to `notes` what they chose or assumed."""

    fields: Mapping[str, Any]
    robot: Robot
    options: ReadOptions
    notes: list[str] = field(default_factory=list)
    frames: int | None = None

    def raw(self, key: str) -> np.ndarray:
        """Return a field as an array of any type."""
        value = item = self.fields.get(key)
        require(value is not None, f"It has no {key!r}, which its layout needs.")
        size = 1  # A small pickle can describe a vast array, by repeating one list or with a stride of zero.
        for _ in range(4):
            if isinstance(item, list | tuple) and item:
                size, item = size * len(item), item[0]
        require(not isinstance(item, list | tuple) or not item, f"Its {key!r} is nested too deeply to be a motion.")
        require(
            size * np.size(np.asarray(item)) <= MAX_BYTES // 4,
            f"Its {key!r} is too large. Split it into shorter clips.",
        )
        try:
            return np.asarray(value)
        except ValueError:
            raise UsageError(f"The rows of its {key!r} differ in length.") from None

    def array(self, key: str, *shape: int | None) -> np.ndarray:
        """Return a field as finite floats [T, *shape], with the same T as the others. None fits any length."""
        values = self.raw(key)
        require(values.dtype.kind in "fiu", f"Its {key!r} does not hold numbers.")
        if values.ndim == len(shape) + 2 and len(values) == 1:  # A batch of one.
            values = values[0]
        wanted = ", ".join(["frames", *("any" if n is None else str(n) for n in shape)])
        fits = values.ndim == len(shape) + 1 and all(
            n in (None, m) for n, m in zip(shape, values.shape[1:], strict=True)
        )
        require(fits and math.prod(values.shape[1:]), f"Its {key!r} has shape {values.shape}, not ({wanted}).")
        require(len(values) >= 2, f"It has {len(values)} frames, and a motion needs two or more.")
        self.frames = self.frames or len(values)
        require(len(values) == self.frames, f"Its {key!r} has {len(values)} frames, and other fields {self.frames}.")
        with np.errstate(invalid="ignore"):
            values = values.astype(np.float64)
        bad = ~(np.abs(values) < 1e9).reshape(len(values), -1).all(1)
        require(not bad.any(), f"Its {key!r} is NaN, infinite or absurdly large at frame {bad.argmax()}. Repair it.")
        return values

    def names(self, key: str) -> list[str]:
        """Return a field that lists names."""
        values = self.raw(key)
        require(values.ndim == 1 and values.dtype.kind in "USO", f"Its {key!r} is not a list of names.")
        if values.dtype.kind == "U":  # NumPy would make strings of any bytes, which then break Python's.
            codes = np.frombuffer(values.tobytes(), values.dtype.str[0] + "u4")
            require((codes <= sys.maxunicode).all(), f"Its {key!r} is damaged. Copy the file again.")
        return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in values.tolist()]

    def check_joint_count(self, count: int) -> None:
        """Refuse a clip of another robot."""
        wanted = len(self.robot.joint_names)
        require(count == wanted, f"It has {count} joints and the robot has {wanted}. Retarget it, or give --robot.")

    def by_name(self, joints: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return the columns of `joints`, which are called `names`, in the robot's order."""
        require(joints.shape[1] == len(names), f"It names {len(names)} joints but holds {joints.shape[1]}.")
        exact = set(self.robot.joint_names) <= set(names)
        found = list(names) if exact else [joint_key(name) for name in names]
        wanted = self.robot.joint_names if exact else [joint_key(name) for name in self.robot.joint_names]
        missing = [name for name, key in zip(self.robot.joint_names, wanted, strict=True) if key not in found]
        extra = [name for name, key in zip(names, found, strict=True) if key not in wanted]
        require(
            not missing,
            f"It is for another robot: of its {len(names)} joints, none is {some(missing)}. "
            + (f"It has {some(extra)}. " if extra else "")
            + "Retarget it, or give --robot.",
        )
        repeated = [key for key in wanted if found.count(key) > 1]
        require(not repeated, f"It has more than one column for {some(repeated)}.")
        if extra:
            self.notes.append(f"left out what the robot lacks: {some(extra)}")
        return joints[:, [found.index(key) for key in wanted]]


def joint_key(name: str) -> str:
    """Reduce a joint's name to what tools agree on: "robot/Left_Knee_joint_dof" gives "leftknee"."""
    return re.sub(r"(joint)?(dof)?$", "", re.sub(r"[\W_]", "", name.rpartition("/")[2].lower()))
