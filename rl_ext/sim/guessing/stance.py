"""A pose to stand in: a keyframe of the model's, or bent knees."""

import re

import mujoco
import numpy as np
from scipy.optimize import least_squares

from rl_ext.sim.guessing.anatomy import Leg, middle_joint, pitch_joints
from rl_ext.sim.guessing.figure import Figure
from rl_ext.sim.reading.repair import Keyframes

_STANDING = ("knees?_bent|bent_knees?", "^home$", "^stand(ing)?$", "^(home|stand|init|default|nominal|ready|key0)")
_NOT_STANDING = re.compile(r"down|sit|lie|lying|crouch|hand|foot|fold|prone|supine|recover|sleep|rest", re.IGNORECASE)
_BIPED_BEND = 0.8  # rad, at the knee.
_MANY_LEGS_BEND = 1.5
_STRAIGHT = 0.55  # A straighter knee hardly lifts its foot as it bends, so a policy does not find stepping.
_LIMIT_MARGIN = 0.02  # Of a joint's range.


def standing_keyframe(keyframes: Keyframes) -> str | None:
    """Return the name of the keyframe that most likely stands."""
    for pattern in _STANDING:
        if name := next((name for name in keyframes if re.search(pattern, name, re.IGNORECASE)), None):
            return name
    return next((name for name in keyframes if not _NOT_STANDING.search(name)), None)


def resting_qpos(figure: Figure, keyframe: dict[str, np.ndarray]) -> np.ndarray:
    """Return the keyframe's pose, or else the model's own. A joint that cannot be there is at mid-range."""
    model = figure.model
    qpos = np.r_[0, 0, 0, 1, 0, 0, 0, model.qpos0[7:]]
    for joint in figure.scalar_joints:
        address = model.jnt_qposadr[joint]
        low, high = figure.limits[joint]
        if model.joint(joint).name in keyframe:
            qpos[address] = np.clip(keyframe[model.joint(joint).name][0], low, high)
        elif not low <= model.qpos0[address] <= high:
            nearest = np.clip(qpos[address], low, high)
            qpos[address] = nearest if abs(nearest - qpos[address]) < 0.1 * (high - low) else (low + high) / 2
            if not (model.eq_type == mujoco.mjtEq.mjEQ_CONNECT).any():  # A linkage may hold the joint above.
                _offset_above(figure, joint, qpos)
    return qpos


def has_straight_knees(figure: Figure, legs: list[Leg]) -> bool:
    knees = [_knee(figure, leg) for leg in legs]
    return all(knee is not None and abs(knee[1]) < _STRAIGHT for knee in knees)


def bend_legs(figure: Figure, legs: list[Leg], keep_knees: bool) -> None:
    """Pose `figure` with bent knees and level feet, about its centre of mass."""
    model, data = figure.model, figure.data
    joints = [joint for leg in legs for joint in leg.joints]
    start = data.qpos.copy()
    addresses = model.jnt_qposadr[joints]
    wanted = _BIPED_BEND if len(legs) <= 2 else _MANY_LEGS_BEND
    knees = dict(filter(None, (_bent_knee(figure, leg, wanted) for leg in legs)))
    knees = {knee: start[model.jnt_qposadr[knee]] if keep_knees else angle for knee, angle in knees.items()}
    hips = np.array([data.xanchor[(pitch_joints(figure, leg.joints) or leg.joints)[0]] for leg in legs])
    tips = np.array([leg.tip(figure) for leg in legs])
    length = np.mean([leg.length(figure) for leg in legs])
    feet = [leg.foot for leg in legs]
    tips_b = np.einsum("fij,fi->fj", data.xmat[feet].reshape(-1, 3, 3), tips - data.xpos[feet])
    flat = [leg.foot for leg in legs if _has_ankle(figure, leg, len(legs))]
    ups_b = _sole_normals(figure, flat)
    belly = figure.lowest(np.flatnonzero(model.body_weldid == 1))
    under_hips = len(knees) == len(legs)

    def misses(angles: np.ndarray) -> np.ndarray:
        qpos = start.copy()
        qpos[addresses] = angles
        figure.place(qpos)
        now = data.xpos[feet] + np.einsum("fij,fj->fi", data.xmat[feet].reshape(-1, 3, 3), tips_b)
        heights = np.array([figure.lowest([leg.foot, *leg.toes]) for leg in legs])
        ahead = now[:, 0] - (hips if under_hips else tips)[:, 0]
        distances = [
            10 * (heights - heights.mean()),
            [10 * max(0, heights.mean() - min(belly, 0) + 0.25 * length)],  # The belly clears the floor.
            ahead - ahead.mean(),
            (now[:, 1] - tips[:, 1]) * (1 if under_hips else 0.1),
            [3 * (now[:, 0].mean() - data.subtree_com[1, 0]) * under_hips],
        ]
        tilts = np.einsum("fij,fj->fi", data.xmat[flat].reshape(-1, 3, 3), ups_b)[:, :2]
        bends = [qpos[model.jnt_qposadr[knee]] - angle for knee, angle in knees.items()]
        return np.r_[np.concatenate(distances) / length, 10 * tilts.ravel(), bends, 0.03 * (angles - start[addresses])]

    low, high = figure.limits[joints].T
    margin = np.nan_to_num(_LIMIT_MARGIN * (high - low), posinf=0)
    low = np.minimum(low + margin, start[addresses] - 1e-9)
    high = np.maximum(high - margin, start[addresses] + 1e-9)
    guess = [knees.get(joint, angle) for joint, angle in zip(joints, start[addresses], strict=True)]
    misses(least_squares(misses, np.clip(guess, low, high), bounds=(low, high), max_nfev=60).x)


def _sole_normals(figure: Figure, feet: list[int]) -> np.ndarray:
    """Return which way is up for each foot, in its frame: as in the model's zero pose, if that is nearly as now."""
    qpos = figure.data.qpos.copy()
    now = figure.data.xmat[feet, 6:]
    figure.place(np.r_[qpos[:7], figure.model.qpos0[7:]])
    drawn = figure.data.xmat[feet, 6:]
    figure.place(qpos)
    return np.where((now * drawn).sum(1, keepdims=True) > 0.95, drawn, now)


def _offset_above(figure: Figure, joint: int, qpos: np.ndarray) -> None:
    """Turn the parallel joint above a bent one back by half, so that the limb points where it did."""
    model, axes = figure.model, figure.data.xaxis
    above = [other for other in figure.joints(figure.path(model.jnt_bodyid[joint])) if other < joint]
    if above and above[-1] in figure.scalar_joints and abs(sense := axes[above[-1]] @ axes[joint]) > 0.9:
        own, other = model.jnt_qposadr[[joint, above[-1]]]
        qpos[other] = np.clip(qpos[other] - sense * (qpos[own] - model.qpos0[own]) / 2, *figure.limits[above[-1]])


def _knee(figure: Figure, leg: Leg) -> tuple[int, float] | None:
    """Return a leg's knee, and the turn about y from its thigh to its shin. A human's is positive."""
    pitches = pitch_joints(figure, leg.joints)
    if len(pitches) < 2:
        return None
    anchors = figure.data.xanchor
    tip = leg.tip(figure)
    knee = middle_joint(figure, pitches, tip)
    below = [
        joint
        for joint in pitches
        if joint > knee and np.linalg.norm(anchors[joint] - anchors[knee]) > 1e-2 * leg.length(figure)
    ]
    thigh = (anchors[knee] - anchors[pitches[0]]) * [1, 0, 1]
    shin = ((anchors[below[0]] if below else tip) - anchors[knee]) * [1, 0, 1]
    if min(np.linalg.norm(thigh), np.linalg.norm(shin)) < 0.12 * leg.length(figure):
        return None
    return knee, float(np.arctan2(np.cross(thigh, shin)[1], thigh @ shin))


def _bent_knee(figure: Figure, leg: Leg, wanted: float) -> tuple[int, float] | None:
    """Return a leg's knee, and its angle at a bend of `wanted`, to the side where it has room."""
    found = _knee(figure, leg)
    if found is None:
        return None
    knee, bend = found
    angle = figure.data.qpos[figure.model.jnt_qposadr[knee]]
    sense = np.sign(figure.data.xaxis[knee, 1])
    least, most = np.sort(bend + sense * (np.clip(figure.limits[knee], angle - np.pi, angle + np.pi) - angle))
    if abs(least + most) > 2 * np.pi:  # The leg is drawn folded, and its bend is a turn off.
        bend, least, most = np.array([bend, least, most]) - 2 * np.pi * np.sign(bend)
    if abs(least + most) > 1:
        side = np.sign(least + most)
    else:
        side = np.sign(bend) if abs(bend) > 0.5 else 1 if wanted == _BIPED_BEND else -1
    goal = bend if wanted == _BIPED_BEND and wanted < side * bend < 2 else side * wanted
    return knee, float(np.clip(angle + sense * (goal - bend), *figure.limits[knee]))


def _has_ankle(figure: Figure, leg: Leg, legs: int) -> bool:
    """Whether a joint near the sole can keep it level."""
    last = pitch_joints(figure, leg.joints)[2:]
    near = [np.linalg.norm(figure.data.xanchor[joint] - leg.tip(figure)) < 0.3 * leg.length(figure) for joint in last]
    return any(near) or (legs <= 2 and bool(last))


def root_turn(keyframe: dict[str, np.ndarray], figure: Figure) -> np.ndarray:
    """Return how the maker turns the root in the world, wxyz."""
    given = keyframe.get(f"<{figure.name(1)}>", figure.model.qpos0)[3:7]
    return given if given.any() else figure.model.qpos0[3:7]
