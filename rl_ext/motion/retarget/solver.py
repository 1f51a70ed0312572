"""Gauss-Newton on all frames at once, so that contacts and smoothness act both forward and backward in time."""

import numpy as np
from scipy.ndimage import binary_dilation, gaussian_filter1d, maximum_filter1d
from scipy.spatial.transform import Rotation

from rl_ext.motion.retarget.banded import BandedProblem
from rl_ext.motion.retarget.figure import Figure
from rl_ext.motion.retarget.goals import Aims, Goals
from rl_ext.motion.retarget.terms import Barrier, Linearisation

_JOINT_STOP = 300.0
_DAMPING = 0.1
_LONGEST_STEP = 0.5  # rad
_SETTLED = 0.02  # rad
_STIFFENING = (0.05, 0.15, 0.4)  # Contacts start soft, so that the limbs find their way first.
_SOLID = 0.4  # Below this stiffness nothing is an obstacle, so that each limb ends up on its right side of another.
_FULL_STEPS = 5
_MOST_STEPS = 20
_WINDOW = 30.0  # s. It bounds the memory.
_WINDOW_OVERLAP = 3.0  # s


class Solver:
    def __init__(self, figure: Figure, aims: Aims, fps: float) -> None:
        self._figure = figure
        self._aims = aims
        self._fps = fps
        self._low, self._high = figure.robot.joint_limits.T

    def solve(self, poses: np.ndarray, goals: Goals) -> np.ndarray:
        """Refine `poses` [T, 7 + J] in overlapping windows, each of which continues from the one before."""
        poses = poses.copy()
        length = round(_WINDOW * self._fps)
        overlap = round(_WINDOW_OVERLAP * self._fps)
        for start in range(0, max(len(poses) - overlap, 1), length - overlap):
            frames = np.arange(max(start - 2, 0), min(start + length, len(poses)))
            poses[frames] = self._settled(poses[frames], goals.at(frames), frames >= start)
        return self._within_speed(poses)

    def _settled(self, poses: np.ndarray, goals: Goals, window: np.ndarray) -> np.ndarray:
        """Move the frames in `window` until they rest. After a few steps, only those that still move are solved."""
        free = window
        for count in range(_MOST_STEPS):
            # Two held frames on each side tie a stretch to its neighbours, and keep it apart from the next stretch.
            frames = np.flatnonzero(binary_dilation(free, iterations=2))
            stiffness = _STIFFENING[count] if count < len(_STIFFENING) else 1.0
            damping = _DAMPING * 1.25 ** max(count - _FULL_STEPS, 0)  # What still moves then is mostly swinging.
            step = self._step(poses[frames], goals.at(frames), free[frames], stiffness, damping)
            poses[frames] = self._advanced(poses[frames], step)
            if count + 1 >= _FULL_STEPS:
                moving = np.zeros(len(poses), bool)
                moving[frames] = np.abs(step).max(1) > _SETTLED
                free = window & binary_dilation(moving, iterations=round(0.25 * self._fps))
                if not free.any():
                    break
        return poses

    def _step(self, poses: np.ndarray, goals: Goals, free: np.ndarray, stiffness: float, damping: float) -> np.ndarray:
        solid = stiffness >= _SOLID
        terms = Linearisation(self._figure, poses, self._fps, collide=solid)
        terms.add_aims(self._aims, goals)
        terms.add_grips(stiffness * goals.grip_weights)
        terms.add_heights(goals.heights, stiffness * goals.height_weights)
        terms.add_posture()
        terms.add_smoothness(goals.hips)
        terms.problem.add_differences(0, damping, np.zeros_like(terms.problem.gradient))
        barriers = []
        if solid:
            hands = terms.meeting_hands(goals.palm_gaps, goals.palm_weights)
            barriers = [terms.floor(stiffness), terms.own_body(stiffness), hands]
        step = self._bounded_step(terms.problem, barriers, poses[:, 7:], free)
        excess = np.maximum(np.abs(step).max(1) / _LONGEST_STEP, 1)
        return step / gaussian_filter1d(maximum_filter1d(excess, 5), 1.0)[:, None]

    def _bounded_step(
        self, problem: BandedProblem, barriers: list[Barrier], angles: np.ndarray, free: np.ndarray
    ) -> np.ndarray:
        """Solve against the barriers and joint limits that press now, and again with those that the step would pass."""
        for barrier in barriers:
            barrier.add_to(problem, barrier.gaps < 0)
        pull = -problem.gradient[:, 6:]
        pressed = ((angles <= self._low + 1e-4) & (pull < 0)) | ((angles >= self._high - 1e-4) & (pull > 0))
        held = _with_root(pressed) | ~free[:, None]
        step = problem.solve(held)
        if not barriers:
            return step
        for barrier in barriers:
            barrier.add_to(problem, barrier.shut_by(step))
        allowed = np.clip(angles + step[:, 6:], self._low, self._high) - angles
        crossing = np.abs(allowed - step[:, 6:]) > 1e-3
        problem.add_differences(0, _JOINT_STOP * _with_root(crossing), -_with_root(allowed))
        return problem.solve(held)

    def _advanced(self, poses: np.ndarray, step: np.ndarray) -> np.ndarray:
        turned = Rotation.from_rotvec(step[:, 3:6]) * Rotation.from_quat(poses[:, 3:7], scalar_first=True)
        angles = np.clip(poses[:, 7:] + step[:, 6:], self._low, self._high)
        return np.hstack([poses[:, :3] + step[:, :3], turned.as_quat(scalar_first=True), angles])

    def _within_speed(self, poses: np.ndarray) -> np.ndarray:
        """Make the soft limit hard: take the mean of the paths that lag behind in each direction of time."""
        most = self._figure.speed_limits / self._fps
        if (np.abs(np.diff(poses[:, 7:], axis=0)) <= most).all():
            return poses
        both = np.stack([poses[:, 7:], poses[::-1, 7:]], axis=1)
        for frame in range(1, len(both)):
            both[frame] = np.clip(both[frame], both[frame - 1] - most, both[frame - 1] + most)
        return np.hstack([poses[:, :7], (both[:, 0] + both[::-1, 1]) / 2])


def _with_root(by_joint: np.ndarray) -> np.ndarray:
    """Widen [T, J] to [T, N] with zeros."""
    return np.pad(by_joint, ((0, 0), (6, 0)))
