"""BeyondMimic (Isaac order), mjlab (MuJoCo order) and holosoma npz, which all have the same keys."""

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.options import Layout, QuatOrder
from rl_ext.motion.readers import qpos_npz
from rl_ext.motion.readers.orders import (
    TO_WXYZ,
    JointOrder,
    check_unit,
    in_root_frame,
    joint_columns,
    root_matrices,
    sample,
)
from rl_ext.motion.readers.source import Motion, Source

_LAYOUTS: dict[JointOrder, Layout] = {"MuJoCo": "mjlab_npz", "Isaac": "beyondmimic_npz"}
_TOLERANCE = 0.015  # m, mean over bodies. The G1 models of different tools differ by up to 12 mm.


def read(source: Source) -> Motion:
    stored = source.array("joint_pos", None)
    names = source.names("joint_names") if "joint_names" in source.fields else None
    if names and stored.shape[1] >= 7 + len(names):
        return qpos_npz.read_named(source, stored, "holosoma_npz", 50)

    bodies = source.array("body_pos_w", None, 3)
    require(bodies.any(), "Its 'body_pos_w' is all zero, so it holds no path for the root. Export it again with one.")
    root = int(bodies.any(axis=(0, 2)).argmax())  # The world may come first.
    quat = source.array("body_quat_w", bodies.shape[1], 4)[:, root]
    check_unit(quat)
    joints: dict[JointOrder, np.ndarray]
    if names:
        joints = {"MuJoCo": source.by_name(stored, names)}
    else:
        source.check_joint_count(stored.shape[1])
        asked = [order for order, layout in _LAYOUTS.items() if layout == source.options.layout]
        joints = {order: stored[:, joint_columns(source.robot, order)] for order in asked or _LAYOUTS}
    order, quat_order = _choose(source, bodies[:, root:], quat, joints, named=bool(names))
    return Motion(_LAYOUTS[order], bodies[:, root], quat[:, TO_WXYZ[quat_order]], joints[order], 50)


def _choose(
    source: Source, bodies: np.ndarray, quat: np.ndarray, joints: dict[JointOrder, np.ndarray], named: bool
) -> tuple[JointOrder, QuatOrder]:
    """Return the orders under which forward kinematics gives the stored `bodies`."""
    robot, options, frames = source.robot, source.options, sample(len(quat), 16)
    offsets_w, errors = bodies[frames] - bodies[frames, :1], {}
    for order, angles in joints.items():
        listed = robot.model.jnt_bodyid[1:][np.argsort(joint_columns(robot, order))]
        ours_b, _ = in_root_frame(robot, angles[frames], [1, *listed])
        for quat_order in [options.quat_order] if options.quat_order else TO_WXYZ:
            theirs_b = offsets_w @ root_matrices(quat[frames], quat_order)
            errors[order, quat_order] = _distance(ours_b, theirs_b, paired=not named)
    best, *others = sorted(errors, key=errors.__getitem__)
    if errors[best] > _TOLERANCE:
        misfit = f"its bodies lie {1000 * errors[best]:.0f} mm from where its joints put them"
        require(
            options.layout in _LAYOUTS.values(),
            f"It fits neither MuJoCo nor Isaac order: at best, {misfit}. It may be for another robot. "
            "To read it anyway, give --layout mjlab_npz or --layout beyondmimic_npz.",
        )
        source.notes.append(f"read as you asked, but {misfit}")
    rivals = [o for o in others if errors[o] < errors[best] + 1e-4]
    require(
        all(o[1] == best[1] and np.allclose(joints[o[0]], joints[best[0]]) for o in rivals),
        "Its bodies do not show its orders. Give --layout mjlab_npz or --layout beyondmimic_npz, and --quat-order.",
    )
    if others:
        joint_note = "named joints" if named else f"{best[0]} joint order"
        source.notes.append(f"{joint_note} and {best[1]} quaternions fit its bodies (--layout, --quat-order override)")
    return best


def _distance(ours: np.ndarray, theirs: np.ndarray, paired: bool) -> float:
    """Mean distance between two sets of bodies [T, B, 3]; to the nearest, if they do not pair up."""
    if paired and ours.shape == theirs.shape:
        return float(np.linalg.norm(ours - theirs, axis=-1).mean())
    fewer, more = sorted((ours, theirs), key=lambda bodies: bodies.shape[1])
    return float(np.linalg.norm(fewer[:, :, None] - more[:, None], axis=-1).min(2).mean())
