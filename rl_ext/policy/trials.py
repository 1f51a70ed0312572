"""Scores of a tracker and of a velocity policy, from seeded trials."""

from collections.abc import Iterator
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.motion.clip import Clip
from rl_ext.motion.reference import Reference
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout, on_the_floor
from rl_ext.sim.kinematics import forward_kinematics, heading, heading_motion
from rl_ext.sim.robot import CONTROL_DT, Robot
from rl_ext.terms import VelocityCommand

_MAX_HEIGHT_ERROR = 0.25  # m
_MAX_TILT_ERROR = 0.8  # A difference of cosines.
_MAX_DRIFT = 0.5  # m
# A policy with the default range of commands is tried a little inside it.
_COMMAND_LOW = (-0.3, -0.3, -0.8)
_COMMAND_HIGH = (1.0, 0.3, 0.8)
_COMMANDS = 4
_COMMAND_STEPS = 250
_SETTLING_STEPS = 100


class PoseErrors(NamedTuple):
    """How far N poses are from the wanted ones, each [N]."""

    relative: np.ndarray  # Mean over tracked bodies, m, with the clip moved to the anchor's place and heading.
    world: np.ndarray  # The same without that move.
    height: np.ndarray  # Of the worst of the anchor, feet and hands, m.
    tilt: np.ndarray  # Of the anchor, as a difference of cosines.


def pose_errors(robot: Robot, poses: np.ndarray, wanted_poses: np.ndarray) -> PoseErrors:
    actual, wanted = (forward_kinematics(robot, each, robot.tracked_bodies) for each in (poses, wanted_poses))
    own, theirs = (Rotation.from_quat(each.quat[:, 0], scalar_first=True) for each in (actual, wanted))
    centred, wanted_centred = (each.pos - each.pos[:, :1] * [1, 1, 0] for each in (actual, wanted))
    moved = wanted_centred @ heading(own * theirs.inv()).as_matrix().transpose(0, 2, 1)
    return PoseErrors(
        relative=np.linalg.norm(centred - moved, axis=2).mean(1),
        world=np.linalg.norm(actual.pos - wanted.pos, axis=2).mean(1),
        height=np.abs(actual.pos - wanted.pos)[:, : len(robot.end_bodies), 2].max(1),
        tilt=np.abs(own.as_matrix()[:, 2, 2] - theirs.as_matrix()[:, 2, 2]),
    )


def track(controller: Controller, clip: Clip, trials: int, seed: int) -> tuple[dict[str, float], np.ndarray]:
    """Play a whole clip. Return scores, and the relative error in mm at each step, NaN once every trial has failed."""
    robot = controller.robot
    reference = Reference.of(clip)
    rollout = _disturbed_start(controller, reference.qpos[0], reference.qvel[0], trials, seed)
    path = []
    divergences = []
    for frame, pose in enumerate(reference.qpos[1:]):
        rollout.step(reference=reference.window(frame))
        path.append(np.where(rollout.diverged[:, None], robot.standing, rollout.poses).astype(np.float32))
        divergences.append(rollout.diverged.copy())
        if (rollout.diverged | (np.abs(path[-1][:, 2] - pose[2]) > 2 * _MAX_HEIGHT_ERROR)).all():
            break
    steps = len(path)
    errors = pose_errors(robot, np.concatenate(path), reference.qpos[1 : steps + 1].repeat(trials, 0))
    relative, world, height, tilt = (error.reshape(steps, trials) for error in errors)
    diverged = np.array(divergences)
    failed = diverged | (height > _MAX_HEIGHT_ERROR) | (tilt > _MAX_TILT_ERROR)
    counted = failed.cumsum(0) - failed == 0  # Up to and including the failing step.
    finished = ~failed.any(0) & (steps == len(reference.qpos) - 1)
    scores = {
        "success": (finished & (world.max(0) <= _MAX_DRIFT)).mean(),
        "success_ignoring_drift": finished.mean(),
        "completed": counted.sum() / trials / (len(reference.qpos) - 1),
        "relative_mm": 1000 * relative[counted].mean(),
        "world_mm": 1000 * world[counted].mean(),
    }
    curve = 1000 * np.ma.array(relative, mask=~counted).mean(1).filled(np.nan)
    diverged_trials = int((diverged & counted).any(0).sum())
    return {name: float(score) for name, score in scores.items()} | {"diverged": diverged_trials}, curve


def steer(controller: Controller, name: str, command: VelocityCommand, trials: int, seed: int) -> dict[str, Any]:
    """From standing, follow four random commands for 5 s each. Speeds are means over each one's last 3 s."""
    default = VelocityCommand()
    is_default = (command.low, command.high) == (default.low, default.high)
    low, high = (_COMMAND_LOW, _COMMAND_HIGH) if is_default else (command.low, command.high)
    robot = controller.robot
    rollout = _disturbed_start(controller, robot.standing, np.zeros(len(robot.standing) - 1), trials, seed)
    standing = np.ones(trials, bool)
    diverged = np.zeros(trials, bool)
    speed_errors: list[float] = []
    yaw_rate_errors: list[float] = []
    speeds: list[float] = []
    accelerations: list[float] = []
    for wanted in np.random.default_rng(seed).uniform(low, high, (_COMMANDS, trials, 3)):
        velocities, joint_speeds, upright, lost = map(np.array, zip(*_hold(rollout, name, wanted), strict=True))
        fell_before = (~upright).cumsum(0) - ~upright > 0
        diverged |= standing & (lost & ~fell_before).any(0)
        standing &= upright.all(0)
        if not standing.any():
            break
        mean_velocity = velocities[_SETTLING_STEPS:, standing].mean(0)
        error = mean_velocity - wanted[standing]
        acceleration = np.diff(joint_speeds[_SETTLING_STEPS:, standing], axis=0) / CONTROL_DT
        speed_errors.extend(np.linalg.norm(error[:, :2], axis=1))
        yaw_rate_errors.extend(np.abs(error[:, 2]))
        speeds.extend(np.linalg.norm(mean_velocity[:, :2], axis=1))
        accelerations.extend(np.sqrt(np.square(acceleration).mean((0, 2))))
    return {
        "success": float(standing.mean()),
        "speed_error": fmean(speed_errors) if speeds else None,
        "yaw_rate_error": fmean(yaw_rate_errors) if speeds else None,
        "median_speed": float(median(speeds)) if speeds else None,
        "joint_acceleration": fmean(accelerations) if speeds else None,
        "diverged": int(diverged.sum()),
        "command_low": list(low),
        "command_high": list(high),
    }


def _hold(rollout: Rollout, name: str, command: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield each step's (vx, vy, yaw rate), joint speeds, whether the robot is upright, and whether it diverged."""
    scene = rollout.controller.interface.scene
    least_height = 0.6 * scene.robot.cfg.standing_height
    for _ in range(_COMMAND_STEPS):
        rollout.step(**{name: command})
        poses = np.where(rollout.diverged[:, None], scene.robot.standing, rollout.poses)
        qvel = rollout.sim.qvel.double().numpy()
        high_enough = scene.over_ground(rollout.sim.qpos[:, :3]).numpy() >= least_height
        uprightness = 1 - 2 * np.square(poses[:, 4:6]).sum(1)
        upright = high_enough & (uprightness >= 0.5) & ~rollout.diverged
        yield heading_motion(poses, qvel), qvel[:, scene.robot.joint_dofs], upright, rollout.diverged.copy()


def _disturbed_start(controller: Controller, pose: np.ndarray, velocity: np.ndarray, trials: int, seed: int) -> Rollout:
    rng = np.random.default_rng(seed)
    poses = np.tile(pose, (trials, 1))
    velocities = np.tile(velocity, (trials, 1))
    poses[:, 7:] += rng.uniform(-0.03, 0.03, poses[:, 7:].shape)
    velocities[:, :6] += rng.uniform(-0.1, 0.1, (trials, 6))
    rollout = Rollout(controller, trials, seed, friction=rng.uniform(0.5, 1, trials))
    if controller.world.terrain:  # The task spreads them over it.
        rollout.start()
    else:
        rollout.start(on_the_floor(controller.robot, poses), velocities)
    return rollout
