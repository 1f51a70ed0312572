"""Whole-body poses of a biped that follows a velocity command."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.spatial.transform import Rotation

from rl_ext.motion import footsteps
from rl_ext.motion.footsteps import FPS, rotate
from rl_ext.motion.limbs import Limb, hinges_to, posed
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot

_REACH = 1.025  # The longest leg, relative to standing: the knee stays well bent.
_STRAIGHTEST = 0.975  # And relative to a straight leg, for a robot that stands tall.
_ARM_SWING = 0.9  # Shoulder radians per metre that the feet are apart.


class Posture(NamedTuple):
    """How the body is carried at each frame, as a change from standing. It must start at zero."""

    crouch: np.ndarray  # [T], m
    lean: np.ndarray  # [T], rad, of the root, forwards
    joints: np.ndarray  # [T, J], rad. Those of the legs must be zero.


def walk(robot: Robot, command: np.ndarray, posture: Posture | None = None) -> np.ndarray | None:
    """Return poses [T, 7 + J] at `FPS` that start from standing and follow `command` [T, 3]: vx, vy, yaw rate.

    None means that the robot does not have two legs of six joints that can take these steps.
    """
    legs = legs_of(robot)
    if [len(leg.joints) for leg in legs] != [6, 6]:
        return None
    wanted = len(command)
    frames = wanted + FPS  # The pendulum leans into steps yet to come, so walk on, and cut the end off.
    command = np.pad(command, ((0, 3 * FPS), (0, 0)), mode="edge")
    posture = posture or Posture(np.zeros(1), np.zeros(1), np.zeros((1, len(robot.joint_names))))
    posture = Posture(*(part.take(np.arange(frames), axis=0, mode="clip") for part in posture))
    stance = np.array([[*leg.tip[:2], 0] for leg in legs])
    rest = posed(robot, robot.standing).subtree_com[1]
    steps = footsteps.plan_steps(command, stance)
    pressure = footsteps.pressure_path(steps, stance, rest[:2] - stance[:, :2].mean(0), frames)
    feet = footsteps.foot_paths(steps, stance, len(command))[:frames]
    onset = footsteps.smoothstep(np.arange(frames) / (0.5 * FPS))  # Makes frame 0 the standing pose exactly.

    def balanced(height: np.ndarray) -> np.ndarray:
        return rest[:2] + onset[:, None] * (footsteps.pendulum_path(pressure, height) - rest[:2])

    yaw = footsteps.integrate(command)[:frames, 2]
    lean = 0.08 * gaussian_filter1d(command[:frames, 0], 0.2 * FPS) * onset + posture.lean
    root = Rotation.from_euler("ZY", np.column_stack([yaw, lean]))
    qpos = np.tile(robot.standing, (frames, 1))
    qpos[:, :2] = balanced(np.full(frames, rest[2])) - rotate(rest[:2], yaw)
    qpos[:, 3:7] = root.as_quat(scalar_first=True)
    qpos[:, 7:] += posture.joints
    _swing_arms(robot, qpos, rotate(feet[:, 0, :2] - feet[:, 1, :2], -yaw)[:, 0])
    qpos[:, 2] -= np.hypot(onset * _crouch(legs, qpos, root, feet), posture.crouch)
    for _ in range(3):  # The limbs carry mass too, so move the pelvis until the whole body is on the pendulum's path.
        place_feet(legs, qpos, root, feet)
        com = centre_of_mass(robot, qpos)
        qpos[:, :2] += 1.15 * (balanced(com[:, 2]) - com[:, :2])  # The feet stay behind, hence over 1.
    error = place_feet(legs, qpos, root, feet)
    qpos[:, 2] -= onset * forward_kinematics(robot, robot.standing[None], ()).sole_height.min()  # Settle on the floor.
    angles = np.clip(qpos[:, 7:], *robot.joint_limits.T)  # In the hardest turns a foot tips onto its edge a little.
    feasible = error < 1e-3 and np.abs(angles - qpos[:, 7:]).max() < 0.1
    return np.hstack([qpos[:, :7], angles])[:wanted] if feasible else None


def legs_of(robot: Robot) -> list[Limb]:
    """Return the left leg and the right."""
    waist = set.intersection(*(set(hinges_to(robot, foot)) for foot in robot.feet))
    return sorted((Limb(robot, foot, waist) for foot in robot.feet), key=lambda leg: -leg.tip[1])


def _swing_arms(robot: Robot, qpos: np.ndarray, left_foot_lead: np.ndarray) -> None:
    """Swing each arm against the leg of its side, at its first pitch joint."""
    trunk = hinges_to(robot, robot.anchor)
    swing = _ARM_SWING * gaussian_filter1d(left_foot_lead, 0.04 * FPS)
    for hand in robot.body_ids(robot.cfg.hands):
        arm = Limb(robot, hand)
        for joint, axis in zip(arm.joints, arm.axes, strict=True):
            if joint not in trunk and abs(axis[1]) > 0.7:
                qpos[:, 7 + joint] += np.sign(axis[1] * arm.tip[1]) * swing
                break


def _crouch(legs: list[Limb], qpos: np.ndarray, root: Rotation, feet: np.ndarray) -> np.ndarray:
    """Return how far to lower the pelvis [T] so that neither leg overstretches. The pendulum needs it slow."""
    needed = np.zeros(len(qpos))
    for leg, foot in zip(legs, feet.transpose(1, 0, 2), strict=True):
        # The hip's pitch axis runs sideways, so the leg hangs from the point of it that is above the foot.
        hip_b = np.array([leg.anchors[0, 0], leg.tip[1], leg.anchors[0, 2]])
        knee_b = np.array([leg.anchors[3, 0], leg.tip[1], leg.anchors[3, 2]])
        straight = np.linalg.norm(hip_b - knee_b) + np.linalg.norm(knee_b - leg.tip)
        reach = np.minimum(_REACH * np.linalg.norm(hip_b - leg.tip), _STRAIGHTEST * straight)
        spread = np.linalg.norm(qpos[:, :2] + root.apply(hip_b)[:, :2] - foot[:, :2], axis=1)
        allowed = np.sqrt(np.maximum(reach**2 - spread**2, 0))
        needed = np.maximum(needed, hip_b[2] - leg.tip[2] - foot[:, 3] - allowed)
    return gaussian_filter1d(maximum_filter1d(needed, FPS), 0.15 * FPS)


def place_feet(legs: list[Limb], qpos: np.ndarray, root: Rotation, feet: np.ndarray) -> float:
    """Set the leg angles in `qpos`, and return the largest error left."""
    errors, to_root = [], root.inv()
    for leg, foot in zip(legs, feet.transpose(1, 0, 2), strict=True):
        # Frame 0 is the standing pose, which gives the ankle's height on the floor.
        pos_w = np.column_stack([foot[:, :2], qpos[0, 2] + leg.tip[2] + foot[:, 3]])
        turn_b = to_root.as_matrix() @ Rotation.from_euler("ZY", foot[:, [2, 4]]).as_matrix()
        qpos[:, 7 + leg.joints], error = leg.solve(to_root.apply(pos_w - qpos[:, :3]), turn_b, qpos[:, 7 + leg.joints])
        errors.append(error)
    return max(errors)


def centre_of_mass(robot: Robot, qpos: np.ndarray) -> np.ndarray:
    poses = forward_kinematics(robot, qpos)
    attitudes = Rotation.from_quat(poses.quat.reshape(-1, 4), scalar_first=True)
    offsets = attitudes.apply(np.tile(robot.model.body_ipos[1:], (len(qpos), 1))).reshape(poses.pos.shape)
    return np.average(poses.pos + offsets, axis=1, weights=robot.model.body_mass[1:])
