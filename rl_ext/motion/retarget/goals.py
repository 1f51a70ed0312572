"""What the robot should do in each frame, and how much each part of that matters.

A weight is the error, in radians of a limb's direction, that one unit of its own error is worth. Lengths are in legs.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from rl_ext.motion.retarget.figure import FEET, HANDS, HINGES, PROBES, Figure
from rl_ext.motion.retarget.geometry import (
    ANKLE,
    ELBOW,
    HIP,
    LIMBS,
    PALM,
    SHOULDER,
    bone,
    dot,
    leg_length,
    ramp,
    unit,
)
from rl_ext.motion.retarget.ground import Contacts
from rl_ext.motion.retarget.performance import Performance

_LIMB = 1.0
_TRUNK = 1.5
_GIRDLE = 0.8  # The line through the hips or the shoulders.
_HINGE = 0.2
_HAND = 0.3
_SWING_FOOT = 0.3
_HEADING = 0.7
_FLAT = 2.0
_HANDS_MEET = 5.0
_HIPS_ACROSS = 1.3
_HIPS_UP = 0.7
_PLANTED_FOOT = 30.0
_FOOT_LIFT = 4.0
_PLANTED_PART = 8.0
_FOOT_GRIP = 5.0  # Per leg a second.
_PART_GRIP = 3.0

_HUMAN_TWIST = 2.2  # rad. No forearm turns a hand further from the handshake pose.
_PALMS_TOUCH = 0.14  # Legs between the middles of two hands that touch. A robot's are thick.


class Aims(NamedTuple):
    """K vectors of the robot, each a weighted sum of its probes."""

    sums: np.ndarray  # [K, 2 PROBES]
    directions: np.ndarray  # [K], true where only the direction counts
    dofs: np.ndarray  # [K, N], 1 for the degrees of freedom that may serve the aim


class Goals(NamedTuple):
    """Arrays by frame. Lengths are the robot's, in metres, and weights are per metre."""

    vectors: np.ndarray  # [T, K, 3], for the aims
    weights: np.ndarray  # [T, K, 3]
    hips: np.ndarray  # [T, 3]
    heights: np.ndarray  # [T, 7], of the parts that can rest on the floor
    height_weights: np.ndarray  # [T, 7]
    grip_weights: np.ndarray  # [T, 8], on the move from each frame to the next
    palm_gaps: np.ndarray  # [T], the furthest that the palms should be apart
    palm_weights: np.ndarray  # [T]

    def at(self, frames: np.ndarray) -> "Goals":
        return Goals(*(array[frames] for array in self))


class _Builder:
    def __init__(self, figure: Figure, frames: int) -> None:
        self._frames = frames
        self._size = figure.kinematics.moves.shape[1]
        self.aims: list[tuple[np.ndarray, bool, np.ndarray]] = []
        self.goals: list[tuple[np.ndarray, np.ndarray]] = []

    def add(
        self,
        probes: dict[tuple[int, int], float],
        goal: np.ndarray,
        weight: np.ndarray | float,
        *,
        direction: bool = True,
        joints: np.ndarray | None = None,
    ) -> None:
        """Aim the sum of `probes`, which maps (side, probe) to a factor, at `goal` [T, 3]. `joints` alone serve it."""
        factors = np.zeros((2, PROBES))
        for probe, factor in probes.items():
            factors[probe] = factor
        dofs = np.ones(self._size) if joints is None else np.isin(np.arange(self._size), 6 + joints)
        self.aims.append((factors.ravel(), direction, dofs))
        self.goals.append((unit(goal) if direction else goal, np.broadcast_to(weight, (self._frames, 3))))


def set_goals(figure: Figure, performance: Performance, contacts: Contacts) -> tuple[Aims, Goals]:
    scale = figure.leg / leg_length(performance.points)
    hips = hips_path(figure, performance)
    builder = _Builder(figure, len(performance))
    _aim_body(builder, figure, performance)
    _aim_feet(builder, figure, performance, contacts.planted[:, :2])
    if figure.arms:
        _aim_hands(builder, figure, performance)
    hips_weight = np.array([_HIPS_ACROSS, _HIPS_ACROSS, _HIPS_UP]) / figure.leg
    builder.add({(0, HIP): 0.5, (1, HIP): 0.5}, hips, hips_weight, direction=False)

    # Weights enter squared and these are large, so a part that is half planted must get far less than half.
    planted = contacts.planted**3 * figure.supports.any(1)
    lifts = contacts.foot_heights * (1 - contacts.planted[:, :2])
    foot_weights = np.maximum(_PLANTED_FOOT * planted[:, :2], _FOOT_LIFT * ramp(lifts, 0.25, 0.05))
    grips = contacts.grips**3
    grips[:, 6:] *= bool(figure.arms)
    palm_gaps = np.linalg.norm(performance.points[:, 0, PALM] - performance.points[:, 1, PALM], axis=1)
    vectors, weights = (np.stack(column, axis=1) for column in zip(*builder.goals, strict=True))
    goals = Goals(
        vectors=vectors,
        weights=weights,
        hips=hips,
        heights=np.pad(scale * lifts, ((0, 0), (0, 5))),
        height_weights=np.hstack([foot_weights, _PLANTED_PART * planted[:, 2:]]) / figure.leg,
        grip_weights=grips * np.repeat([_FOOT_GRIP, _PART_GRIP], 4) * performance.fps / figure.leg,
        palm_gaps=np.maximum(scale * palm_gaps, _PALMS_TOUCH * figure.leg),
        palm_weights=_HANDS_MEET * ramp(palm_gaps, 0.28, 0.12) * bool(figure.arms) / figure.leg,
    )
    return Aims(*map(np.array, zip(*builder.aims, strict=True))), goals


def placement(figure: Figure, performance: Performance) -> tuple[float, np.ndarray]:
    """Return the scale and then the shift [3] that take the performer to the robot, which starts at the origin."""
    scale = figure.leg / leg_length(performance.points)
    return scale, -scale * performance.points[0, :, HIP].mean(0) * [1, 1, 0]


def hips_path(figure: Figure, performance: Performance) -> np.ndarray:
    scale, shift = placement(figure, performance)
    ankle_height = dot(performance.points[:, :, ANKLE] - performance.soles[:, :, 0], performance.feet[..., 2]).mean()
    shift[2] = figure.ankle_height - scale * ankle_height
    return scale * performance.points[:, :, HIP].mean(1) + shift


def _aim_body(builder: _Builder, figure: Figure, performance: Performance) -> None:
    points = performance.points
    for kind, base in enumerate(LIMBS[: 2 if figure.arms else 1]):
        for side in range(2):
            for start in (base, base + 1):
                goal = points[:, side, start + 1] - points[:, side, start]
                builder.add({(side, start + 1): 1, (side, start): -1}, goal, _LIMB)
            axis = performance.hinges[:, side, kind]
            builder.add({(side, HINGES.start + kind): 1}, axis, _HINGE * np.linalg.norm(axis, axis=1, keepdims=True))
    for girdle in LIMBS:
        builder.add({(0, girdle): 1, (1, girdle): -1}, points[:, 0, girdle] - points[:, 1, girdle], _GIRDLE)
    trunk = {(0, SHOULDER): 1.0, (1, SHOULDER): 1.0, (0, HIP): -1.0, (1, HIP): -1.0}
    builder.add(trunk, (points[:, :, SHOULDER] - points[:, :, HIP]).sum(1), _TRUNK)


def _aim_feet(builder: _Builder, figure: Figure, performance: Performance, planted: np.ndarray) -> None:
    """A planted foot that is nearly flat is made flat. One on its toes keeps its pitch, but not its roll."""
    for side, leg in enumerate(figure.legs):
        forward, left, up = performance.feet[:, side].transpose(2, 0, 1)
        tilt = np.arccos(up[:, 2].clip(-1, 1))
        down = gaussian_filter1d(planted[:, side], 0.03 * performance.fps, mode="nearest")
        flat = down * ramp(tilt, 0.55, 0.2)
        levelling = Rotation.from_rotvec(unit(np.cross(up, [0, 0, 1])) * (flat * tilt)[:, None])
        forward = levelling.apply(forward)
        left = levelling.apply(left)
        level = down * ramp(np.abs(left[:, 2]), 0.7, 0.4)
        left[:, 2] *= 1 - level
        heading = _SWING_FOOT + (_HEADING - _SWING_FOOT) * down
        # Flatness is the ankle's to give: pitch with its first joint, and roll with a second.
        for probe, goal, share in ((0, forward, flat), (1, left, level)):
            vertical = (_SWING_FOOT + (_FLAT - _SWING_FOOT) * share) * (len(leg.end_joints) > probe)
            weight = np.column_stack([heading, heading, vertical]) * bool(len(leg.end_joints))
            builder.add({(side, FEET.start + probe): 1}, goal, weight)


def _aim_hands(builder: _Builder, figure: Figure, performance: Performance) -> None:
    for side, arm in enumerate(figure.arms):
        axes = (performance.hands[:, side, 0], _sound_thumb(performance, side))
        for probe in range(2 if len(arm.end_joints) else 0):  # A wrist at its limit must not drag the arm along.
            builder.add({(side, HANDS.start + probe): 1}, axes[probe], _HAND, joints=arm.end_joints)


def _sound_thumb(performance: Performance, side: int) -> np.ndarray:
    """Bridge the frames in which a capture has the hand back to front. A wrist would flip from limit to limit."""
    fingers, thumb = performance.hands[:, side].swapaxes(0, 1)
    hinge = performance.hinges[:, side, 1]
    forearm = bone(performance.points, ELBOW)[:, side]
    bend = Rotation.from_rotvec(
        unit(np.cross(forearm, fingers)) * np.arccos(dot(forearm, fingers).clip(-1, 1))[:, None]
    )
    handshake = bend.apply(np.cross(hinge, forearm))
    twist = np.arctan2(dot(np.cross(handshake, thumb), fingers), dot(handshake, thumb))
    frames = np.arange(len(twist))
    sound = np.abs(twist) < _HUMAN_TWIST
    bridged = np.interp(frames, frames[sound], twist[sound]) if sound.any() else 0 * twist
    excess = (twist - bridged) * (np.linalg.norm(hinge, axis=1) > 0.5)
    return Rotation.from_rotvec(-excess[:, None] * unit(fingers)).apply(thumb)
