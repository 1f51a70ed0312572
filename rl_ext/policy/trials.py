"""Scores of a tracker, from seeded trials."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.motion.reference import Reference
from rl_ext.policy.controller import Controller
from rl_ext.policy.outcomes import DIVERGED, Outcomes
from rl_ext.policy.progress import Progress
from rl_ext.policy.rollout import disturbed_start
from rl_ext.policy.tape import AFTERMATH_STEPS, Tape
from rl_ext.sim.kinematics import forward_kinematics, heading
from rl_ext.sim.robot import Robot

_MAX_HEIGHT_ERROR = 0.25  # m
_MAX_TILT_ERROR = 0.8  # A difference of cosines.
_MAX_DRIFT = 0.5  # m
_BLOCK_STEPS = 16  # Judged together, since each call of the kinematics has a fixed cost.
_LONG_BLOCK_STEPS = 256


class PoseErrors(NamedTuple):
    """How far N poses are from the wanted ones, each [N]."""

    relative: np.ndarray  # Mean over tracked bodies, m, with the clip moved to the anchor's place and heading.
    world: np.ndarray  # The same without that move.
    height: np.ndarray  # Of the worst of the anchor, feet and hands, m.
    tilt: np.ndarray  # Of the anchor, as a difference of cosines.
    height_body: np.ndarray  # The id of that worst body.
    world_body: np.ndarray  # And of the one that is farthest from its place.


def pose_errors(robot: Robot, poses: np.ndarray, wanted_poses: np.ndarray) -> PoseErrors:
    """Compare N `poses` with as many wanted ones, or each of N / K wanted ones with K `poses` in a row."""
    bodies = np.array(robot.tracked_bodies)
    actual = forward_kinematics(robot, poses, robot.tracked_bodies)
    wanted = forward_kinematics(robot, wanted_poses, robot.tracked_bodies)
    repeats = len(poses) // len(wanted_poses)
    wanted_pos = wanted.pos.repeat(repeats, 0)
    anchor = Rotation.from_quat(actual.quat[:, 0], scalar_first=True)
    wanted_anchor = Rotation.from_quat(wanted.quat[:, 0].repeat(repeats, 0), scalar_first=True)

    centred = actual.pos - actual.pos[:, :1] * [1, 1, 0]
    wanted_centred = wanted_pos - wanted_pos[:, :1] * [1, 1, 0]
    moved = wanted_centred @ heading(anchor * wanted_anchor.inv()).as_matrix().transpose(0, 2, 1)
    distances = np.linalg.norm(actual.pos - wanted_pos, axis=2)
    heights = np.abs(actual.pos - wanted_pos)[:, : len(robot.end_bodies), 2]
    return PoseErrors(
        relative=np.linalg.norm(centred - moved, axis=2).mean(1),
        world=distances.mean(1),
        height=heights.max(1),
        tilt=np.abs(anchor.as_matrix()[:, 2, 2] - wanted_anchor.as_matrix()[:, 2, 2]),
        height_body=bodies[heights.argmax(1)],
        world_body=bodies[distances.argmax(1)],
    )


def off_clip(robot: Robot, poses: np.ndarray, wanted_pose: np.ndarray) -> np.ndarray:
    """Return which of N `poses` break a rule other than that of drift."""
    errors = pose_errors(robot, poses, wanted_pose[None])
    return (errors.height > _MAX_HEIGHT_ERROR) | (errors.tilt > _MAX_TILT_ERROR)


class TrackingTally:
    """Running scores of N trials of one clip. Errors count up to and including the step at which a trial falls."""

    def __init__(self, robot: Robot, reference: Reference, trials: int) -> None:
        self._robot = robot
        self._wanted = reference.qpos[1:]
        self._names = np.array(robot.body_names)
        self._counted = 0
        self._relative = 0.0
        self._world = 0.0
        self._diverged = 0
        self.steps = 0
        self.outcomes = Outcomes(trials)
        self.on_clip = np.ones(trials, bool)
        """The trials that have broken no rule, or only that of drift."""
        self.curve = np.full(len(self._wanted), np.nan)
        """The mean relative error at each step, in mm."""

    def add(self, poses: np.ndarray, diverged: np.ndarray) -> None:
        """Judge the next T steps: `poses` [T, N, 7 + J] and `diverged` [T, N]."""
        steps, trials = diverged.shape
        poses = np.where(diverged[:, :, None], self._robot.standing, poses).reshape(steps * trials, -1)
        errors = pose_errors(self._robot, poses, self._wanted[self.steps : self.steps + steps])
        for step in range(steps):
            self.steps += 1
            if self.on_clip.any():
                rows = slice(step * trials, (step + 1) * trials)
                self._judge(PoseErrors(*(error[rows] for error in errors)), diverged[step])

    def scores(self) -> dict[str, Any]:
        report = self.outcomes.report(len(self._wanted))
        for failure in report["failures"]:  # A robot that begins to fall often breaks the rule of drift first.
            failure["fell"] = not self.on_clip[failure["trial"]]
        return {
            **self.outcomes.success(),
            "success_ignoring_drift": float(self.on_clip.mean()),
            "completed": self._counted / len(self.on_clip) / len(self._wanted),
            "relative_mm": 1000 * self._relative / self._counted,
            "world_mm": 1000 * self._world / self._counted,
            "diverged": self._diverged,
            **report,
        }

    def _judge(self, errors: PoseErrors, diverged: np.ndarray) -> None:
        counted = self.on_clip
        self._counted += int(counted.sum())
        self._relative += float(errors.relative[counted].sum())
        self._world += float(errors.world[counted].sum())
        self._diverged += int(diverged[counted].sum())
        self.curve[self.steps - 1] = 1000 * errors.relative[counted].mean()

        wrong_height = errors.height > _MAX_HEIGHT_ERROR
        tilted = errors.tilt > _MAX_TILT_ERROR
        self.outcomes.note(DIVERGED, diverged, self.steps)
        self.outcomes.note("height", wrong_height, self.steps, self._names[errors.height_body])
        self.outcomes.note("tilt", tilted, self.steps, self._robot.cfg.anchor)
        self.outcomes.note("drift", errors.world > _MAX_DRIFT, self.steps, self._names[errors.world_body])
        self.on_clip = counted & ~(diverged | wrong_height | tilted)


def track(
    controller: Controller,
    name: str,
    reference: Reference,
    trials: int,
    seed: int,
    progress: Progress,
    tape: Tape | None = None,
) -> TrackingTally:
    """Play a whole clip as the command `name`, or until every trial has fallen."""
    rollout = disturbed_start(controller, reference.qpos[0], reference.qvel[0], trials, seed, tape, reference)
    tally = TrackingTally(controller.robot, reference, trials)
    steps = len(reference.qpos) - 1
    while tally.steps < steps and tally.on_clip.any():
        poses = []
        diverged = []
        for frame in range(tally.steps, min(tally.steps + _BLOCK_STEPS, steps)):
            rollout.step(**{name: reference.window(frame)})
            poses.append(rollout.poses)
            diverged.append(rollout.diverged.copy())
            progress.advance()
        tally.add(np.array(poses), np.array(diverged))
    progress.advance(steps - tally.steps)
    if tape:
        for frame in range(tally.steps, min(tally.steps + AFTERMATH_STEPS, steps)):
            rollout.step(**{name: reference.window(frame)})
    return tally


def track_side_by_side(
    controller: Controller, name: str, references: Sequence[Reference], seed: int
) -> list[TrackingTally]:
    """Play one trial of each clip, all at once, which is far faster than in turn."""
    poses_at_start = np.array([reference.qpos[0] for reference in references])
    velocities = np.array([reference.qvel[0] for reference in references])
    rollout = disturbed_start(controller, poses_at_start, velocities, len(references), seed)
    tallies = [TrackingTally(controller.robot, reference, 1) for reference in references]
    lengths = [len(reference.qpos) - 1 for reference in references]
    for first in range(0, max(lengths), _LONG_BLOCK_STEPS):
        poses = []
        diverged = []
        for frame in range(first, min(first + _LONG_BLOCK_STEPS, max(lengths))):
            rollout.step(**{name: np.array([reference.window(frame) for reference in references])})
            poses.append(rollout.poses)
            diverged.append(rollout.diverged.copy())
        block = (np.array(poses), np.array(diverged))
        for world, (tally, length) in enumerate(zip(tallies, lengths, strict=True)):
            if first < length and tally.on_clip.any():
                tally.add(*(part[: length - first, world : world + 1] for part in block))
    return tallies
