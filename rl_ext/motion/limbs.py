"""Chains of hinges, and their inverse kinematics for many frames at once."""

from collections.abc import Collection

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.sim.robot import Robot


def posed(robot: Robot, pose: np.ndarray) -> mujoco.MjData:
    """Return MuJoCo's positions for one pose [7 + J]."""
    data = mujoco.MjData(robot.model)
    data.qpos[:] = robot.qpos_of(pose)
    mujoco.mj_kinematics(robot.model, data)
    mujoco.mj_comPos(robot.model, data)
    return data


def joint_ids(robot: Robot) -> np.ndarray:
    """Return MuJoCo's index of each of `robot.joint_names`, [J]."""
    return robot.model.dof_jntid[robot.joint_dofs]


def hinges_to(robot: Robot, body: int) -> list[int]:
    """Return the hinges between the root and `body`, root first, as indices into `robot.joint_names`."""
    if body <= 1:
        return []
    own = np.flatnonzero(robot.model.dof_bodyid[robot.joint_dofs] == body).tolist()
    return hinges_to(robot, robot.model.body_parentid[body]) + own


def depths(robot: Robot) -> np.ndarray:
    """Return how many hinges lie between the root and each hinge, [J]."""
    bodies = robot.model.dof_bodyid[robot.joint_dofs]
    return np.array([hinges_to(robot, body).index(joint) for joint, body in enumerate(bodies)])


class Limb:
    """The chain from the root to one body, as a product of exponentials about the standing pose.

    The `held` joints, such as a waist that lies between the root and both legs, stay as they stand.
    """

    def __init__(self, robot: Robot, body: int, held: Collection[int] = ()) -> None:
        data = posed(robot, robot.standing)
        self.joints = np.array([joint for joint in hinges_to(robot, body) if joint not in held], int)
        ids = joint_ids(robot)[self.joints]
        self.rest = robot.standing[7 + self.joints]
        self.axes = data.xaxis[ids]  # [n, 3]; this and the next two are in the root's frame.
        self.anchors = data.xanchor[ids] - robot.standing[:3]
        self.tip = data.xpos[body] - robot.standing[:3]

    def solve(self, pos: np.ndarray, turn: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, float]:
        """Refine `angles` [T, n] by Newton's method; return them and the largest error left.

        The tip is to be at `pos` [T, 3], and turned from its standing attitude by `turn` [T, 3, 3].
        """
        for _ in range(12):
            tip, rotation, jacobian = self._forward(angles)
            twist = np.cross(rotation, turn, axis=1).sum(2) / 2  # Sine of the angle left, times its axis.
            error = np.concatenate([pos - tip, twist], axis=1)
            if np.abs(error).max() < 1e-5:
                break
            transposed = jacobian.transpose(0, 2, 1)
            step = transposed @ np.linalg.solve(jacobian @ transposed + 1e-7 * np.eye(6), error[..., None])
            # A long step could bend the knee backwards.
            angles = angles + step[..., 0] / np.maximum(np.abs(step).max(1) / 0.4, 1)
        return angles, float(np.abs(error).max())

    def _forward(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rotation, shift = np.tile(np.eye(3), (len(angles), 1, 1)), np.zeros((len(angles), 3))
        axes, anchors = [], []
        for axis, anchor, angle in zip(self.axes, self.anchors, (angles - self.rest).T, strict=True):
            axes.append(rotation @ axis)
            anchors.append(shift + rotation @ anchor)
            rotation = rotation @ Rotation.from_rotvec(angle[:, None] * axis).as_matrix()
            shift = anchors[-1] - rotation @ anchor
        tip = shift + rotation @ self.tip
        axis_b, arm_b = np.stack(axes, -1), tip[..., None] - np.stack(anchors, -1)  # [T, 3, n]
        return tip, rotation, np.concatenate([np.cross(axis_b, arm_b, axis=1), axis_b], axis=1)
