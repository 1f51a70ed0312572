"""The terms of the fit, each linearised about the current poses. Weights are in the units of those in goals.py."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.motion.retarget.banded import BandedProblem
from rl_ext.motion.retarget.figure import PROBES, SOLES, Figure
from rl_ext.motion.retarget.geometry import KNEE, PALM, dot, unit
from rl_ext.motion.retarget.goals import Aims, Goals

_FLOOR = 60.0
_OVERLAP = 20.0
_POSTURE = 0.03
_WAIST = 0.15  # And any other joint that is in no limb.
_SPEED = 0.004  # Per rad/s.
_ACCELERATION = 6e-4  # Per rad/s^2.
_HIPS_ACCELERATION = 4e-3  # Per leg/s^2, beyond the performer's own.
_EXCESS_SPEED = 0.3
_EXCESS_ACCELERATION = 0.01

_SHARP = 350.0  # rad/s^2, above which an acceleration is in excess.
_ROOT_SPIN = 17.0  # rad/s, likewise.
_GAP = 0.006  # Legs. The robot's parts are kept this far apart.
_NEAR_FLOOR = 0.1  # Legs. One step seldom takes a stud further down.
_GRIPS = np.array(  # The probes of `Contacts.grips`.
    [side * PROBES + probe for side in range(2) for probe in range(SOLES.start, SOLES.stop)]
    + [side * PROBES + probe for probe in (KNEE, PALM) for side in range(2)]
)


class Barrier(NamedTuple):
    """M weighted gaps that must not fall below zero, sorted by frame."""

    frames: np.ndarray
    jacobian: np.ndarray  # [M, N]
    gaps: np.ndarray

    def shut_by(self, step: np.ndarray) -> np.ndarray:
        """Return which of the open gaps `step` [T, N] would shut."""
        return (self.gaps >= 0) & (self.gaps + dot(self.jacobian, step[self.frames]) < 0)

    def add_to(self, problem: BandedProblem, which: np.ndarray) -> None:
        problem.add_scattered(self.frames[which], self.jacobian[which], self.gaps[which])


class Linearisation:
    """The least-squares problem for one step from `poses` [T, 7 + J]."""

    def __init__(self, figure: Figure, poses: np.ndarray, fps: float, collide: bool) -> None:
        self._figure = figure
        self._poses = poses
        self._fps = fps
        self._moves = figure.kinematics.moves
        posed = figure.kinematics.pose(poses, collide)
        self._overlaps = posed.overlaps
        self._twists = posed.twists()
        self._bottoms = figure.stud_bottoms(posed)
        self._probes = figure.probe(posed).reshape(len(poses), -1, 3)
        self._jacobians = self._probe_jacobians()
        self.problem = BandedProblem(len(poses), self._moves.shape[1])

    def add_aims(self, aims: Aims, goals: Goals) -> None:
        frames, count, _, size = self._jacobians.shape
        vectors = aims.sums @ self._probes
        lengths = np.where(aims.directions, np.linalg.norm(vectors, axis=2), 1)[..., None]
        jacobian = (aims.sums @ self._jacobians.reshape(frames, count, -1)).reshape(frames, -1, 3, size)
        jacobian *= (goals.weights / lengths)[..., None]
        partial = ~aims.dofs.all(1)
        jacobian[:, partial] *= aims.dofs[partial, None]
        residual = goals.weights * (vectors / lengths - goals.vectors)
        self.problem.add(jacobian.reshape(frames, -1, size), residual.reshape(frames, -1))

    def add_grips(self, weights: np.ndarray) -> None:
        """A part that grips does not move along the floor. Where it stands is left to the other terms."""
        used = weights[:-1].any(0)
        weights = weights[:-1, used, None]
        jacobians = self._jacobians[:, _GRIPS[used], :2]
        rows = (len(weights), 2 * used.sum())
        earlier = (-weights[..., None] * jacobians[:-1]).reshape(*rows, jacobians.shape[3])
        later = (weights[..., None] * jacobians[1:]).reshape(earlier.shape)
        slips = np.diff(self._probes[:, _GRIPS[used], :2], axis=0)
        self.problem.add_between(earlier, later, (weights * slips).reshape(rows))

    def add_heights(self, heights: np.ndarray, weights: np.ndarray) -> None:
        """Bring the lowest stud of each supporting part to its height."""
        frames, parts = np.nonzero(weights)
        studs = np.where(self._figure.supports[parts], self._bottoms[frames, :, 2], np.inf).argmin(1)
        weight = weights[frames, parts]
        errors = self._bottoms[frames, studs, 2] - heights[frames, parts]
        self.problem.add_scattered(frames, weight[:, None] * self._rising(frames, studs), weight * errors)

    def add_posture(self) -> None:
        """Pull weakly towards standing, which settles whatever the performance leaves open."""
        figure = self._figure
        weights = np.r_[np.zeros(6), np.full(self._poses.shape[1] - 7, _WAIST)]
        for limb in (*figure.legs, *figure.arms):
            weights[6 + np.r_[limb.joints, limb.end_joints]] = _POSTURE
        self.problem.add_differences(0, weights, (self._poses - figure.robot.standing)[:, 1:])

    def add_smoothness(self, hips: np.ndarray) -> None:
        poses = self._poses
        fps = self._fps
        root = Rotation.from_quat(poses[:, 3:7], scalar_first=True)
        spin = (root[1:] * root[:-1].inv()).as_rotvec()
        moves = np.hstack([np.diff(poses[:, :3] - hips, axis=0), spin, np.diff(poses[:, 7:], axis=0)])
        bends = np.diff(moves, axis=0)
        column = np.arange(moves.shape[1])
        self.problem.add_differences(1, (column >= 6) * _SPEED * fps, moves)
        weights = np.where(column >= 3, _ACCELERATION, _HIPS_ACCELERATION / self._figure.leg)
        self.problem.add_differences(2, weights * fps**2, bends)
        for order, change, most, weight in (
            (1, moves, np.r_[np.full(6, _ROOT_SPIN), 0.9 * self._figure.speed_limits], _EXCESS_SPEED),
            (2, bends, _SHARP, _EXCESS_ACCELERATION),
        ):
            excess = (change - np.clip(change, -most / fps**order, most / fps**order)) * (column >= 3)
            if excess.any():
                self.problem.add_differences(order, (excess != 0) * weight * fps**order, excess)

    def floor(self, stiffness: float) -> Barrier:
        leg = self._figure.leg
        frames, studs = np.nonzero(self._bottoms[..., 2] < _NEAR_FLOOR * leg)
        weight = stiffness * _FLOOR / leg
        return Barrier(frames, weight * self._rising(frames, studs), weight * self._bottoms[frames, studs, 2])

    def own_body(self, stiffness: float) -> Barrier:
        leg = self._figure.leg
        frames, bodies, places, normals, gaps = self._overlaps
        parting = self._moves[bodies[:, 1]] - self._moves[bodies[:, 0]]
        weight = stiffness * _OVERLAP / leg
        return Barrier(frames, weight * parting * self._along(normals, places, frames), weight * (gaps - _GAP * leg))

    def meeting_hands(self, most: np.ndarray, weights: np.ndarray) -> Barrier:
        """Keep the palms within `most` [T] of each other. Only the distance counts, which leaves the arms freest."""
        frames = np.flatnonzero(weights)
        apart = self._probes[frames, PALM] - self._probes[frames, PROBES + PALM]
        jacobians = self._jacobians[frames, PALM] - self._jacobians[frames, PROBES + PALM]
        parting = (unit(apart)[:, None] @ jacobians)[:, 0]
        weight = weights[frames]
        return Barrier(frames, -weight[:, None] * parting, weight * (most[frames] - np.linalg.norm(apart, axis=1)))

    def _probe_jacobians(self) -> np.ndarray:
        """Return [T, P, 3, N]. A probe p moves by spin x p, and a point by the velocity too."""
        frames, count, _ = self._probes.shape
        levers = np.zeros((frames, count, 3, 6))
        levers[:, :, [1, 2, 0], [2, 0, 1]] = self._probes
        levers[:, :, [2, 0, 1], [1, 2, 0]] = -self._probes
        levers[:, :, [0, 1, 2], [3, 4, 5]] = self._figure.is_point[:, None]
        jacobians = (levers.reshape(frames, -1, 6) @ self._twists).reshape(frames, count, 3, -1)
        jacobians *= self._moves[self._figure.bodies, None]
        return jacobians

    def _rising(self, frames: np.ndarray, studs: np.ndarray) -> np.ndarray:
        up = np.broadcast_to([0.0, 0.0, 1.0], (len(frames), 3))
        return self._along(up, self._bottoms[frames, studs], frames) * self._moves[self._figure.studs.bodies[studs]]

    def _along(self, directions: np.ndarray, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Return how fast each degree of freedom would move M `places` along `directions`, [M, N]."""
        return (np.hstack([np.cross(places, directions), directions])[:, None] @ self._twists[frames])[:, 0]
