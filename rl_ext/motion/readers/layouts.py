"""The layouts that keep their arrays under keys. A new one is a row of `KEYED`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.errors import require
from rl_ext.motion.options import JointSet, Layout, QuatOrder
from rl_ext.motion.readers import kimodo_npz, qpos_npz
from rl_ext.motion.readers.source import Bodies, JointOrder, Source, Stored
from rl_ext.motion.text import some

Reader = Callable[[Source], Stored]


class Keyed(NamedTuple):
    """`pos` and `quat` are the keys of the root's pose, or of all the bodies' poses."""

    layout: Layout
    joints: str
    pos: str
    quat: str
    quat_order: QuatOrder | None
    usual_fps: float | None
    joint_order: JointOrder | None = "MuJoCo"
    joint_set: JointSet | None = None


KEYED = [
    Keyed("isaaclab_amp_npz", "dof_positions", "body_positions", "body_rotations", "wxyz", 60, joint_order=None),
    Keyed("mjlab_npz", "joint_pos", "body_pos_w", "body_quat_w", None, 50, joint_order=None),
    Keyed("viewer_json", "joint_pos", "root_pos", "root_quat", "wxyz", 50),
    Keyed("instinct_npz", "joint_pos", "base_pos_w", "base_quat_w", "wxyz", None),
    Keyed("asap_pkl", "dof", "root_trans_offset", "root_rot", "xyzw", 30, joint_set="g1_23_no_wrists"),
    Keyed("gmr_pkl", "dof_pos", "root_pos", "root_rot", "xyzw", 30),
    Keyed("protomotions_motion", "dof_pos", "rigid_body_pos", "rigid_body_rot", "xyzw", 30),
    Keyed("protomotions_library", "dps", "gts", "grs", "xyzw", None),
    Keyed("goalkeeper_pt", "joint_position", "base_position", "base_pose", "xyzw", 30),
]


def find_reader(fields: Mapping[str, Any]) -> Reader | None:
    """Return the reader for `fields`. For an incomplete layout it is the one that will name what is missing."""
    if "posed_joints" in fields:
        return kimodo_npz.read
    if "qpos" in fields:
        return qpos_npz.read
    if rows := [row for row in KEYED if row.joints in fields]:
        return partial(_read_keyed, max(rows, key=lambda row: (row.pos in fields) + (row.quat in fields)))
    return _read_mimickit if "frames" in fields else None


def _read_keyed(row: Keyed, source: Source) -> Stored:
    joints = source.array(row.joints, None)
    names = source.joint_names()
    if row.layout == "mjlab_npz" and names and joints.shape[1] >= 6 + len(names):
        return qpos_npz.read_named(source, joints, names, "holosoma_npz", 50)
    positions = source.raw(row.pos)
    bodies: Bodies | None
    if positions.ndim - (positions.shape[:1] == (1,)) > 2:
        pos, quat, bodies = _root_among_bodies(source, row)
    else:
        pos = source.array(row.pos, 3)
        quat = source.array(row.quat, 4)
        bodies = _local_bodies(source)
    stored = Stored(row.layout, pos, quat, joints, row.quat_order, row.usual_fps, names, row.joint_order, row.joint_set)
    return replace(stored, bodies=bodies, axes=_axes(source, joints))


def _root_among_bodies(source: Source, row: Keyed) -> tuple[np.ndarray, np.ndarray, Bodies]:
    positions = source.array(row.pos, None, 3)
    quats = source.array(row.quat, positions.shape[1], 4)
    require(
        positions.any(), f"Its {row.pos!r} is all zero, so it holds no path for the root. Export it again with one."
    )
    if not source.find("body_names"):
        root = int(positions.any(axis=(0, 2)).argmax())  # The world may come first.
        return positions[:, root], quats[:, root], Bodies(positions[:, root:] - positions[:, [root]], None)
    names = [name.rpartition("/")[2] for name in source.names("body_names")]
    root_name = source.robot.body_names[1]
    require(len(names) == positions.shape[1], f"It names {len(names)} bodies but holds {positions.shape[1]}.")
    require(root_name in names, f"Its 'body_names' lack the robot's root, {root_name}. Export it again with that body.")
    if others := [name for name in names if name not in source.robot.body_names]:
        source.notes.append(f"left out bodies that the robot lacks: {some(others)}")
    root = names.index(root_name)
    return positions[:, root], quats[:, root], Bodies(positions - positions[:, [root]], names)


def _local_bodies(source: Source) -> Bodies | None:
    """GMR may add its links' positions. Scripts that cut a clip often leave them as they were."""
    if not (source.find("local_body_pos") and source.find("link_body_list")):
        return None
    offsets = source.raw("local_body_pos")
    names = source.raw("link_body_list")
    if offsets.shape != (source.frames, names.size, 3) or offsets.dtype.kind != "f" or not np.isfinite(offsets).all():
        return None
    return Bodies(offsets, source.names("link_body_list"), in_root_frame=True)


def _axes(source: Source, joints: np.ndarray) -> np.ndarray | None:
    """ASAP's `pose_aa` holds the root's rotation vector, and then each joint's."""
    if not source.find("pose_aa"):
        return None
    turns = source.raw("pose_aa")
    if turns.ndim != 3 or turns.dtype.kind != "f" or turns.shape[1] <= joints.shape[1] or turns.shape[2] != 3:
        return None
    return np.abs(turns[:, 1 : 1 + joints.shape[1]]).max(0, initial=0)


def _read_mimickit(source: Source) -> Stored:
    """Each row of `frames` is a position, a rotation vector and the joints."""
    frames = source.array("frames", None)
    require(frames.shape[1] > 6, f"Its 'frames' has {frames.shape[1]} columns, too few for a root and joints.")
    quat = Rotation.from_rotvec(frames[:, 3:6]).as_quat(scalar_first=True)
    return Stored(
        "mimickit_pkl", frames[:, :3], quat, frames[:, 6:], "wxyz", 30, source.joint_names(), quat_is_ours=True
    )
