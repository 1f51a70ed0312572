"""Chains of hinges, and their inverse kinematics for many frames at once."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.sim.robot import Robot


def posed(robot: Robot, qpos: np.ndarray) -> mujoco.MjData:
    """Return MuJoCo's positions for one pose."""
    data = mujoco.MjData(robot.model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(robot.model, data)
    mujoco.mj_comPos(robot.model, data)
    return data


def hinges_to(robot: Robot, body: int) -> list[int]:
    """Return the hinges between the root and `body`, root first, as indices into `robot.joint_names`."""
    if body <= 1:
        return []
    own = np.flatnonzero(robot.model.jnt_bodyid[1:] == body).tolist()
    return hinges_to(robot, robot.model.body_parentid[body]) + own


def depths(robot: Robot) -> np.ndarray:
    """Return how many hinges lie between the root and each hinge, [J]."""
    parents, counts = robot.model.dof_parentid[6:].tolist(), [-1]  # The free joint has degrees of freedom 0 to 5.
    for parent in parents:
        counts.append(counts[parent - 5] + 1)
    return np.array(counts[1:])


class Limb:
    """The chain from the root to one body, as a product of exponentials about the standing pose."""

    def __init__(self, robot: Robot, body: int) -> None:
        data = posed(robot, robot.standing)
        self.joints = np.array(hinges_to(robot, body))
        self.rest = robot.standing[7 + self.joints]
        self.axes = data.xaxis[1 + self.joints]  # [n, 3]; this and the next two are in the root's frame.
        self.anchors = data.xanchor[1 + self.joints] - robot.standing[:3]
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
