"""Gauss-Newton on all frames at once, so that contacts and smoothness act both forward and backward in time."""

import numpy as np
from scipy.ndimage import binary_dilation, gaussian_filter1d, maximum_filter1d
from scipy.spatial.transform import Rotation

from rl_ext.motion.retarget.banded import BandedProblem
from rl_ext.motion.retarget.figure import PROBES, SOLES, Figure
from rl_ext.motion.retarget.geometry import KNEE, PALM
from rl_ext.motion.retarget.goals import Aims, Goals
from rl_ext.motion.retarget.kinematics import Posed

SPEED_LIMIT = 19.0
"""rad/s, for every joint. The slowest of the G1's motors reach 20."""
GRIPS = np.array(
    [side * PROBES + probe for side in range(2) for probe in range(SOLES.start, SOLES.stop)]
    + [side * PROBES + probe for probe in (KNEE, PALM) for side in range(2)]
)
"""The probes of `Contacts.grips`."""

# Weights, in the units of those in goals.py.
_FLOOR = 40.0
_OVERLAP = 15.0
_POSTURE = 0.03
_WAIST = 0.15  # And any other joint that is in no limb.
_SPEED = 0.004  # Per rad/s.
_ACCELERATION = 6e-4  # Per rad/s^2.
_HIPS_ACCELERATION = 4e-3  # Per leg/s^2, beyond the performer's own.
_EXCESS_SPEED = 0.3
_EXCESS_ACCELERATION = 0.01
_SHARP = 350.0  # rad/s^2

_DAMPING = 0.1
_LONGEST_STEP = 0.5  # rad
_SETTLED = 0.02  # rad
_STIFFENING = (0.05, 0.15, 0.4)  # Contacts start soft, so that the limbs find their way first.
_FULL_STEPS = 5
_MOST_STEPS = 20
_WINDOW = 30.0  # s. It bounds the memory.
_WINDOW_OVERLAP = 3.0  # s


class Solver:
    def __init__(self, figure: Figure, aims: Aims, fps: float) -> None:
        self._figure = figure
        self._aims = aims
        self._fps = fps
        self._moves = figure.kinematics.moves
        self._low, self._high = figure.robot.joint_limits.T
        limbs = (*figure.legs, *figure.arms)
        self._posture = np.r_[np.zeros(6), np.full(len(self._low), _WAIST)]
        self._posture[6 + np.concatenate([joints for limb in limbs for joints in limb[:2]])] = _POSTURE

    def solve(self, poses: np.ndarray, goals: Goals) -> np.ndarray:
        """Refine `poses` [T, 7 + J] in overlapping windows, each of which continues from the one before."""
        poses = poses.copy()
        length = round(_WINDOW * self._fps)
        overlap = round(_WINDOW_OVERLAP * self._fps)
        for start in range(0, max(len(poses) - overlap, 1), length - overlap):
            free = np.zeros(len(poses), bool)
            free[start : start + length] = True
            self._settle(poses, goals, free)
        return self._within_speed(poses)

    def _settle(self, poses: np.ndarray, goals: Goals, window: np.ndarray) -> None:
        """Step until nothing moves. After the first few steps, only the stretches that still move are solved."""
        free = window
        end = np.flatnonzero(window)[-1] + 1
        for count in range(_MOST_STEPS):
            # Two held frames on each side tie a stretch to its neighbours, and keep it apart from the next stretch.
            frames = np.flatnonzero(binary_dilation(free[:end], iterations=2))
            stiffness = _STIFFENING[count] if count < len(_STIFFENING) else 1.0
            damping = _DAMPING * 1.25 ** max(count - _FULL_STEPS, 0)  # What still moves then is mostly swinging.
            step = self._step(poses[frames], goals.at(frames), free[frames], stiffness, damping)
            poses[frames] = self._advanced(poses[frames], step)
            if count + 1 >= _FULL_STEPS:
                moving = np.zeros(len(poses), bool)
                moving[frames] = np.abs(step).max(1) > _SETTLED
                free = window & binary_dilation(moving, iterations=round(0.25 * self._fps))
                if not free.any():
                    return

    def _step(self, poses: np.ndarray, goals: Goals, free: np.ndarray, stiffness: float, damping: float) -> np.ndarray:
        posed = self._figure.kinematics.pose(poses, collide=True)
        twists = posed.twists()
        probes = self._figure.probe(posed).reshape(len(poses), -1, 3)
        jacobians = self._jacobians(probes, twists)
        problem = BandedProblem(len(poses), twists.shape[2])
        self._add_aims(problem, probes, jacobians, goals)
        self._add_grips(problem, probes[:, GRIPS, :2], jacobians[:, GRIPS, :2], stiffness * goals.grip_weights[:-1])
        self._add_floor(problem, posed, twists, goals, stiffness)
        self._add_overlaps(problem, posed, twists, stiffness)
        self._add_smoothness(problem, poses, goals.hips)
        problem.add_differences(
            0, self._posture, np.pad(poses[:, 7:] - self._figure.robot.standing[7:], ((0, 0), (6, 0)))
        )
        problem.add_differences(0, damping, np.zeros_like(problem.gradient))
        step = self._bounded_step(problem, poses[:, 7:], free)
        excess = np.maximum(np.abs(step).max(1) / _LONGEST_STEP, 1)
        return step / gaussian_filter1d(maximum_filter1d(excess, 5), 1.0)[:, None]

    def _bounded_step(self, problem: BandedProblem, angles: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Solve with the joints held that are pressed against a limit. Those that then cross one are stopped at it."""
        pull = -problem.gradient[:, 6:]
        pressed = ((angles <= self._low + 1e-4) & (pull < 0)) | ((angles >= self._high - 1e-4) & (pull > 0))
        held = np.pad(pressed, ((0, 0), (6, 0))) | ~free[:, None]
        step = problem.solve(held)
        allowed = np.clip(angles + step[:, 6:], self._low, self._high) - angles
        crossing = np.abs(allowed - step[:, 6:]) > 0.005
        if not crossing.any():
            return step
        problem.add_differences(0, 300 * np.pad(crossing, ((0, 0), (6, 0))), -np.pad(allowed, ((0, 0), (6, 0))))
        return problem.solve(held)

    def _advanced(self, poses: np.ndarray, step: np.ndarray) -> np.ndarray:
        turned = Rotation.from_rotvec(step[:, 3:6]) * Rotation.from_quat(poses[:, 3:7], scalar_first=True)
        angles = np.clip(poses[:, 7:] + step[:, 6:], self._low, self._high)
        return np.hstack([poses[:, :3] + step[:, :3], turned.as_quat(scalar_first=True), angles])

    def _jacobians(self, probes: np.ndarray, twists: np.ndarray) -> np.ndarray:
        """Return [T, P, 3, N] for `probes` [T, P, 3]. A probe p moves by spin x p, and a point by the velocity too."""
        frames, count, _ = probes.shape
        levers = np.zeros((frames, count, 3, 6))
        levers[:, :, [1, 2, 0], [2, 0, 1]] = probes
        levers[:, :, [2, 0, 1], [1, 2, 0]] = -probes
        levers[:, :, [0, 1, 2], [3, 4, 5]] = self._figure.is_point[:, None]
        jacobians = (levers.reshape(frames, -1, 6) @ twists).reshape(frames, count, 3, -1)
        jacobians *= self._moves[self._figure.bodies, None]
        return jacobians

    def _add_aims(self, problem: BandedProblem, probes: np.ndarray, jacobians: np.ndarray, goals: Goals) -> None:
        frames, count, _, size = jacobians.shape
        vectors = self._aims.sums @ probes
        lengths = np.where(self._aims.directions, np.linalg.norm(vectors, axis=2), 1)[..., None]
        jacobian = (self._aims.sums @ jacobians.reshape(frames, count, -1)).reshape(frames, -1, 3, size)
        jacobian *= (goals.weights / lengths)[..., None]
        jacobian *= self._aims.dofs[:, None]
        residual = goals.weights * (vectors / lengths - goals.vectors)
        problem.add(jacobian.reshape(frames, -1, size), residual.reshape(frames, -1))

    def _add_grips(
        self, problem: BandedProblem, places: np.ndarray, jacobians: np.ndarray, weights: np.ndarray
    ) -> None:
        """A part that grips does not move along the floor. Where it stands is left to the other goals."""
        used = weights.any(0)
        weights = weights[:, used, None]
        rows = (len(weights), 2 * used.sum())
        earlier = (-weights[..., None] * jacobians[:-1, used]).reshape(*rows, jacobians.shape[3])
        later = (weights[..., None] * jacobians[1:, used]).reshape(earlier.shape)
        problem.add_between(earlier, later, (weights * np.diff(places[:, used], axis=0)).reshape(rows))

    def _add_floor(
        self, problem: BandedProblem, posed: Posed, twists: np.ndarray, goals: Goals, stiffness: float
    ) -> None:
        """Each part's lowest stud goes to its height, and every stud stays above the floor."""
        figure = self._figure
        bottoms = figure.stud_bottoms(posed)
        heights = bottoms[..., 2]
        weights = (heights < 0) * _FLOOR / figure.leg
        errors = heights.copy()
        every = np.arange(len(heights))
        for part in np.flatnonzero(goals.height_weights.any(0)):
            lowest = np.where(figure.supports[part], heights, np.inf).argmin(1)
            above = heights[every, lowest] >= 0
            weights[every, lowest] = np.where(above, goals.height_weights[:, part], weights[every, lowest])
            errors[every, lowest] -= goals.heights[:, part] * np.where(
                above, 1, (goals.height_weights[:, part] * figure.leg / _FLOOR) ** 2
            )
        frames, studs = np.nonzero(weights)
        up = np.broadcast_to([0.0, 0.0, 1.0], (len(frames), 3))
        jacobian = _along(up, bottoms[frames, studs], twists[frames]) * self._moves[figure.studs.bodies[studs]]
        weight = stiffness * weights[frames, studs]
        problem.add_scattered(frames, weight[:, None] * jacobian, weight * errors[frames, studs])

    def _add_overlaps(self, problem: BandedProblem, posed: Posed, twists: np.ndarray, stiffness: float) -> None:
        frames, bodies, places, normals, gaps = posed.overlaps
        parting = self._moves[bodies[:, 1]] - self._moves[bodies[:, 0]]
        weight = np.sqrt(stiffness) * _OVERLAP / self._figure.leg
        jacobian = weight * parting * _along(normals, places, twists[frames])
        problem.add_scattered(frames, jacobian, weight * (gaps - self._figure.kinematics.margin))

    def _add_smoothness(self, problem: BandedProblem, poses: np.ndarray, hips: np.ndarray) -> None:
        fps = self._fps
        root = Rotation.from_quat(poses[:, 3:7], scalar_first=True)
        spin = (root[1:] * root[:-1].inv()).as_rotvec()
        moves = np.hstack([np.diff(poses[:, :3] - hips, axis=0), spin, np.diff(poses[:, 7:], axis=0)])
        bends = np.diff(moves, axis=0)
        column = np.arange(moves.shape[1])
        problem.add_differences(1, (column >= 6) * _SPEED * fps, moves)
        weight = np.where(column >= 3, _ACCELERATION, _HIPS_ACCELERATION / self._figure.leg)
        problem.add_differences(2, weight * fps**2, bends)
        for order, change, most, weight in (
            (1, moves, 0.9 * SPEED_LIMIT, _EXCESS_SPEED),
            (2, bends, _SHARP, _EXCESS_ACCELERATION),
        ):
            excess = (change - np.clip(change, -most / fps**order, most / fps**order)) * (column >= 3)
            problem.add_differences(order, (excess != 0) * weight * fps**order, excess)

    def _within_speed(self, poses: np.ndarray) -> np.ndarray:
        """Make the soft limit hard: take the mean of the paths that lag behind in each direction of time."""
        most = SPEED_LIMIT / self._fps
        if np.abs(np.diff(poses[:, 7:], axis=0)).max() <= most:
            return poses
        both = np.stack([poses[:, 7:], poses[::-1, 7:]], axis=1)
        for frame in range(1, len(both)):
            both[frame] = np.clip(both[frame], both[frame - 1] - most, both[frame - 1] + most)
        return np.hstack([poses[:, :7], (both[:, 0] + both[::-1, 1]) / 2])


def _along(directions: np.ndarray, places: np.ndarray, twists: np.ndarray) -> np.ndarray:
    """Return how fast each degree of freedom moves M `places` along `directions`, [M, N]."""
    return (np.hstack([np.cross(places, directions), directions])[:, None] @ twists)[:, 0]
