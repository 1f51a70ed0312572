"""An npz with `qpos`: our own, which names its joints, and the holosoma and OmniRetarget retargeters'."""

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.options import Layout
from rl_ext.motion.readers.orders import root_quat, unnamed_joints
from rl_ext.motion.readers.source import Motion, Source


def read(source: Source) -> Motion:
    qpos = source.array("qpos", None)
    require(qpos.shape[1] > 7, f"Its 'qpos' has {qpos.shape[1]} columns, too few for a root and joints.")
    if "joint_names" in source.fields:
        return read_named(source, qpos, "rl_ext_npz", None)
    joints = unnamed_joints(source, _without_object(source, qpos, len(source.robot.joint_names)), "MuJoCo")
    layout = _layout(source, qpos)
    pos, quat = (qpos[:, :3], qpos[:, 3:7]) if layout == "retargeter_npz" else (qpos[:, 4:7], qpos[:, :4])
    return Motion(layout, pos, root_quat(source, pos, quat, joints, "wxyz"), joints, 30)


def read_named(source: Source, qpos: np.ndarray, layout: Layout, usual_fps: float | None) -> Motion:
    """Read MuJoCo's `qpos`, whose joints are listed in the field `joint_names`."""
    names = source.names("joint_names")
    joints = source.by_name(_without_object(source, qpos, len(names)), names)
    return Motion(layout, qpos[:, :3], root_quat(source, qpos[:, :3], qpos[:, 3:7], joints, "wxyz"), joints, usual_fps)


def _without_object(source: Source, qpos: np.ndarray, joints: int) -> np.ndarray:
    """Return the joint columns. After them may come the free joint of an object."""
    tail = qpos[:, 7 + joints :]
    trailing = tail.shape[1] == 7 and min(_unit_error(tail[:, :4]), _unit_error(tail[:, 3:])) < 0.1
    if trailing or "object_pos_w" in source.fields:
        source.notes.append("left out the object that the robot handles")
    return qpos[:, 7 : 7 + joints] if trailing else qpos[:, 7:]


def _unit_error(columns: np.ndarray) -> float:
    return float(np.abs(np.linalg.norm(columns, axis=1) - 1).mean())


def _layout(source: Source, qpos: np.ndarray) -> Layout:
    if source.options.layout in ("retargeter_npz", "omniretarget_npz"):
        return source.options.layout
    first, second = _unit_error(qpos[:, :4]), _unit_error(qpos[:, 3:7])
    require(
        max(first, second) > 1e-3,
        "Its quaternion could come before or after its position. "
        "Give --layout omniretarget_npz (before) or --layout retargeter_npz (after).",
    )
    if first < second:
        source.notes.append("the quaternion comes before the position, judging by its length (--layout overrides)")
    return "omniretarget_npz" if first < second else "retargeter_npz"
