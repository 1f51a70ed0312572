"""Unitree (xyzw) and Kimodo (wxyz) CSV: position, quaternion and joints in each row."""

import re

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.options import Layout, QuatOrder
from rl_ext.motion.readers.orders import TO_WXYZ, decide_order, root_quat, unnamed_joints
from rl_ext.motion.readers.source import Motion, Source, joint_key
from rl_ext.motion.text import some

_LAYOUTS: dict[QuatOrder, Layout] = {"xyzw": "unitree_csv", "wxyz": "kimodo_csv"}


def read(source: Source) -> Motion:
    root, root_names, joints = _columns(source)
    pos, quat = root[:, :3], root[:, 3:]
    axes = "".join(re.sub(r"[\W_]", "", name.lower())[-1:] for name in root_names)
    if sorted(axes[:3]) == list("xyz"):
        pos = pos[:, [axes.index(axis) for axis in "xyz"]]
    if sorted(axes[3:]) == list("wxyz") and axes[3:] not in _LAYOUTS:
        raise UsageError(f"Its header gives the quaternion as {axes[3:]}. Order the columns as xyzw or wxyz.")

    asked = source.options.quat_order or next(
        (o for o, name in _LAYOUTS.items() if name == source.options.layout), None
    )
    if asked:
        return Motion(_LAYOUTS[asked], pos, root_quat(source, pos, quat, joints, asked), joints, 30)
    order = decide_order(source, pos, quat, joints) or next((o for o in _LAYOUTS if o == axes[3:]), None)
    if order is None:
        raise UsageError(
            "Its feet do not show whether its quaternions are xyzw or wxyz. "
            "Give --layout unitree_csv (xyzw) or --layout kimodo_csv (wxyz)."
        )
    return Motion(_LAYOUTS[order], pos, quat[:, TO_WXYZ[order]], joints, 30)


def _columns(source: Source) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Return the root's seven columns, their names if any, and the joints."""
    values, header = source.array("table", None), source.fields["header"]
    keys = {joint_key(name) for name in source.robot.joint_names}
    others = [i for i, name in enumerate(header) if joint_key(name) not in keys]
    # A header may merely number the joints. One that names them must name this robot's.
    named = len(others) < len(header) or any(re.search("hip|knee|thigh", name.lower()) for name in header)
    if not named:
        count = len(keys)
        require(
            values.shape[1] == 7 + count,
            f"It has {values.shape[1]} columns, and this robot needs {7 + count}: position 3, quaternion 4 and "
            f"{count} joints. Remove other columns, retarget it, or give --robot.",
        )
        return values[:, :7], header[:7], unnamed_joints(source, values[:, 7:], "MuJoCo")
    root = others[:7]  # Further columns may follow the joints, but one before them would shift the root's.
    rest = [i for i in range(len(header)) if i not in root]
    joints = source.by_name(values[:, rest], [header[i] for i in rest])
    require(
        len(others) == 7 or (root == list(range(7)) and 7 not in others),
        f"Besides the joints it has the columns {some([header[i] for i in others], 9)}. "
        "Keep only position (3) and quaternion (4).",
    )
    return values[:, root], [header[i] for i in root], joints
