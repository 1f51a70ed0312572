"""What every task knows about the robot's own body."""

import numpy as np
import torch
from torch import Tensor, nn

from rl_ext.envs.task import Worlds, constant, uniform
from rl_ext.sim.robot import Robot


def _axes_from_products() -> np.ndarray:
    """Return [16, 9]: maps the products q_i q_j of a unit quaternion to its rotation's x, y and z axes."""
    table, eye = np.zeros((4, 4, 3, 3)), np.eye(3)
    table[0, 0] = eye
    for i in range(3):
        table[0, i + 1] = 2 * np.cross(eye[i], eye)
        table[i + 1, i + 1] -= eye
        for j in range(3):
            table[i + 1, j + 1, i, j] += 2
    return table.reshape(16, 9)


class Body(nn.Module):
    """Proprioception and the action's scale. Without `odometry` it reads no root position or linear velocity."""

    def __init__(self, robot: Robot, odometry: bool) -> None:
        super().__init__()
        self.odometry, self.num_joints = odometry, len(robot.joint_names)
        self.standing = constant(robot.standing)
        self.action_scale = constant(robot.action_scale)
        self.joint_limits = constant(robot.joint_limits.T)
        self._axes = constant(_axes_from_products())
        self._firsts, self._seconds = constant(np.eye(4).repeat(4, 1)), constant(np.tile(np.eye(4), 4))
        self._pose_spread = constant([0.05, 0.05, 0, 0, 0.02, 0.02, 0.04] + [0.05] * self.num_joints)
        self._speed_spread = constant([0.2, 0.2, 0.1, 0.3, 0.3, 0.3] + [0.0] * self.num_joints)

    def axes(self, quat: Tensor) -> Tensor:
        """Return the rotations [..., 4] as their three axes in the world, [..., axis, xyz]."""
        quat = quat.contiguous()
        products = (quat @ self._firsts) * (quat @ self._seconds)  # Twice as fast as broadcasting over axes of 4.
        return (products @ self._axes).unflatten(-1, (3, 3))

    def _root_motion(self, qpos: Tensor, qvel: Tensor, axes: Tensor) -> Tensor:
        """Return the root's height and its velocity in its own frame, [N, 4]."""
        return torch.cat([qpos[:, 2:3], (axes * qvel[:, None, :3]).sum(-1)], 1)

    def state(self, qpos: Tensor, qvel: Tensor, last_effort: Tensor, axes: Tensor) -> Tensor:
        """Return the "state" group. `last_effort` is the last joint target less the angle at that time."""
        parts = [axes[:, :, 2], qpos[:, 7:], qvel[:, 3:], last_effort]
        return torch.cat([*parts, self._root_motion(qpos, qvel, axes)] if self.odometry else parts, 1)

    def unsensed(self, worlds: Worlds) -> list[Tensor]:
        """Return what `state` leaves out for want of odometry, for the critic."""
        qpos = worlds["qpos"]
        return [] if self.odometry else [self._root_motion(qpos, worlds["qvel"], self.axes(qpos[:, 3:7]))]

    def disturbed(self, qpos: Tensor, qvel: Tensor, scale: float) -> Worlds:
        """Return "qpos" and "qvel" near the given ones, within the joint limits."""
        qpos = qpos + scale * uniform(self._pose_spread, len(qpos))
        qpos[:, 3:7] = nn.functional.normalize(qpos[:, 3:7])
        qpos[:, 7:].clamp_(*self.joint_limits)
        return {"qpos": qpos, "qvel": qvel + scale * uniform(self._speed_spread, len(qvel))}


def to_heading_frame(vectors: Tensor, quat: Tensor) -> Tensor:
    """Turn `vectors` [N, B, 3] about the vertical, by minus the heading of `quat` [N, 4]."""
    heading = 2 * torch.atan2(quat[:, 3:], quat[:, :1])
    cos, sin, (x, y, z) = heading.cos(), heading.sin(), vectors.unbind(-1)
    return torch.stack([cos * x + sin * y, cos * y - sin * x, z], -1)
