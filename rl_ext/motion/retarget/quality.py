"""How well a retargeted clip came out."""

from typing import NamedTuple

import numpy as np

from rl_ext.motion.retarget.figure import POINTS, SOLES, Figure
from rl_ext.motion.retarget.geometry import HIP, KNEE, SHOULDER, bone, dot, unit
from rl_ext.motion.retarget.ground import Contacts
from rl_ext.motion.retarget.performance import Performance

_CHUNK = 2048  # Frames at a time.
_JOLT = 450.0  # rad/s^2


class Quality(NamedTuple):
    """Lower is better."""

    limb_deg: float
    """Mean angle between the source's and the robot's thighs, shins, upper arms, forearms and trunk."""
    worst_limb_deg: float
    """The worst of them in each frame, 95th percentile."""
    slide_mm_s: float
    """Mean speed of a planted foot's slower end."""
    float_mm: float
    """Mean height of a planted foot."""
    floor_mm: float
    """The deepest that anything is in the floor."""
    overlap_mm: float
    """The deepest that the robot is in itself."""
    jolts_per_min: float
    """Sudden changes in a joint's speed. Real kicks count too."""

    @property
    def badness(self) -> float:
        """The largest figure as a multiple of what is still fine, so over 1 is worth a look."""
        return max(value / fine for value, fine in zip(self, FINE, strict=True))

    @property
    def poor(self) -> list[str]:
        """The figures that are worse than fine."""
        return [name for name, value, fine in zip(self._fields, self, FINE, strict=True) if value > fine]


FINE = Quality(8, 30, 40, 10, 20, 20, 60)


def measure(figure: Figure, poses: np.ndarray, performance: Performance, contacts: Contacts) -> Quality:
    probes, lows, overlap = [], [], 0.0
    for start in range(0, len(poses), _CHUNK):
        posed = figure.kinematics.pose(poses[start : start + _CHUNK], collide=True)
        heights = figure.stud_bottoms(posed)[..., 2]
        probes.append(figure.probe(posed))
        lows.append(np.column_stack([*(heights[:, foot].min(1) for foot in figure.supports[:2]), heights.min(1)]))
        overlap = max(overlap, -posed.overlaps.gaps.min(initial=0))
    probe = np.concatenate(probes)
    lowest = np.concatenate(lows)
    arms = bool(figure.arms)
    cosines = dot(_limb_directions(probe[:, :, POINTS], arms), _limb_directions(performance.points, arms))
    angles = np.degrees(np.arccos(cosines.clip(-1, 1)))
    planted = contacts.planted[:, :2] > 0.95
    slides = np.linalg.norm(np.diff(probe[:, :, SOLES, :2], axis=0), axis=-1).min(2) * performance.fps
    jolts = np.abs(np.diff(poses[:, 7:], 2, axis=0)).max(1) * performance.fps**2 > _JOLT
    figures = (
        angles.mean(),
        np.percentile(angles.max(1), 95),
        1000 * _mean(slides[planted[1:] & planted[:-1]]),
        1000 * _mean(lowest[:, :2][planted].clip(0)),
        1000 * max(-lowest[:, 2].min(), 0),
        1000 * overlap,
        (np.diff(jolts.astype(int), prepend=0) == 1).sum() * 60 * performance.fps / len(poses),
    )
    return Quality(*(round(float(figure), 2) for figure in figures))


def _mean(values: np.ndarray) -> float:
    return values.sum() / max(values.size, 1)


def _limb_directions(points: np.ndarray, arms: bool) -> np.ndarray:
    starts = (HIP, KNEE, SHOULDER, SHOULDER + 1) if arms else (HIP, KNEE)
    trunk = unit((points[:, :, SHOULDER] - points[:, :, HIP]).sum(1, keepdims=True))
    return np.concatenate([*(bone(points, start) for start in starts), trunk], axis=1)
