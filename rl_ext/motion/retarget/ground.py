"""Where the floor is, and which parts of a performer rest on it."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, minimum_filter1d, percentile_filter

from rl_ext.motion.retarget.geometry import ANKLE, HIP, KNEE, PALM, SHOULDER, WRIST, interpolate, ramp, velocity
from rl_ext.motion.retarget.performance import Performance

_FLOOR_SPAN = 3.0  # s. No flight fills four fifths of it.
_STILL = 0.25  # m/s. Planted feet are this fast in good captures.
_SLIDING = 0.5  # m/s
_LOW = 0.065  # m. Planted feet are this far off the floor in good captures.
_LIFTED = 0.11  # m


class Contacts(NamedTuple):
    """Shares from 0 to 1, which change smoothly in time."""

    planted: np.ndarray
    """[T, 7]: whether the feet, the knees, the hands and the trunk rest on the floor."""
    grips: np.ndarray
    """[T, 8]: whether the left heel and toe, the right ones, the knees and the palms stay put until the next frame."""
    foot_heights: np.ndarray
    """[T, 2], m. Zero when planted."""


def grounded(performance: Performance, floor: float | None, notes: list[str]) -> tuple[Performance, float]:
    """Put the floor at zero, and return where it was. Unless it is given it may drift, as it does in video."""
    heights = np.full(len(performance), floor)
    if floor is None:
        heights = _floor_heights(performance)
        if np.ptp(heights) > 0.15:
            notes.append(f"its floor rises or falls by {np.ptp(heights):.2f} m, which is levelled (--floor keeps it)")
    return performance.moved(heights[:, None] * [0, 0, -1]), float(np.median(heights))


def _floor_heights(performance: Performance) -> np.ndarray:
    """Whatever is lowest while the body stands is on the floor. Between such times, it is there now and then."""
    fps = performance.fps
    lowest = performance.lowest()
    span = round(_FLOOR_SPAN * fps)
    rough = percentile_filter(np.pad(lowest, span, mode="symmetric"), 20, span)[span:-span]
    rough = gaussian_filter1d(rough, span / 6, mode="nearest")
    speeds = np.linalg.norm(velocity(performance.soles, fps), axis=-1).min(2)
    falling = velocity(velocity(performance.points[:, :, HIP, 2].mean(1), fps), fps) < -4  # As at the top of a jump.
    stands = ((speeds < _STILL) & (performance.foot_clearance() < lowest[:, None] + 0.03)).any(1) & ~falling
    stands = minimum_filter1d(stands.astype(float), round(0.2 * fps) | 1, mode="constant")
    shown, share = gaussian_filter1d([stands * (lowest - rough), stands], 0.2 * fps, mode="nearest")
    return rough + shown / (share + 0.1)


def with_true_travel(performance: Performance, borrowed: bool, notes: list[str]) -> Performance:
    """Make the body travel as far as its steps take it, if it stays in place or has bones that are not its own."""
    hips = performance.points[:, :, HIP].mean(1)
    if np.ptp(hips, axis=0).max() < 0.1 and borrowed and _is_pinned(performance):
        performance = performance.moved(performance.lowest()[:, None] * [0, 0, -1])
        notes.append("it holds no translation, so it is stood on the floor in every frame")
    travel = velocity(hips, performance.fps)[:, :2]
    slip = _support_velocity(performance)
    in_place = np.ptp(hips[:, :2], axis=0).max() < 0.3 and np.linalg.norm(np.median(slip, axis=0)) > 0.3
    if in_place:
        notes.append("it steps in place, as on a treadmill, so its travel is taken from its feet")
        path = -np.cumsum(gaussian_filter1d(slip, 0.3 * performance.fps, axis=0), axis=0) / performance.fps
        return performance.moved(np.pad(path, ((0, 0), (0, 1))))
    moving = np.linalg.norm(travel, axis=1) > 0.4
    if not borrowed or moving.sum() < performance.fps:
        return performance
    excess = np.median((slip * travel)[moving].sum(1) / np.square(travel[moving]).sum(1))
    scale = float(np.clip(1 - excess, 0.75, 1.3))
    notes.append(f"its travel is scaled by {scale:.2f} to fit its steps")
    return performance.moved((scale - 1) * (hips - hips[0]) * [1, 1, 0])


def _is_pinned(performance: Performance) -> bool:
    return bool(np.ptp(performance.joints[:, 0], axis=0).max() == 0)


def _support_velocity(performance: Performance) -> np.ndarray:
    """Return the horizontal velocity [T, 2] of the lowest point of the soles, bridged over flights."""
    soles = performance.soles.reshape(-1, 4, 3)
    frames = np.arange(len(soles))
    lowest = soles[..., 2].argmin(1)
    slip = velocity(soles, performance.fps)[frames, lowest, :2]
    heights = soles[frames, lowest, 2]
    down = heights <= np.percentile(heights, 20) + 0.03
    return np.column_stack([np.interp(frames, frames[down], column[down]) for column in slip.T])


def find_contacts(performance: Performance) -> Contacts:
    """A part is planted when it is low and still. The performance is grounded."""
    fps = performance.fps
    speeds = np.linalg.norm(velocity(performance.points, fps), axis=-1)  # [T, 2, 7]
    sole_speeds = np.linalg.norm(velocity(performance.soles, fps), axis=-1)  # [T, 2, 2]
    sole_heights = performance.soles[..., 2]
    # A runner's foot is down for a few frames, and never shows as quite still.
    allowance = 0.12 * speeds[:, :, HIP].mean(1, keepdims=True)

    def resting(height: np.ndarray, speed: np.ndarray) -> np.ndarray:
        return ramp(height, _LIFTED, _LOW) * ramp(speed - allowance, _SLIDING, _STILL)

    feet = resting(performance.foot_clearance(), np.minimum(sole_speeds.min(2), speeds[:, :, ANKLE]))
    knees = resting(performance.clearance(KNEE) + 0.03, speeds[:, :, KNEE])
    hand_heights = np.minimum(performance.clearance(WRIST), performance.clearance(PALM))
    hands = resting(hand_heights + 0.02, np.minimum(speeds[:, :, WRIST], speeds[:, :, PALM]))
    trunk_height = np.minimum(performance.clearance(HIP), performance.clearance(SHOULDER)).min(1, keepdims=True)
    trunk = ramp(trunk_height, 0.09, 0.03)

    # A foot pivots on its lower and slower end. The other end holds too when it is quite still.
    toe_lead = -_between(np.diff(sole_speeds, axis=2) / 0.1 + np.diff(sole_heights, axis=2) / 0.02)
    pivots = ramp(np.concatenate([-toe_lead, toe_lead], axis=2), -1, 0)
    ends = _throughout(feet)[..., None] * np.maximum(pivots, ramp(_between(sole_speeds), 0.15, 0.05))
    return Contacts(
        planted=np.hstack([feet, knees, hands, trunk]),
        grips=np.hstack([ends.reshape(-1, 4), _throughout(knees), _throughout(hands)]),
        foot_heights=_above_own_floor(performance.foot_clearance(), feet),
    )


def _between(values: np.ndarray) -> np.ndarray:
    """Return the mean of each frame and the next."""
    return interpolate(values, np.arange(len(values)) + 0.5)


def _throughout(shares: np.ndarray) -> np.ndarray:
    """Return the lesser of each frame and the next."""
    return np.minimum(shares, np.concatenate([shares[1:], shares[-1:]]))


def _above_own_floor(heights: np.ndarray, planted: np.ndarray) -> np.ndarray:
    """Measure each foot [T, 2] from where it was last planted and will be next, so that it lands with no jolt."""
    frames = np.arange(len(heights))
    floors = [
        np.interp(frames, frames[down], height[down]) if down.any() else 0 * height
        for height, down in zip(heights.T, planted.T > 0.9, strict=True)
    ]
    return np.maximum(heights - np.transpose(floors), 0)
