"""SONIC folder: one CSV for each quantity, in Isaac order, with the root as the first body."""

import re
from pathlib import Path

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.readers.containers import open_file
from rl_ext.motion.readers.source import Source, Stored
from rl_ext.motion.readers.tables import Table, without_counter

_NEEDED = ("joint_pos.csv", "body_pos.csv", "body_quat.csv")
PARTS = (*_NEEDED, "joint_vel.csv", "body_lin_vel.csv", "body_ang_vel.csv", "metadata.txt", "info.txt")


def matches(folder: Path) -> bool:
    return (folder / "joint_pos.csv").is_file()


def open_folder(folder: Path) -> dict[str, np.ndarray]:
    """Return the tables that a motion needs, by file name."""
    fields = {}
    for name in _NEEDED:
        try:
            table = open_file(folder / name)
            if not isinstance(table, Table):
                raise UsageError("It is not a table of numbers.")
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
        fields[name] = _in_header_order(without_counter(table))
    return fields


def _in_header_order(table: Table) -> np.ndarray:
    """Sort columns such as joint_7 and body_0_w by number, then by axis."""
    found = [re.fullmatch(r"(?:joint|body)_(\d{1,4})_?([wxyz]?)", name.lower()) for name in table.header]
    keys = [(int(match[1]), match[2]) for match in found if match]
    return table.values[:, sorted(range(len(keys)), key=keys.__getitem__)] if found and all(found) else table.values


def read(source: Source) -> Stored:
    joints = source.array("joint_pos.csv", None)
    pos, quat = source.array("body_pos.csv", None)[:, :3], source.array("body_quat.csv", None)[:, :4]
    require(pos.shape[1] == 3 and quat.shape[1] == 4, "body_pos.csv needs 3 columns for the root, and body_quat.csv 4.")
    require(pos.any(), "body_pos.csv is all zero, so it holds no path for the root. Export it again with one.")
    return Stored("sonic_folder", pos, quat, joints, "wxyz", 50, joint_order="Isaac")
