"""What a reader is given, and what it returns."""

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.options import JointSet, Layout, QuatOrder, ReadOptions
from rl_ext.motion.readers.containers import as_array
from rl_ext.sim.robot import Robot

JointOrder = Literal["MuJoCo", "Isaac"]
NAME_KEYS = ("joint_names", "dof_names")


class Bodies(NamedTuple):
    """The positions of links that a file also holds. They are only evidence of how to read the rest."""

    offsets: np.ndarray  # [T, B, 3], from the root
    names: list[str] | None
    in_root_frame: bool = False


@dataclass(frozen=True)
class Stored:
    """A motion as its file holds it, with what its layout leads one to expect. None means that either may be."""

    layout: Layout
    pos: np.ndarray  # [T, 3]
    quat: np.ndarray  # [T, 4]
    joints: np.ndarray  # [T, columns]
    quat_order: QuatOrder | None
    usual_fps: float | None
    names: list[str] | None = None
    """Of the columns of `joints`."""
    joint_order: JointOrder | None = "MuJoCo"
    joint_set: JointSet | None = None
    """The usual one, where two have as many joints."""
    bodies: Bodies | None = None
    axes: np.ndarray | None = None
    """[columns, 3]: how far each joint turns about x, y and z."""
    contacts: bool = False
    """Whether a contact value for each foot may follow the joints."""
    quat_is_ours: bool = False
    """The reader computed `quat`, so its order is in no doubt."""
    quat_is_hint: bool = False
    """A header gives `quat_order`. People add those by hand, so the feet overrule it."""


@dataclass
class Source:
    """The fields of one clip, with checked access. Readers add to `notes` what they chose or assumed."""

    fields: Mapping[str, Any]
    robot: Robot
    options: ReadOptions
    notes: list[str] = field(default_factory=list)
    frames: int | None = None

    def find(self, *keys: str) -> str | None:
        """Return the first of `keys` that has a value."""
        return next((key for key in keys if self.fields.get(key) is not None), None)

    def raw(self, key: str) -> np.ndarray:
        """Return a field as an array of any type."""
        value = self.fields.get(key)
        require(value is not None, f"It has no {key!r}, which its layout needs.")
        return as_array(value, repr(key))

    def array(self, key: str, *shape: int | None) -> np.ndarray:
        """Return a field as finite floats [T, *shape], with the same T as the others. None fits any length."""
        values = self.raw(key)
        require(values.dtype.kind in "fiu", f"Its {key!r} holds something other than numbers, such as text or null.")
        if values.ndim > len(shape) + 1 and len(values) == 1:  # A batch of one.
            values = values[0]
        if values.ndim > len(shape) + 1 and values.shape[-1] == 1:
            values = values[..., 0]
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
        bad = ~(np.abs(values) < 1e15).reshape(len(values), -1).all(1)  # Clocks count milliseconds since 1970.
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

    def joint_names(self) -> list[str] | None:
        """Return the names of the joints, if the file or one beside it gives them."""
        key = self.find(*NAME_KEYS)
        return self.names(key) if key else None


@lru_cache(4096)
def joint_key(name: str) -> str:
    """Reduce a joint's name to what tools agree on: "robot/Left_Knee_joint_dof" gives "leftknee"."""
    name = re.sub(r"[(\[](rad|deg|m|cm|mm)\w*[)\]]", "", name.rpartition("/")[2].lower())
    return re.sub(r"(joint)?(dof)?$", "", re.sub(r"[\W_]", "", name))


def sample(frames: int, most: int) -> np.ndarray:
    """Return up to `most` frames, spread evenly. Evidence needs no more, however long the clip."""
    return np.linspace(0, frames - 1, min(frames, most)).astype(int)


def unit_error(columns: np.ndarray) -> float:
    """Return how far four columns are from being unit quaternions, on average."""
    return float(np.abs(np.linalg.norm(columns, axis=1) - 1).mean())
