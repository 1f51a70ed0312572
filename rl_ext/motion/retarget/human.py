"""From a skeleton in any units and axes to a performance on the floor."""

from dataclasses import replace
from math import comb
from typing import NamedTuple

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.retarget import anatomy, ground, roles
from rl_ext.motion.retarget.geometry import ADULT_LEG, ANKLE, HIP, WRIST, bone, dot, leg_length, unit
from rl_ext.motion.retarget.options import HumanOptions
from rl_ext.motion.retarget.performance import Performance
from rl_ext.motion.retarget.roles import Side
from rl_ext.motion.retarget.skeleton import Skeleton
from rl_ext.motion.retarget.vertical import find_up, to_z_up

_UNITS = {"m": 1.0, "dm": 0.1, "0.0564 m (CMU's)": 0.056444, "inches": 0.0254, "cm": 0.01, "mm": 0.001}
_JITTER = 0.003  # m
_STEADY = 0.04  # m/s
_MOST_SMOOTHING = 0.07  # s
# As shares of the leg.
_ANKLE_HEIGHT = 0.085
_HEEL = -0.05
_BALL = 0.16
_PALM = 0.10


class Told(NamedTuple):
    """How a file was read."""

    layout: str
    joints: str
    up: str
    unit: str
    floor: float
    """In the file's units."""
    notes: list[str]
    """What was assumed or changed."""


def perform(skeleton: Skeleton, options: HumanOptions) -> tuple[Performance, Told]:
    notes = list(skeleton.notes)
    sides = roles.find_roles(skeleton, options.named_joints)
    skeleton = _without_calibration_pose(skeleton, sides, notes)
    if _is_mirrored(skeleton, sides):
        sides.reverse()
        notes.append("its left limbs are on its right, so the sides are taken from its shape and not its names")
    points = _landmarks(skeleton, sides)
    leg = leg_length(points)
    metres = options.unit or ADULT_LEG / leg
    require(0.2 < leg * metres < 2, f"With --unit {metres:g} its legs are {leg * metres:.3g} m long. Leave it out.")
    up = options.up or find_up(points / leg, skeleton.usual_up)
    turn = to_z_up(up)
    skeleton = replace(skeleton, positions=metres * skeleton.positions @ turn.T, rotations=turn @ skeleton.rotations)
    performance = _without_jitter(_reduce(skeleton, sides), notes)
    performance = ground.with_true_travel(performance, skeleton.borrowed, notes)
    performance, floor = ground.grounded(performance, None if options.floor is None else options.floor * metres, notes)
    joints = roles.describe(skeleton, sides)
    return performance, Told(skeleton.layout, joints, up, _unit_name(metres, options), round(floor / metres, 3), notes)


def _landmarks(skeleton: Skeleton, sides: list[Side]) -> np.ndarray:
    """Return all but the palms, [T, 2, 6, 3]."""
    return skeleton.positions[:, np.array([side[:6] for side in sides])]


def _unit_name(metres: float, options: HumanOptions) -> str:
    if options.unit:
        return f"{metres:g} m"
    name = min(_UNITS, key=lambda name: abs(np.log(_UNITS[name] / metres)))
    return name if 0.75 < _UNITS[name] / metres < 1.3 else f"about {metres:.2g} m"


def _without_calibration_pose(skeleton: Skeleton, sides: list[Side], notes: list[str]) -> Skeleton:
    """Replace a T-pose that an exporter put first by the first real frame, which keeps the frames' numbers."""
    points = _landmarks(skeleton, sides)[:8]
    steps = np.linalg.norm(np.diff(points, axis=0), axis=-1).mean((1, 2)) / leg_length(points)
    cuts = [frame + 1 for frame in range(min(3, len(steps) - 1)) if steps[frame] > 0.06 + 3 * steps[frame + 1]]
    if not cuts:
        return skeleton
    notes.append(f"it starts with a calibration pose, which is replaced by frame {cuts[-1]}")
    frames = np.maximum(np.arange(len(skeleton.positions)), cuts[-1])
    return replace(skeleton, positions=skeleton.positions[frames], rotations=skeleton.rotations[frames])


def _without_jitter(performance: Performance, notes: list[str]) -> Performance:
    """Estimates from video can shake so much that no foot looks still. Smooth just enough that they do."""
    if len(performance) < 20:
        return performance
    # White noise gives the same estimate of its spread from differences of any order. Fast feet give less from more.
    rough, noise = (
        np.median(np.abs(np.diff(performance.points[:, :, ANKLE], n, axis=0))) / (0.6745 * np.sqrt(comb(2 * n, n)))
        for n in (2, 6)
    )
    if noise < max(_JITTER, 0.6 * rough):
        return performance
    # A Gaussian of w frames leaves a spread of speeds of noise * fps / (2.66 w^1.5).
    frames = min((noise * performance.fps / (2.66 * _STEADY)) ** (2 / 3), _MOST_SMOOTHING * performance.fps)
    notes.append(f"its feet shake by {1000 * noise:.0f} mm from frame to frame, so it is smoothed")
    return performance.smoothed(frames)


def _is_mirrored(skeleton: Skeleton, sides: list[Side]) -> bool:
    """Knees bend about an axis that points left, and so do toes from the shin. A left-handed export reverses both."""
    points = _landmarks(skeleton, sides)
    left = unit(points[:, :1, HIP] - points[:, 1:, HIP])
    shins = bone(points, HIP + 1)
    toes = skeleton.positions[:, [side.ankle if side.toe is None else side.toe for side in sides]]
    axes = np.cross(bone(points, HIP), shins) + np.cross(unit(toes - points[:, :, ANKLE]), shins)
    return bool(dot(axes, left).mean() < -0.2)


def _reduce(skeleton: Skeleton, sides: list[Side]) -> Performance:
    points = _landmarks(skeleton, sides)
    leg = leg_length(points)
    left = unit(points[:, 0, HIP] - points[:, 1, HIP])
    rest_forward = anatomy.forward_at_rest(skeleton, sides)
    hinges, feet, hands = [], [], []
    for side in sides:
        knee = anatomy.hinge_axis(skeleton, side.hip, side.knee, side.ankle)
        elbow = anatomy.hinge_axis(skeleton, side.shoulder, side.elbow, side.wrist)
        hinges.append(np.stack([knee, elbow], axis=1))
        feet.append(anatomy.foot_frame(skeleton, side, left, leg))
        hands.append(anatomy.hand_axes(skeleton, side, elbow, rest_forward))
    foot_frames = np.stack(feet, axis=1)
    hand_axes = np.stack(hands, axis=1)
    palms = points[:, :, WRIST] + _PALM * leg * hand_axes[:, :, 0]
    sole_b = leg * np.array([[_HEEL, 0, -_ANKLE_HEIGHT], [_BALL, 0, -_ANKLE_HEIGHT]])
    return Performance(
        fps=skeleton.fps,
        points=np.concatenate([points, palms[:, :, None]], axis=2),
        hinges=np.stack(hinges, axis=1),
        feet=foot_frames,
        hands=hand_axes,
        soles=points[:, :, ANKLE, None] + sole_b @ foot_frames.swapaxes(-1, -2),
        joints=skeleton.positions,
        bones=_body_bones(skeleton, sides),
    )


def _body_bones(skeleton: Skeleton, sides: list[Side]) -> np.ndarray:
    """Leave out the bones above the pelvis, such as one from an extra root on the floor."""
    above_right = skeleton.ancestors(sides[1].hip)
    pelvis = next((joint for joint in skeleton.ancestors(sides[0].hip) if joint in above_right), 0)
    outside = {-1, *skeleton.ancestors(pelvis)}
    return np.array([[parent, joint] for joint, parent in enumerate(skeleton.parents) if parent not in outside])
