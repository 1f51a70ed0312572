"""Scores of a robot controller, from seeded trials."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from rl_ext.motion.clip import Clip
from rl_ext.motion.library import Library
from rl_ext.policy.controller import Controller, Rollout
from rl_ext.sim.kinematics import forward_kinematics, heading, heading_motion
from rl_ext.sim.protocol import Variation
from rl_ext.sim.robot import CONTROL_DT, Robot
from rl_ext.tasks.tracking import REFERENCE_OFFSETS

_MAX_HEIGHT_ERROR, _MAX_TILT_ERROR, _MAX_DRIFT = 0.25, 0.8, 0.5  # m, difference of cosines, m
_COMMAND_LOW, _COMMAND_HIGH = (-0.3, -0.3, -0.8), (1.0, 0.3, 0.8)
_COMMANDS, _COMMAND_STEPS, _SETTLING_STEPS = 4, 250, 100


@dataclass(frozen=True)
class Reference:
    """One clip at the control rate."""

    qpos: np.ndarray  # [T, nq]
    qvel: np.ndarray  # [T, nv]

    @classmethod
    def of(cls, clip: Clip) -> "Reference":
        library = Library.from_clips([clip], 0)
        return cls(library.qpos, library.qvel)

    def window(self, frame: int) -> np.ndarray:
        """Return a tracker's goal when the robot should be at `frame`."""
        return self.qpos[np.minimum(np.add(frame, REFERENCE_OFFSETS), len(self.qpos) - 1)]


def on_the_floor(robot: Robot, qpos: np.ndarray) -> np.ndarray:
    """Return poses [N, nq] within the joint limits, and lifted where a sole would be under the floor."""
    qpos = qpos.copy()
    qpos[:, 7:] = qpos[:, 7:].clip(*robot.joint_limits.T)
    qpos[:, 2] -= forward_kinematics(robot, qpos, []).sole_height.min(1).clip(max=0)
    return qpos


class PoseErrors(NamedTuple):
    """How far N poses are from the wanted ones, each [N]."""

    relative: np.ndarray  # Mean over tracked bodies, m, with the clip moved to the anchor's place and heading.
    world: np.ndarray  # The same without that move.
    height: np.ndarray  # Of the worst of the anchor, feet and hands, m.
    tilt: np.ndarray  # Of the anchor, as a difference of cosines.


def pose_errors(robot: Robot, qpos: np.ndarray, wanted_qpos: np.ndarray) -> PoseErrors:
    actual, wanted = (forward_kinematics(robot, poses, robot.tracked_bodies) for poses in (qpos, wanted_qpos))
    own, theirs = (Rotation.from_quat(poses.quat[:, 0], scalar_first=True) for poses in (actual, wanted))
    centred, wanted_centred = (poses.pos - poses.pos[:, :1] * [1, 1, 0] for poses in (actual, wanted))
    moved = wanted_centred @ heading(own * theirs.inv()).as_matrix().transpose(0, 2, 1)
    return PoseErrors(
        relative=np.linalg.norm(centred - moved, axis=2).mean(1),
        world=np.linalg.norm(actual.pos - wanted.pos, axis=2).mean(1),
        height=np.abs(actual.pos - wanted.pos)[:, : len(robot.end_bodies), 2].max(1),
        tilt=np.abs(own.as_matrix()[:, 2, 2] - theirs.as_matrix()[:, 2, 2]),
    )


def track(controller: Controller, clip: Clip, trials: int, seed: int) -> tuple[dict[str, float], np.ndarray]:
    """Play a whole clip. Return scores, and the relative error in mm at each step, NaN once every trial has failed."""
    robot, reference = controller.robot, Reference.of(clip)
    rollout = _disturbed_start(controller, reference.qpos[0], reference.qvel[0], trials, seed)
    path = []
    for frame, pose in enumerate(reference.qpos[1:]):
        rollout.step(reference.window(frame))
        path.append(rollout.sim.qpos.numpy().copy())
        if (np.abs(path[-1][:, 2] - pose[2]) > 2 * _MAX_HEIGHT_ERROR).all():
            break
    steps = len(path)
    errors = pose_errors(robot, np.concatenate(path), reference.qpos[1 : steps + 1].repeat(trials, 0))
    relative, world, height, tilt = (error.reshape(steps, trials) for error in errors)
    failed = ~((height <= _MAX_HEIGHT_ERROR) & (tilt <= _MAX_TILT_ERROR))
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
    return {name: float(score) for name, score in scores.items()}, curve


def steer(controller: Controller, trials: int, seed: int) -> dict[str, float | None]:
    """From standing, follow four random commands for 5 s each. Speeds are means over each one's last 3 s."""
    robot = controller.robot
    rollout = _disturbed_start(controller, robot.standing, np.zeros(robot.model.nv), trials, seed)
    standing, rows = np.ones(trials, bool), []
    for command in np.random.default_rng(seed).uniform(_COMMAND_LOW, _COMMAND_HIGH, (_COMMANDS, trials, 3)):
        speeds, joint_speeds, upright = map(np.array, zip(*_hold(rollout, command), strict=True))
        standing &= upright.all(0)
        if not standing.any():
            break
        mean = speeds[_SETTLING_STEPS:].mean(0)
        shake = np.sqrt(np.square(np.diff(joint_speeds[_SETTLING_STEPS:], axis=0) / CONTROL_DT).mean((0, 2)))
        miss = mean - command
        rows.extend(np.c_[np.hypot(*miss.T[:2]), np.abs(miss[:, 2]), np.hypot(*mean.T[:2]), shake][standing])
    summaries: dict[str, Callable[[list[float]], float]] = {
        "speed_error": fmean,
        "yaw_rate_error": fmean,
        "median_speed": median,
        "joint_acceleration": fmean,
    }
    return {"success": float(standing.mean())} | {
        name: float(summary([row[i] for row in rows])) if rows else None
        for i, (name, summary) in enumerate(summaries.items())
    }


def _hold(rollout: Rollout, command: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each step's (vx, vy, yaw rate), joint speeds, and whether the robot is upright."""
    least_height = 0.6 * rollout.controller.robot.cfg.standing_height
    for _ in range(_COMMAND_STEPS):
        rollout.step(command)
        qpos, qvel = rollout.sim.qpos.double().numpy(), rollout.sim.qvel.double().numpy()
        uprightness = 1 - 2 * np.square(qpos[:, 4:6]).sum(1)
        yield heading_motion(qpos, qvel), qvel[:, 6:], (qpos[:, 2] >= least_height) & (uprightness >= 0.5)


def _disturbed_start(controller: Controller, qpos: np.ndarray, qvel: np.ndarray, trials: int, seed: int) -> Rollout:
    rng, rollout = np.random.default_rng(seed), Rollout(controller, trials, seed)
    qpos, qvel = np.tile(qpos, (trials, 1)), np.tile(qvel, (trials, 1))
    qpos[:, 7:] += rng.uniform(-0.03, 0.03, qpos[:, 7:].shape)
    qvel[:, :6] += rng.uniform(-0.1, 0.1, (trials, 6))
    rollout.sim.vary(Variation(torch.tensor(rng.uniform(0.5, 1, trials)), torch.zeros(trials), torch.zeros(trials, 3)))
    rollout.start(on_the_floor(controller.robot, qpos), qvel)
    return rollout
