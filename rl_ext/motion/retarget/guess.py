"""A first pose for every frame, good enough that refining it cannot flip a joint.

A shoulder or a hip reaches most directions in two ways, and a frame-by-frame solver gets stuck in the wrong one.
So each limb's poses are tabulated, and the path through the table is chosen for the whole clip at once.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from rl_ext.motion.retarget.figure import HINGES, POINTS, Figure, girdle_frames
from rl_ext.motion.retarget.geometry import HIP, LIMBS, bone, interpolate
from rl_ext.motion.retarget.performance import Performance

_CELLS = 64  # Regions of a limb's joint space. Each offers its best pose in every frame.
_POSES_A_CELL = 96
_RATE = 10  # Hz
_HINGE_WEIGHT = 0.4
_STRAIN_COSTS = (0.06, 0.015)  # Of a leg and an arm, per square radian from standing, against square errors.
_FORBIDDEN = 10.0
_MOVE_COST = 1.0  # Per square radian of one step.


class Guesser:
    def __init__(self, figure: Figure) -> None:
        self._figure = figure
        robot = figure.robot
        self._limbs = [
            (side, kind, limb.joints)
            for kind, pair in enumerate((figure.legs, figure.arms))
            for side, limb in enumerate(pair)
        ]
        rng = np.random.default_rng(0)
        poses = np.tile(robot.standing, (_CELLS * _POSES_A_CELL, 1))
        for _, _, joints in self._limbs:
            low, high = robot.joint_limits[joints].clip(-1.2 * np.pi, 1.2 * np.pi).T
            poses[:, 7 + joints] = _in_cells(rng.uniform(low, high, (len(poses), len(joints))), _CELLS)
        probes = np.concatenate([figure.probe(figure.kinematics.pose(part)) for part in np.split(poses, 8)])
        self._upright = girdle_frames(figure.standing[:, POINTS])[0]
        self._angles = poses[:, 7:]
        self._features = _features(probes[:, :, POINTS], probes[:, :, HINGES], [self._upright] * 2)

    def guess(self, performance: Performance, hips: np.ndarray) -> np.ndarray:
        """Return poses [T, 7 + J] whose hips are at `hips` [T, 3]."""
        robot = self._figure.robot
        girdles = girdle_frames(performance.points)
        keys = np.linspace(0, len(performance) - 1, 2 + int(len(performance) / performance.fps * _RATE))
        wanted = interpolate(_features(performance.points, performance.hinges, list(girdles)), keys)
        angles = np.tile(robot.standing[7:], (len(keys), 1))
        for side, kind, joints in self._limbs:
            table = self._angles[:, joints]
            strain = _STRAIN_COSTS[kind] * np.square(table - robot.standing[7 + joints]).sum(1)
            features = self._features[:, side, kind]
            if kind == 0:
                strain += _FORBIDDEN * _is_wrenched(table - robot.standing[7 + joints], features)
            angles[:, joints] = _best_path(table, features, strain, wanted[:, side, kind])
        angles = interpolate(angles, np.linspace(0, len(keys) - 1, len(performance)))
        angles = gaussian_filter1d(angles, 0.04 * performance.fps, axis=0, mode="nearest")
        turn = Rotation.from_matrix(girdles[0] @ self._upright.T)
        root = hips + turn.apply(robot.standing[:3] - self._figure.standing[:, HIP].mean(0))
        quat = (turn * Rotation.from_quat(robot.standing[3:7], scalar_first=True)).as_quat(scalar_first=True)
        return np.hstack([root, quat, angles])


def _features(points: np.ndarray, hinges: np.ndarray, girdles: list[np.ndarray]) -> np.ndarray:
    """Return [T, side, limb, 9]: a limb's two bones and its hinge, as its pelvis or chest sees them."""
    limbs = []
    for kind, base in enumerate(LIMBS):
        vectors = np.stack([bone(points, base), bone(points, base + 1), _HINGE_WEIGHT * hinges[:, :, kind]], axis=2)
        limbs.append((vectors @ girdles[kind][..., None, :, :]).reshape(len(points), 2, 9))
    return np.stack(limbs, axis=2).astype(np.float32)


def _is_wrenched(turns: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Some hips reach the chest from behind or by half turns, as no human's does. Getting there is a flip."""
    thighs, _, hinges = np.split(features, 3, axis=1)
    behind = (thighs[:, 0] < 0) & (thighs[:, 2] > 0.3)
    inside_out = hinges[:, 1] < -0.5 * _HINGE_WEIGHT
    return behind | inside_out | ((np.abs(turns[:, :-1]) > 1.8).sum(1) > 1)


def _in_cells(samples: np.ndarray, cells: int) -> np.ndarray:
    """Order the samples so that each of `cells` equal runs is compact, by halving along the widest joint."""
    if cells == 1:
        return samples
    ordered = samples[samples[:, samples.std(0).argmax()].argsort()]
    return np.concatenate([_in_cells(half, cells // 2) for half in np.split(ordered, 2)])


def _best_path(table: np.ndarray, features: np.ndarray, strain: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the rows of `table`, one for each of `wanted`, with the least sum of error and movement (Viterbi)."""
    own_costs = (np.square(features).sum(1) + strain).astype(np.float32)
    starts = np.arange(_CELLS) * _POSES_A_CELL
    offers = np.empty((len(wanted), _CELLS), int)
    came_from = np.zeros((len(wanted), _CELLS), int)
    totals = np.zeros(_CELLS)
    doubled = np.ascontiguousarray(2 * features.T)
    for key, goal in enumerate(wanted.astype(np.float32)):
        costs = own_costs - goal @ doubled  # The square error, less a constant.
        offers[key] = starts + costs.reshape(_CELLS, -1).argmin(1)
        if key:
            now = table[offers[key]]
            before = table[offers[key - 1]]
            arrivals = totals + _MOVE_COST * (np.square(before).sum(1) - 2 * now @ before.T)
            came_from[key] = arrivals.argmin(1)
            totals = arrivals[np.arange(_CELLS), came_from[key]] + _MOVE_COST * np.square(now).sum(1)
        totals += costs[offers[key]]
    path = [int(totals.argmin())]
    for choices in came_from[:0:-1]:
        path.append(choices[path[-1]])
    return table[offers[np.arange(len(wanted)), path[::-1]]]
