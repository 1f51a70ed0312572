"""Unitree (xyzw) and Kimodo (wxyz) CSV: position, quaternion and joints in each row."""

import re

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.options import Layout, QuatOrder
from rl_ext.motion.readers.orders import TO_WXYZ, decide_order, root_quat, unnamed_joints
from rl_ext.motion.readers.source import Motion, Source, joint_key
from rl_ext.motion.text import some

_LAYOUTS: dict[QuatOrder, Layout] = {"xyzw": "unitree_csv", "wxyz": "kimodo_csv"}
_ROOT_COLUMN = r"(?:root|base|pelvis)?(?:(q|quat|rot|ori|orientation)|p|pos|position|t|trans)?([wxyz])"


def read(source: Source) -> Motion:
    root, named_order, joints = _columns(source)
    pos, quat = root[:, :3], root[:, 3:]
    asked = source.options.quat_order or next(
        (o for o, name in _LAYOUTS.items() if name == source.options.layout), None
    )
    if asked:
        return Motion(_LAYOUTS[asked], pos, root_quat(source, pos, quat, joints, asked), joints, 30)
    order = decide_order(source, pos, quat, joints) or named_order
    if order is None:
        raise UsageError(
            "Its feet do not show whether its quaternions are xyzw or wxyz. "
            "Give --layout unitree_csv (xyzw) or --layout kimodo_csv (wxyz)."
        )
    return Motion(_LAYOUTS[order], pos, quat[:, TO_WXYZ[order]], joints, 30)


def _columns(source: Source) -> tuple[np.ndarray, QuatOrder | None, np.ndarray]:
    """Return the root's seven columns, their quaternion order if the header gives it, and the joints."""
    values, header = source.array("table", None), source.fields["header"]
    keys = {joint_key(name) for name in source.robot.joint_names}
    others = [i for i, name in enumerate(header) if joint_key(name) not in keys]
    root, order = _named_root(header)
    # A header may merely number the joints. One that names them must name this robot's.
    if len(others) == len(header) and not any(re.search("hip|knee|thigh", name.lower()) for name in header):
        require(
            values.shape[1] == 7 + len(keys),
            f"It has {values.shape[1]} columns, and this robot needs {7 + len(keys)}: position 3, quaternion 4 and "
            f"{len(keys)} joints. Remove other columns, retarget it, or give --robot.",
        )
        root = root or list(range(7))
        return values[:, root], order, unnamed_joints(source, np.delete(values, root, axis=1), "MuJoCo")
    rest = [i for i in range(len(header)) if i not in (root or others[:7])]
    joints = source.by_name(values[:, rest], [header[i] for i in rest])
    require(
        root or len(others) == 7,
        f"Besides the joints it has the columns {some([header[i] for i in others], 9)}. "
        "Keep only position (3) and quaternion (4), or call them x, y, z, qx, qy, qz and qw.",
    )
    return values[:, root or others], order, joints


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
