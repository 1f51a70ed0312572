"""Joint and quaternion orders, and the evidence in the data for each."""

from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.errors import UsageError, require
from rl_ext.motion.limbs import depths
from rl_ext.motion.options import QuatOrder
from rl_ext.motion.readers.source import Source
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot

JointOrder = Literal["MuJoCo", "Isaac"]

TO_WXYZ: dict[QuatOrder, list[int]] = {"wxyz": [0, 1, 2, 3], "xyzw": [3, 0, 1, 2]}
_CLEAR = 1.5  # How many times worse the other reading must score, where the layout says nothing.
_OVERWHELMING = 3.0  # The same, to doubt what the layout says.


def joint_columns(robot: Robot, order: JointOrder) -> np.ndarray:
    """Return the column of each robot joint in a file. MuJoCo lists joints depth first, and Isaac breadth first."""
    return (
        np.argsort(np.argsort(depths(robot), kind="stable")) if order == "Isaac" else np.arange(len(robot.joint_names))
    )


def unnamed_joints(source: Source, joints: np.ndarray, order: JointOrder) -> np.ndarray:
    """Return `joints`, which their layout lists in `order`, in the robot's order."""
    source.check_joint_count(joints.shape[1])
    other: JointOrder = "Isaac" if order == "MuJoCo" else "MuJoCo"
    usual, unusual = (joints[:, joint_columns(source.robot, o)] for o in (order, other))
    excess = [np.abs(q - q.clip(*source.robot.joint_limits.T)).sum(1).mean() for q in (usual, unusual)]
    require(
        excess[0] < 0.05 + 10 * excess[1] or source.options.layout,
        f"Its joints fit their limits in {other} order, but its layout has {order} order. "
        "Reorder the columns, or give --layout to read it as it is.",
    )
    return usual


def sample(frames: int, most: int) -> np.ndarray:
    """Return up to `most` frames, spread evenly. Evidence needs no more, however long the clip."""
    return np.linspace(0, frames - 1, min(frames, most)).astype(int)


def check_unit(quat: np.ndarray) -> None:
    """Refuse four columns that are not a rotation."""
    norms = np.linalg.norm(quat, axis=1)
    frame = np.abs(norms - 1).argmax()
    require(
        abs(norms[frame] - 1) < 0.1,
        f"Its root quaternion has length {norms[frame]:.3g} at frame {frame}, not 1. "
        "The frame is damaged, or the columns are in no known layout.",
    )


def in_root_frame(robot: Robot, joints: np.ndarray, bodies: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return positions [T, B, 3] and quaternions [T, B, 4] of `bodies`, with the root at the origin."""
    qpos = np.column_stack([np.tile([0, 0, 0, 1, 0, 0, 0], (len(joints), 1)), joints])
    return forward_kinematics(robot, qpos, bodies)[:2]


def root_matrices(quat: np.ndarray, order: QuatOrder) -> np.ndarray:
    """Return the rotations [T, 3, 3] that `quat` means in `order`."""
    return Rotation.from_quat(quat, scalar_first=order == "wxyz").as_matrix()


def order_from_feet(source: Source, pos: np.ndarray, quat: np.ndarray, joints: np.ndarray) -> tuple[QuatOrder, float]:
    """Return the order in which the feet stand flat and still, and how many times worse the other one is.

    Uprightness cannot decide: an xyzw clip that faces +x is upright as wxyz too, and walks backwards.
    """
    check_unit(quat)
    robot, first = source.robot, sample(len(pos) - 1, 48)
    frames, count = np.concatenate([first, first + 1]), len(first)
    feet_b, attitude = in_root_frame(robot, np.vstack([joints[frames], robot.standing[7:]]), robot.feet)
    attitude = root_matrices(attitude.reshape(-1, 4), "wxyz").reshape(-1, len(robot.feet), 3, 3)
    normal_b = np.einsum("tfij,fj->tfi", attitude[:count], attitude[-1, :, 2])  # Of each sole: up, when standing.
    scores = {}
    for order in TO_WXYZ:
        root = root_matrices(quat[frames], order)
        feet_w = pos[frames, None] + feet_b[:-1] @ root.transpose(0, 2, 1)
        lower = feet_w[:count, :, 2].argmin(1)
        tilt = np.arccos((root[:count, 2] * normal_b[np.arange(count), lower]).sum(1).clip(-1, 1))
        slide = 30 * np.linalg.norm(feet_w[count:, :, :2] - feet_w[:count, :, :2], axis=-1).min(1)  # m/s at 30 fps
        scores[order] = tilt.mean() + np.median(slide) + 0.02  # The constant keeps noise from deciding.
    return min(scores, key=scores.__getitem__), max(scores.values()) / min(scores.values())


def decide_order(source: Source, pos: np.ndarray, quat: np.ndarray, joints: np.ndarray) -> QuatOrder | None:
    """Return the order that the feet show, or None if they do not."""
    order, ratio = order_from_feet(source, pos, quat, joints)
    if ratio < _CLEAR:
        return None
    source.notes.append(f"quaternions are {order}, judging by the feet (--layout overrides)")
    return order


def root_quat(source: Source, pos: np.ndarray, quat: np.ndarray, joints: np.ndarray, usual: QuatOrder) -> np.ndarray:
    """Return `quat`, which its layout stores in the order `usual`, as wxyz."""
    order = source.options.quat_order or usual
    shown, ratio = order_from_feet(source, pos, quat, joints)
    if shown != order and ratio > _OVERWHELMING:
        if not (source.options.quat_order or source.options.layout):
            raise UsageError(
                f"Its layout has {usual} quaternions, but its feet stand properly only as {shown}. "
                f"Give --quat-order {shown} or --quat-order {usual}."
            )
        source.notes.append(f"read as {order} as you asked, but the feet suggest {shown}")
    return quat[:, TO_WXYZ[order]]
