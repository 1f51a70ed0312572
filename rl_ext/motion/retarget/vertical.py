"""Which of a file's axes points up. The motion tells, since a rest pose may use another."""

from typing import get_args

import numpy as np

from rl_ext.motion.retarget.geometry import ANKLE, HIP, SHOULDER, unit
from rl_ext.motion.retarget.options import Axis


def to_z_up(up: Axis) -> np.ndarray:
    """Return the rotation that takes `up` to z. With y up, a body that faces z comes to face x."""
    turn = np.roll(np.eye(3), 2 - "xyz".index(up[-1]), axis=0)
    return turn * [[1], [-1], [-1]] if up.startswith("-") else turn


def find_up(points: np.ndarray, usual: Axis) -> Axis:
    """Weigh the signs of each axis being up. The landmarks `points` are in legs."""
    turned = {axis: points[:: 1 + len(points) // 500] @ to_z_up(axis).T for axis in get_args(Axis)}
    # A body that lies along an axis looks upright. So a floor at zero on the usual axis yields only to another such.
    if _has_floor_at_zero(turned[usual]):
        turned = {axis: body for axis, body in turned.items() if _has_floor_at_zero(body, slack=0.03)}
    custom = {"y": 0.15, "z": 0.15, usual: 0.3}
    return max(turned, key=lambda axis: _evidence(turned[axis]) + custom.get(axis, -0.1))


def _has_floor_at_zero(points: np.ndarray, slack: float = 0.0) -> bool:
    low, floor, high = np.percentile(points[..., 2].min((1, 2)), [5, 30, 60])
    level = -0.05 - slack < floor < 0.12 + slack and high - low < 0.15
    return bool(level and np.median(points[:, :, HIP, 2]) > 0.07)


def _evidence(points: np.ndarray) -> float:
    """Score z as up: the body is upright at times, and its lowest points are steady and bear its weight."""
    heights = points[..., 2]
    lowest = heights.min((1, 2))
    standing = np.clip((heights[:, :, SHOULDER] - heights[:, :, ANKLE]).mean(1), -0.5, 0.8).mean()
    upright = np.percentile(unit((points[:, :, SHOULDER] - points[:, :, HIP]).mean(1))[:, 2], 95)
    low, floor, high = np.percentile(lowest, [5, 30, 60])
    unsteady = min(high - low, 0.4)
    off_zero = np.clip(abs(floor) - 0.15, 0, 0.3)
    supports = (heights < lowest[:, None, None] + 0.2)[..., None]
    offsets = points[..., :2] - points[:, :, [HIP, SHOULDER], :2].mean((1, 2), keepdims=True)
    overhang = np.maximum(*(np.where(supports, way * offsets, np.inf).min((1, 2)) for way in (1, -1))).max(1)
    toppling = np.clip(np.percentile(overhang, 90) - 0.25, 0, 0.5)
    return 0.3 * standing + upright - 4 * unsteady - off_zero - 3 * toppling
