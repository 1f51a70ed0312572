"""An npz with `qpos`: our own, which names its joints, and the holosoma and OmniRetarget retargeters'."""

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.options import Layout
from rl_ext.motion.readers.source import Source, Stored, joint_key, unit_error

_OBJECT = "left out the object that the robot handles"


def read(source: Source) -> Stored:
    qpos = source.array("qpos", None)
    require(qpos.shape[1] > 7, f"Its 'qpos' has {qpos.shape[1]} columns, too few for a root and joints.")
    if names := source.joint_names():
        return read_named(source, qpos, names, "rl_ext_npz", None)
    joints = without_objects(source, qpos[:, 7:], len(source.robot.joint_names))
    if _layout(source, qpos) == "omniretarget_npz":
        return Stored("omniretarget_npz", qpos[:, 4:7], qpos[:, :4], joints, "wxyz", 30)
    return Stored("retargeter_npz", qpos[:, :3], qpos[:, 3:7], joints, "wxyz", 30)


def read_named(source: Source, qpos: np.ndarray, names: list[str], layout: Layout, usual_fps: float | None) -> Stored:
    """Read MuJoCo's `qpos`. A model's own list of joints also names the free ones, which have seven columns each."""
    known = set(map(joint_key, source.robot.joint_names))
    joints = qpos[:, 7:]
    if joints.shape[1] != len(names):
        joints = without_objects(source, joints, sum(joint_key(name) in known for name in names))
    objects = (qpos.shape[1] - 7 - joints.shape[1]) // 7
    if objects and len(names) >= joints.shape[1] + objects:
        names = names if known & set(map(joint_key, names[-objects:])) else names[:-objects]
    if not objects and "object_pos_w" in source.fields:
        source.notes.append(_OBJECT)
    return Stored(layout, qpos[:, :3], qpos[:, 3:7], joints, "wxyz", usual_fps, names)


def without_objects(source: Source, columns: np.ndarray, joints: int) -> np.ndarray:
    """Drop the free joints of objects from behind the first `joints` columns. Each is a position and a quaternion."""
    width = columns.shape[1]
    while columns.shape[1] >= joints + 7 and min(unit_error(columns[:, -7:-3]), unit_error(columns[:, -4:])) < 0.02:
        columns = columns[:, :-7]
    if columns.shape[1] < width:
        source.notes.append(_OBJECT)
    return columns


def _layout(source: Source, qpos: np.ndarray) -> Layout:
    if source.options.layout in ("retargeter_npz", "omniretarget_npz"):
        return source.options.layout
    first = unit_error(qpos[:, :4])
    second = unit_error(qpos[:, 3:7])
    require(
        max(first, second) > 1e-3,
        "Its quaternion could come before or after its position. "
        "Give --layout omniretarget_npz (before) or --layout retargeter_npz (after).",
    )
    if first < second:
        source.notes.append("the quaternion comes before the position, judging by its length (--layout overrides)")
    return "omniretarget_npz" if first < second else "retargeter_npz"
