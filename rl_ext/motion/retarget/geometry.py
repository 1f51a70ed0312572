"""The landmarks that humans and robots share, and a little vector maths."""

import numpy as np

SIDES = ("left", "right")
HIP, KNEE, ANKLE, SHOULDER, ELBOW, WRIST, PALM = range(7)
"""Landmarks are arrays [..., side, landmark, 3]. Those of a limb are adjacent, so it is named by its first."""
LIMBS = (HIP, SHOULDER)
ADULT_LEG = 0.84
"""Thigh plus shin, m."""


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale to length 1. Zero stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i", a, b)


def across(vectors: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Return the part of `vectors` at right angles to the unit vector `axis`."""
    return vectors - dot(vectors, axis)[..., None] * axis


def upright_frame(left: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return rotations [..., 3, 3] whose columns are forward, left and up. `up` is kept exactly."""
    up = unit(up)
    left = unit(across(left, up))
    return np.stack([np.cross(left, up), left, up], axis=-1)


def ramp(values: np.ndarray, zero: np.ndarray | float, one: np.ndarray | float) -> np.ndarray:
    """Go smoothly from 0 to 1 as `values` go from `zero` to `one`."""
    share = np.clip((values - zero) / (one - zero), 0, 1)
    return share**2 * (3 - 2 * share)


def bone(points: np.ndarray, start: int) -> np.ndarray:
    """Return the direction from the landmark `start` to the next, [..., side, 3]."""
    return unit(points[..., start + 1, :] - points[..., start, :])


def leg_length(points: np.ndarray) -> float:
    """Return thigh plus shin."""
    bones = np.diff(points[..., HIP : ANKLE + 1, :], axis=-2)
    return float(np.linalg.norm(bones, axis=-1).sum(-1).mean())


def interpolate(values: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return `values` [T, ...] at fractional `frames`, which are clamped to the clip."""
    frames = np.clip(frames, 0, len(values) - 1)
    before = np.minimum(frames.astype(int), len(values) - 2)
    blend = (frames - before).reshape(-1, *[1] * (values.ndim - 1))
    return (1 - blend) * values[before] + blend * values[before + 1]


def velocity(values: np.ndarray, fps: float) -> np.ndarray:
    """Differentiate over a fifteenth of a second, so that noise counts alike at every rate."""
    frames = np.arange(len(values))
    later = np.minimum(frames + fps / 30, frames[-1])
    earlier = np.maximum(frames - fps / 30, 0)
    seconds = ((later - earlier) / fps).reshape(-1, *[1] * (values.ndim - 1))
    return (interpolate(values, later) - interpolate(values, earlier)) / seconds
