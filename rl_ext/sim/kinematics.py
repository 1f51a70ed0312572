"""Forward kinematics of many poses."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.sim.robot import Robot
from rl_ext.sim.shapes import Outline

_CHUNK = 4096  # Poses at a time, which bounds the float64 scratch space.


class Poses(NamedTuple):
    """World poses of B bodies in T frames, float32."""

    pos: np.ndarray  # [T, B, 3]
    quat: np.ndarray  # [T, B, 4], wxyz
    sole_height: np.ndarray  # [T, feet], the lowest point of each foot


def forward_kinematics(robot: Robot, qpos: np.ndarray, bodies: Sequence[int] | None = None) -> Poses:
    """Place the robot at each of `qpos` [T, nq], or of poses [T, 7 + J]. `bodies` defaults to all but the world."""
    qpos = qpos if qpos.shape[1] == robot.nq else robot.qpos_of(qpos)
    model, data = robot.model, mujoco.MjData(robot.model)
    ids = list(range(1, model.nbody) if bodies is None else bodies)
    poses = Poses(*(np.empty((len(qpos), *s), np.float32) for s in ((len(ids), 3), (len(ids), 4), (len(robot.feet),))))
    pos, quat = np.empty((_CHUNK, model.nbody, 3)), np.empty((_CHUNK, model.nbody, 4))
    state, xpos, xquat = data.qpos, data.xpos, data.xquat
    for start in range(0, len(qpos), _CHUNK):
        chunk = qpos[start : start + _CHUNK]
        for i, frame in enumerate(chunk):
            state[:] = frame
            mujoco.mj_kinematics(model, data)
            pos[i], quat[i] = xpos, xquat
        count, rows = len(chunk), slice(start, start + len(chunk))
        poses.pos[rows], poses.quat[rows] = pos[:count, ids], quat[:count, ids]
        for foot, outlines in enumerate(robot.sole_outlines):
            poses.sole_height[rows, foot] = np.min([_lowest(shape, pos[:count], quat[:count]) for shape in outlines], 0)
    return poses


def heading(rotation: Rotation) -> Rotation:
    """Return the part of a rotation that is about the vertical. Upside down, it is none."""
    return Rotation.from_quat(rotation.as_quat() * [0, 0, 1, 1] + [0, 0, 0, 1e-9])


def heading_motion(qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    """Return vx, vy in the root's heading frame and the yaw rate, [N, 3]."""
    root = Rotation.from_quat(qpos[:, 3:7], scalar_first=True)
    return np.c_[heading(root).inv().apply(qvel[:, :3])[:, :2], root.apply(qvel[:, 3:6])[:, 2]]


def _lowest(outline: Outline, pos: np.ndarray, quat: np.ndarray) -> np.ndarray:
    """Return the height of a shape's lowest point, [T], for the poses of all bodies, [T, nbody, ...]."""
    w, x, y, z = quat[:, outline.body].T
    up_b = np.stack([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)], -1)
    return pos[:, outline.body, 2] + ((up_b @ outline.centres.T).min(1) - outline.radius)
