"""The axes of a human's knees, elbows, feet and hands.

Skeletons disagree on what zero angles mean, so each axis is found in its joint's own frame from the motion itself.
"""

import numpy as np

from rl_ext.motion.retarget.geometry import across, dot, ramp, unit, upright_frame, velocity
from rl_ext.motion.retarget.roles import Side
from rl_ext.motion.retarget.skeleton import Skeleton

_TOE_DIP = np.radians(22)  # How far the line from ankle to toe points down in a flat foot, in most skeletons.


def hinge_axis(skeleton: Skeleton, base: int, middle: int, end: int) -> np.ndarray:
    """Return the axis [T, 3] that a limb bends about. It is shorter than 1 where it is in doubt.

    A straight limb shows no axis, so it keeps the one that its upper bone has when it is bent.
    """
    upper = unit(skeleton.positions[:, middle] - skeleton.positions[:, base])
    lower = unit(skeleton.positions[:, end] - skeleton.positions[:, middle])
    bend = np.cross(upper, lower)
    carrier = max(base, skeleton.parents[middle])  # A twist bone, if there is one.
    usual = skeleton.seen_from(carrier, bend).mean(0)
    usual *= 0.3 / np.maximum(np.linalg.norm(usual), 0.05)
    axis = bend + across(skeleton.rotations[:, carrier] @ usual, upper)
    return axis / np.maximum(np.linalg.norm(axis, axis=1, keepdims=True), 0.3)


def foot_frame(skeleton: Skeleton, side: Side, left_w: np.ndarray, leg: float) -> np.ndarray:
    """Return the sole's forward, left and up [T, 3, 3]. The skeleton has z up, and `left_w` is its hip line."""
    ankle = skeleton.positions[:, side.ankle]
    rotations = skeleton.rotations[:, side.ankle]
    shin = unit(skeleton.seen_from(side.ankle, skeleton.positions[:, side.knee] - ankle).mean(0))
    if side.toe is None:
        toe = unit(np.cross(skeleton.seen_from(side.ankle, left_w).mean(0), shin))
        guess = shin
    else:
        toe = unit(skeleton.offset(side.ankle, side.toe))
        guess = np.cos(_TOE_DIP) * unit(across(shin, toe)) - np.sin(_TOE_DIP) * toe
    # A foot that is low, still and roughly level is flat, which shows its true up.
    low = ramp((ankle[:, 2] - np.percentile(ankle[:, 2], 10)) / leg, 0.05, 0.01)
    still = ramp(np.linalg.norm(velocity(ankle, skeleton.fps), axis=1) / leg, 0.8, 0.1)
    level = ramp((rotations @ guess)[:, 2], np.cos(0.7), np.cos(0.45))
    up = unit((low * still * level) @ rotations[:, 2] / skeleton.fps + 0.01 * guess)
    return rotations @ upright_frame(np.cross(up, toe), up)


def hand_axes(skeleton: Skeleton, side: Side, elbow_axis: np.ndarray, rest_forward: np.ndarray | None) -> np.ndarray:
    """Return the directions of the fingers and of the thumb's edge, [T, 2, 3]."""
    forearm_w = skeleton.positions[:, side.wrist] - skeleton.positions[:, side.elbow]
    near = 0.15 * skeleton.distance(side.wrist, side.elbow)
    # In CMU's skeleton the wrist only twists, and the hand bends at the next joint.
    bases = [joint for joint in skeleton.children(side.wrist) if "fingerbase" in skeleton.names[joint].lower()]
    wrist = bases[0] if bases else side.wrist
    offsets = {joint: skeleton.offset(wrist, joint) for joint in skeleton.descendants(wrist)}
    far = {joint: offset for joint, offset in offsets.items() if np.linalg.norm(offset) > near}

    def first(word: str) -> np.ndarray | None:
        return next((offset for joint, offset in far.items() if word in skeleton.names[joint].lower()), None)

    # Knuckles, not finger tips, which curl.
    knuckles = [
        offset
        for joint, offset in far.items()
        if skeleton.parents[joint] not in far and "thumb" not in skeleton.names[joint].lower()
    ]
    fingers = unit(np.mean(knuckles, axis=0) if knuckles else skeleton.seen_from(wrist, forearm_w).mean(0))
    index, little, thumb = map(first, ("index", "pinky", "thumb"))
    if index is not None and little is not None:
        edge = index - little
    elif rest_forward is not None:  # With the arms out or down, thumbs point forward.
        edge = rest_forward
    elif thumb is not None:
        edge = thumb
    else:  # On average the thumb is on the side that the elbow bends to, as in a handshake.
        edge = skeleton.seen_from(wrist, np.cross(elbow_axis, forearm_w)).mean(0)
    axes = np.stack([fingers, unit(across(edge, fingers))])
    return np.einsum("tij,aj->tai", skeleton.rotations[:, wrist], axes)


def forward_at_rest(skeleton: Skeleton, sides: list[Side]) -> np.ndarray | None:
    """Return the way the skeleton faces when all angles are zero, or None if that is no standing pose."""
    hips, ankles, shoulders, wrists = (
        np.array([skeleton.rest_position(getattr(side, part)) for side in sides])
        for part in ("hip", "ankle", "shoulder", "wrist")
    )
    frame = upright_frame(hips[0] - hips[1], (shoulders - hips).mean(0))
    legs = unit(ankles - hips) @ frame
    arms = unit(wrists - shoulders) @ frame
    stands = (legs[:, 2] < -0.8).all() and (np.abs(arms[:, 0]) < 0.5).all() and (arms[:, 2] < 0.5).all()
    square = dot(unit(shoulders[0] - shoulders[1]), frame[:, 1]) > 0.9
    return frame[:, 0] if stands and square else None
