"""How far a posed robot is from the floor, and where its mass is."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.sim.kinematics import Poses, forward_kinematics
from rl_ext.sim.robot import Robot

_ROUNDED = (int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE))
_CHUNK = 8192


def body_heights(robot: Robot, qpos: np.ndarray) -> np.ndarray:
    """Return the lowest point of each body but the world, [T, B]. It is infinite where nothing meets the floor."""
    chunks = (qpos[start : start + _CHUNK] for start in range(0, len(qpos), _CHUNK))
    return np.concatenate([lowest_points(robot, forward_kinematics(robot, chunk)) for chunk in chunks])


def lowest_points(robot: Robot, poses: Poses) -> np.ndarray:
    """Return `body_heights` from the poses of all bodies. Shapes but spheres and capsules count as their box."""
    model = robot.model
    w, x, y, z = poses.quat.transpose(2, 0, 1)
    up_b = np.stack([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)], -1)  # [T, B, 3]
    heights = np.full(w.shape, np.inf, np.float32)
    solid = ((model.geom_contype | model.geom_conaffinity) & 1 > 0) & (model.geom_bodyid > 0)
    for geom in np.flatnonzero(solid):
        body = model.geom_bodyid[geom] - 1
        up_g = up_b[:, body] @ Rotation.from_quat(model.geom_quat[geom], scalar_first=True).as_matrix()
        radius = model.geom_size[geom, 0] if model.geom_type[geom] in _ROUNDED else 0.0
        centre, half = model.geom_aabb[geom].reshape(2, 3)
        depth = up_b[:, body] @ model.geom_pos[geom] + up_g @ centre - np.abs(up_g) @ (half - radius) - radius
        heights[:, body] = np.minimum(heights[:, body], poses.pos[:, body, 2] + depth)
    heights[:, np.subtract(robot.feet, 1)] = poses.sole_height
    return heights


def body_centres(robot: Robot, poses: Poses) -> np.ndarray:
    """Return each body's centre of mass, [T, B, 3], from the poses of all bodies."""
    turn = Rotation.from_quat(poses.quat.reshape(-1, 4), scalar_first=True)
    offsets_b = np.tile(robot.model.body_ipos[1:], (len(poses.pos), 1))
    return poses.pos + turn.apply(offsets_b).reshape(poses.pos.shape)
