"""Poses of a robot that has fallen, or is getting up."""

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.envs.stride import feet_when_standing
from rl_ext.motion.ground import body_heights
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot

_POSES = 2048
_LYING_SPREAD = 1.0  # rad, of the joints about the standing pose, at most.
_HALFWAY_SPREAD = 0.5
_DEEPEST_BEND = 2.2  # rad from the standing pose, of the joint that a squat bends most.


def fallen_poses(robot: Robot, halfway_share: float) -> np.ndarray:
    """Return poses [P, 7 + J] that just touch the floor. They are the same at every call."""
    rng = np.random.default_rng(0)
    halfway = round(halfway_share * _POSES)
    poses = np.concatenate([_lying(robot, _POSES - halfway, rng), _halfway(robot, halfway, rng)])
    poses[:, 2] -= body_heights(robot, poses).min(1)
    return poses


def _lying(robot: Robot, count: int, rng: np.random.Generator) -> np.ndarray:
    poses = _scattered(robot, np.tile(robot.standing, (count, 1)), _LYING_SPREAD, rng)
    heading, roll = rng.uniform(-np.pi, np.pi, (2, count))
    turns = Rotation.from_euler("ZYZ", np.c_[heading, np.full(count, np.pi / 2), roll])
    poses[:, 3:7] = turns.as_quat(scalar_first=True)
    return poses


def _halfway(robot: Robot, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return squats of any depth, tipped any way from standing on level feet. Small tilts are the commonest."""
    squat = feet_when_standing(robot)[1][:, 2].sum(0)
    poses = np.tile(robot.standing, (count, 1))
    poses[:, 7:] += rng.uniform(0, _DEEPEST_BEND, (count, 1)) * squat / np.abs(squat).max()
    poses = _scattered(robot, poses, _HALFWAY_SPREAD, rng)
    feet = forward_kinematics(robot, np.vstack([robot.standing, poses]), robot.feet[:1]).quat[:, 0]
    turns = Rotation.from_quat(feet, scalar_first=True)
    direction = rng.uniform(-np.pi, np.pi, count)
    tilts = np.pi / 2 * rng.random((count, 1)) ** 2 * np.c_[np.cos(direction), np.sin(direction), np.zeros(count)]
    poses[:, 3:7] = (Rotation.from_rotvec(tilts) * turns[0] * turns[1:].inv()).as_quat(scalar_first=True)
    return poses


def _scattered(robot: Robot, poses: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
    """Return `poses` with noise on their joints: little in some, and up to `spread` in others."""
    noise = spread * rng.random((len(poses), 1)) * rng.uniform(-1, 1, poses[:, 7:].shape)
    return np.c_[poses[:, :7], (poses[:, 7:] + noise).clip(*robot.joint_limits.T)]
