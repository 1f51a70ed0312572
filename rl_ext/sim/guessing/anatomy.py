"""Find a robot's legs, arms and trunk from its shape, with its names only as hints."""

import re
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.sim.guessing.figure import Figure
from rl_ext.sim.shapes import sole_middle

_FOOT = re.compile(r"foot(?!print)|toe|paw|(?<!con)sole|ankle|calf|shank|shin|lower_?leg", re.IGNORECASE)
_NO_LEG = re.compile(r"(?<![a-z])(tail|caudal|abdomen|wing|jaw|skull|head)", re.IGNORECASE)
_SIDES = (("left", "right"), ("Left", "Right"), ("LEFT", "RIGHT"), ("l", "r"), ("L", "R"))
_NEAR_THE_FLOOR = 0.2  # Of the robot's reach.


class Leg(NamedTuple):
    foot: int
    toes: list[int]
    joints: list[int]
    """From the hip to the foot: the joints that move no other foot."""

    def tip(self, figure: Figure) -> np.ndarray:
        """Return the middle of the sole or, with no ankle, the far end of the shin."""
        if len(pitch_joints(figure, self.joints)) < 3:
            points = figure.points([self.foot, *self.toes])
            distances = np.linalg.norm(points - figure.data.xanchor[self.joints[-1]], axis=1)
            return points[distances >= 0.9 * distances.max()].mean(0)
        shapes = [shape for body in (self.foot, *self.toes) for shape in figure.outlines[body]]
        return sole_middle(shapes, figure.data, 0.025 * np.linalg.norm(figure.data.xipos[self.foot]))

    def length(self, figure: Figure) -> float:
        """Return the length from hip to sole, along the joints."""
        return float(
            np.linalg.norm(np.diff([*figure.data.xanchor[self.joints], self.tip(figure)], axis=0), axis=1).sum()
        )


class Arm(NamedTuple):
    hand: int
    joints: list[int]


def upright(figure: Figure, given: np.ndarray) -> Rotation:
    """Return the turn of the root after which z is up and x forward. `given` is the maker's own, wxyz."""
    turn = Rotation.from_quat(given, scalar_first=True)
    turn = Rotation.create_group("O")[int((Rotation.create_group("O").inv() * turn).magnitude().argmin())]
    centres = figure.data.xipos - figure.data.subtree_com[1]
    if feet := [body for body in figure.bodies if _FOOT.search(figure.name(body))]:
        x, y, z = turn.apply(centres[feet]).mean(0)
        if -y > max(2 * abs(x), 2 * abs(z), 0.2 * np.linalg.norm(centres[feet], axis=1).mean()):  # Y is up.
            turn = Rotation.from_euler("x", 90, degrees=True) * turn
    pairs = [(body, twin) for body in figure.bodies for twin in _right_twins(figure, body)]
    left = turn.apply(sum((centres[body] - centres[twin] for body, twin in pairs), np.zeros(3)))
    if np.hypot(*left[:2]) > 0.3 * len(pairs) * np.abs(turn.apply(centres)[1:, :2]).mean():
        x, y, _ = _nearest_axis(left * [1, 1, 0])
        turn = Rotation.from_rotvec([0, 0, np.arctan2(x, y)]) * turn
    return turn


def find_legs(figure: Figure) -> list[Leg]:
    """Return the limbs that reach lowest, front to back and left to right."""
    movable = [body for body in figure.bodies if figure.outlines[body] and figure.joints(figure.path(body))]
    others = [figure.subtree(body) for body in figure.bodies[1:] if _NO_LEG.search(figure.name(body))]
    no_legs = {body for part in others if not any(_FOOT.search(figure.name(b)) for b in part) for body in part}
    movable = [body for body in movable if body not in no_legs] or movable
    if not movable:
        return []
    reach = max(np.linalg.norm(figure.points([body]), axis=1).max() for body in movable)
    ends = [body for body in movable if not set(figure.joints(figure.subtree(body)[1:])) & set(figure.joints(movable))]
    floor = figure.lowest(ends)
    named = [body for body in ends if _FOOT.search(figure.name(body))]
    low = [body for body in ends if body in named or figure.lowest([body]) < floor + _NEAR_THE_FLOOR * reach]
    groups: list[list[int]] = []
    for body in sorted(low, key=lambda body: figure.lowest([body])):
        group = next((group for group in groups if _on_one_leg(figure, group[0], body)), None)
        if group is None:
            groups.append([body])
        else:
            group.append(body)
    feet = [_foot_of(figure, group, reach) for group in groups]
    legs = []
    for foot in feet:
        shared = {body for other in feet if other != foot for body in figure.path(other)}
        toes = [body for body in figure.subtree(foot)[1:] if figure.outlines[body]]
        legs.append(Leg(foot, toes, figure.joints(set(figure.path(foot)) - shared)))
    legs = [leg for leg in legs if leg.joints]
    return sorted(legs, key=lambda leg: (-round(5 * leg.tip(figure)[0] / reach) * (len(legs) > 2), -leg.tip(figure)[1]))


def find_arms(figure: Figure, legs: list[Leg]) -> list[Arm]:
    """Return the heaviest other limb on the left and on the right, if there are both."""
    model = figure.model
    on_legs = {body for leg in legs for body in (*figure.path(leg.foot), *figure.subtree(_first_body(figure, leg)))}
    width = 0.1 * legs[0].length(figure)
    arms = []
    for side in (1, -1):
        starts = [body for body in figure.bodies if side * figure.data.subtree_com[body, 1] > width]
        starts = [body for body in starts if body not in on_legs and len(figure.joints(figure.subtree(body))) >= 2]
        if not starts:
            return []
        start = hand = max(starts, key=lambda body: model.body_subtreemass[body])
        while len(below := _moving_children(figure, hand)) == 1:
            hand = below[0]
        arms.append(Arm(hand, figure.joints(body for body in figure.path(hand) if body >= start)))
    return arms if all(arm.joints for arm in arms) else []


def find_anchor(figure: Figure, arms: list[Arm]) -> int:
    """Return the heaviest body of the rigid part that carries the arms, or else of the root's."""
    model = figure.model
    part = model.body_weldid[figure.fork(arm.hand for arm in arms) if arms else 1]
    return int(np.argmax(model.body_mass * (model.body_weldid == part)))


def middle_joint(figure: Figure, joints: list[int], end: np.ndarray) -> int:
    """Return the joint that is farthest from both ends of a limb: a knee or an elbow."""
    anchors = figure.data.xanchor[joints]
    distances = np.minimum(np.linalg.norm(anchors - anchors[0], axis=1), np.linalg.norm(anchors - end, axis=1))
    return joints[int(distances.argmax())]


def pitch_joints(figure: Figure, joints: list[int]) -> list[int]:
    """Return the hinges among `joints` that swing a limb fore and aft."""
    hinges = [joint for joint in joints if figure.model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE]
    return [joint for joint in hinges if abs(figure.data.xaxis[joint, 1]) > 0.65]


def foot_phases(figure: Figure, legs: list[Leg]) -> list[float]:
    """Return a walk, a trot or alternating tripods: neighbours along a side, and across, are out of step."""
    if len(legs) <= 2:
        return [0.0, 0.5][: len(legs)]
    tips = np.array([leg.tip(figure) for leg in legs])
    right = tips[:, 1] < tips[:, 1].mean()
    ahead = [((right == side) & (tips[:, 0] > x)).sum() for side, x in zip(right, tips[:, 0], strict=True)]
    return (0.5 * ((ahead + right) % 2)).tolist()


def _on_one_leg(figure: Figure, lowest: int, other: int) -> bool:
    """Two bodies are on one leg if they part nearer to the ground than a hip is."""
    fork = figure.fork([lowest, other])
    joints = figure.joints(figure.path(fork))
    if not joints:
        return False
    tip = figure.data.xipos[lowest]
    hip = max(np.linalg.norm(figure.data.xanchor[joints] - tip, axis=1).max(), np.linalg.norm(tip))
    apart = min(len(figure.joints(set(figure.path(body)) - set(figure.path(fork)))) for body in (lowest, other))
    return apart <= 1 or np.linalg.norm(figure.data.xanchor[joints[-1]] - tip) < 0.35 * hip


def _foot_of(figure: Figure, group: list[int], reach: float) -> int:
    """Return the body under which is all of a leg that touches the floor. `group` holds its ends, lowest first."""
    centres = figure.data.xipos
    group = [body for body in group if _FOOT.search(figure.name(body))] or group  # Not the rod of a linkage.
    floor = figure.lowest(group)
    # Above a toe's joint there is still a hip, a knee and an ankle. With fewer, the leg is only folded.
    above = [body for end in group for body in figure.path(end) if len(figure.joints(figure.path(body))) > 3]
    touching = [body for body in above if figure.lowest([body]) < floor + 0.03 * reach]
    touching += [body for body in group if figure.lowest([body]) < floor + 0.01 * reach]
    return figure.fork(body for body in touching if np.linalg.norm(centres[body] - centres[group[0]]) < 0.25 * reach)


def _first_body(figure: Figure, leg: Leg) -> int:
    return int(figure.model.jnt_bodyid[leg.joints[0]])


def _moving_children(figure: Figure, body: int) -> list[int]:
    children = np.flatnonzero(figure.model.body_parentid == body).tolist()
    return [child for child in children if figure.joints(figure.subtree(child))]


def _right_twins(figure: Figure, body: int) -> list[int]:
    """Return the bodies whose name is this one's, with "right" for one "left"."""
    name = figure.name(body)
    twins = {
        name[: match.start()] + right + name[match.end() :]
        for left, right in _SIDES
        for match in re.finditer(left, name)
    }
    ids = [mujoco.mj_name2id(figure.model, mujoco.mjtObj.mjOBJ_BODY, twin) for twin in sorted(twins)]
    return [twin for twin in ids if twin > 0]


def _nearest_axis(vector: np.ndarray) -> np.ndarray:
    return np.sign(vector) * np.eye(3)[np.abs(vector).argmax()]
