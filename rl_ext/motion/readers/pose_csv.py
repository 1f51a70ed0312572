"""A table with position, quaternion and joints in each row: Unitree's (xyzw) and Kimodo's (wxyz)."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.options import QuatOrder, ReadOptions
from rl_ext.motion.readers.qpos_npz import without_objects
from rl_ext.motion.readers.source import Source, Stored, joint_key, unit_error
from rl_ext.motion.readers.tables import Table, without_counter
from rl_ext.motion.text import some

_ROOT_COLUMN = r"(?:root|base|pelvis)?(?:(q|quat|rot|ori|orientation)|p|pos|position|t|trans)?([wxyz])"
_TIME_COLUMN = r"(t|time|timestamp)(s|sec|seconds|ms)?|seconds"


def table_fields(table: Table, options: ReadOptions) -> dict[str, Any]:
    """Return a table as named fields, with its time apart and without its frame numbers."""
    require(len(table.values) >= 2, "It has one frame, and a motion needs two or more.")
    clocks = [
        i for i, name in enumerate(table.header) if re.fullmatch(_TIME_COLUMN, re.sub(r"[\W_]", "", name.lower()))
    ]
    fields: dict[str, Any] = {"title": table.title}
    if clocks:
        fields["time"] = table.values[:, clocks[0]]
    first, last = options.columns or (1, table.values.shape[1])
    require(last <= table.values.shape[1], f"It has {table.values.shape[1]} columns, so --columns cannot reach {last}.")
    kept = [i for i in range(first - 1, last) if i not in clocks]
    require(kept, "It has no columns but its time.")
    table = without_counter(Table(table.values[:, kept], [table.header[i] for i in kept if table.header]))
    values = table.values
    if not table.header and _starts_with_time(values):
        return fields | {"time": values[:, 0], "table": values[:, 1:], "header": []}
    return fields | {"table": values, "header": table.header}


def _starts_with_time(values: np.ndarray) -> bool:
    """An unnamed clock rises, and pushes the quaternion one column to the right."""
    rises = values.shape[1] > 8 and (np.diff(values[:, 0]) > 0).all()
    return bool(rises and unit_error(values[:, 4:8]) < 2e-3 < unit_error(values[:, 3:7]))


def read(source: Source) -> Stored:
    values = source.array("table", None)
    header = source.fields["header"]
    require(values.shape[1] > 7, f"It has {values.shape[1]} columns, too few for a root and joints.")
    keys = {joint_key(name) for name in source.robot.joint_names}
    others = [i for i, name in enumerate(header) if joint_key(name) not in keys]
    root, order = _named_root(header)
    # A header may merely number the joints. One that names them must name this robot's.
    named = len(others) < len(header) or any(re.search("hip|knee|thigh", name.lower()) for name in header)
    leading = next((i for i in range(len(header)) if i not in others), 7)  # The columns before the first joint.
    require(
        root or not named or 7 in (len(others), leading),
        f"Besides the joints it has the columns {some([header[i] for i in others], 9)}. "
        "Keep only position (3) and quaternion (4), or call them x, y, z, qx, qy, qz and qw.",
    )
    root = root or (others[:7] if named else list(range(7)))
    joints = np.delete(values, root, axis=1)
    names = [name for i, name in enumerate(header) if i not in root] if named else source.joint_names()
    if not names and joints.shape[1] == len(keys) + 7:
        joints = without_objects(source, joints, len(keys))
    if joints.shape[1] not in (len(keys), 29):  # Kimodo writes nothing but the 29 joints.
        order = order or "xyzw"
    pos = values[:, root[:3]]
    quat = values[:, root[3:]]
    stored = Stored("unitree_csv", pos, quat, joints, order, 30, names, joint_set="g1_23_unitree")
    return replace(stored, contacts=True, quat_is_hint=True)


def _named_root(header: list[str]) -> tuple[list[int], QuatOrder | None]:
    """Find columns with names such as root_pos_x and qw. Return none unless all seven are there."""
    found = [re.fullmatch(_ROOT_COLUMN, joint_key(name)) for name in header]
    pos = sorted((match[2], i) for i, match in enumerate(found) if match and not match[1])
    quat = [(match[2], i) for i, match in enumerate(found) if match and match[1]]
    axes = "".join(axis for axis, _ in quat)
    if [axis for axis, _ in pos] != list("xyz") or sorted(axes) != list("wxyz"):
        return [], None
    # A usual order is left for the feet to confirm, since people add headers by hand.
    return [i for _, i in pos + (quat if axes == "xyzw" else sorted(quat))], "xyzw" if axes == "xyzw" else "wxyz"
