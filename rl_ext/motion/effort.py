"""The joint torques that a clip asks for, by inverse dynamics."""

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from rl_ext.motion.clip import Clip
from rl_ext.sim.robot import Robot

_SMOOTHING = 0.04  # s. Differencing twice makes much of a retargeter's jitter, which a policy need not follow.
_TOUCH = 0.025  # m above the lowest body. A standing robot's shin is not much higher.
_FOOT_TOUCH = 0.06  # m, generous: a further support only lowers the torques.


def needed_torques(clip: Clip, robot: Robot, heights: np.ndarray, stride: int = 1) -> np.ndarray:
    """Return the torques that move the robot along `clip`, in N m, at every `stride`th frame.

    `heights` is the clip's `body_heights`. The bodies near the floor share the load in the way that spares the motors
    most, and never slip or tip. So a real robot needs about this much or more.
    """
    model = robot.model
    data = mujoco.MjData(model)
    velocities, accelerations = map(robot.qvel_of, _rates(clip))
    reach = np.where(np.isin(np.arange(1, model.nbody), robot.feet), _FOOT_TOUCH, _TOUCH)
    touching = (heights < heights.min(1, keepdims=True) + reach) & (heights < 2 * _FOOT_TOUCH)
    force = np.empty(model.nv)
    qpos = robot.qpos_of(clip.qpos)
    torques = []
    for frame in range(0, len(qpos), stride):
        data.qpos[:] = qpos[frame]
        data.qvel[:] = velocities[frame]
        data.qacc[:] = accelerations[frame]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        mujoco.mj_rne(model, data, 1, force)
        force += model.dof_armature * data.qacc
        torques.append(_supported(robot, data, force, 1 + np.flatnonzero(touching[frame])))
    return np.array(torques)


def _rates(clip: Clip) -> tuple[np.ndarray, np.ndarray]:
    """Return smoothed velocities and accelerations, [T, 6 + J] as in MuJoCo."""
    turn = Rotation.from_quat(clip.qpos[:, 3:7], scalar_first=True)
    moves = np.diff(clip.qpos.astype(np.float64), axis=0)
    steps = np.hstack([moves[:, :3], (turn[:-1].inv() * turn[1:]).as_rotvec(), moves[:, 7:]]) * clip.fps
    steps = gaussian_filter1d(np.vstack([steps[:1], steps, steps[-1:]]), _SMOOTHING * clip.fps, axis=0, mode="nearest")
    return (steps[:-1] + steps[1:]) / 2, np.diff(steps, axis=0) * clip.fps


def _supported(robot: Robot, data: mujoco.MjData, force: np.ndarray, supports: np.ndarray) -> np.ndarray:
    """Return the joints' part of `force` [nv], once wrenches on the bodies `supports` have balanced the root's."""
    torque = force[robot.joint_dofs]
    if not len(supports):
        return torque
    jacobians = np.empty((len(supports), 6, robot.model.nv))
    for body, jacobian in zip(supports, jacobians, strict=True):
        mujoco.mj_jacBody(robot.model, data, jacobian[:3], jacobian[3:], body)
    transposed = jacobians.reshape(-1, robot.model.nv).T
    on_root = transposed[:6]
    on_joints = transposed[robot.joint_dofs] / robot.torque_limit[:, None]
    # Least squares of torque over limit, subject to the root's balance: its optimality conditions.
    count = on_root.shape[1]
    system = np.zeros((count + 6, count + 6))
    system[:count, :count] = on_joints.T @ on_joints + 1e-9 * np.eye(count)
    system[:count, count:] = on_root.T
    system[count:, :count] = on_root
    goal = np.concatenate([on_joints.T @ (torque / robot.torque_limit), force[:6]])
    wrenches = np.linalg.solve(system, goal)[:count]
    return torque - transposed[robot.joint_dofs] @ wrenches
