"""A robot seen as a human: its landmarks, found from its feet, its hands and the shape of the chains to them."""

from typing import NamedTuple

import numpy as np

from rl_ext.errors import require
from rl_ext.motion.retarget.geometry import (
    ADULT_LEG,
    ANKLE,
    ELBOW,
    HIP,
    KNEE,
    SHOULDER,
    across,
    dot,
    leg_length,
    unit,
    upright_frame,
)
from rl_ext.motion.retarget.kinematics import Kinematics, Posed
from rl_ext.motion.retarget.performance import Performance
from rl_ext.motion.retarget.shapes import find_studs
from rl_ext.sim.hardware import motors_of
from rl_ext.sim.robot import Robot

POINTS, SOLES, HINGES, FEET, HANDS = (slice(a, b) for a, b in ((0, 7), (7, 9), (9, 11), (11, 14), (14, 16)))
"""A side's probes. The first two kinds are points, and the others directions. They mean what `Performance`'s do."""
PROBES = 16
_UP = np.array([0.0, 0.0, 1.0])
_FASTEST = 19.0  # rad/s, for any joint. The slowest of the G1's are rated for 20.
_NEAR = 0.03  # Of the root's standing height. Parts that are closer than this could meet in one step.

Probe = tuple[int, np.ndarray]  # A body, and a point or direction that is fixed in it, as it is when standing.


class Limb(NamedTuple):
    """A leg or an arm. Joints are indices into `robot.joint_names`."""

    joints: np.ndarray
    """From the trunk to the knee or elbow, which is the last."""
    end_joints: np.ndarray
    """Those of the ankle or wrist."""
    probes: list[Probe]
    """Base, middle, end, and the axis that it bends about."""


class Figure:
    """A humanoid's landmarks. Arms are optional."""

    def __init__(self, robot: Robot) -> None:
        require(
            len(robot.feet) == 2, f"Only a humanoid can take human motion, and this robot has {len(robot.feet)} feet."
        )
        self.robot = robot
        self.kinematics = Kinematics(robot, _NEAR * robot.standing[2])
        self.speed_limits = np.minimum(0.85 * motors_of(robot).no_torque_speed, _FASTEST)
        self.studs = find_studs(robot)
        self._standing = self.kinematics.pose(robot.standing[None])
        self._joint_bodies = robot.model.dof_bodyid[robot.joint_dofs]
        feet = self._left_first(robot.feet)
        hands = self._left_first(robot.body_ids(robot.cfg.hands))
        self.legs = self._limbs(feet, "leg")
        self.arms = self._limbs(hands, "arm") if len(hands) == 2 else []
        probes = [probe for side in range(2) for probe in self._side_probes(side, feet, hands)]
        self.bodies = np.array([body for body, _ in probes])
        self.is_point = np.tile(np.arange(PROBES) < SOLES.stop, 2)
        offsets_w = np.array([w for _, w in probes]) - self.is_point[:, None] * self._standing.origins[0, self.bodies]
        self._offsets = np.einsum("pij,pi->pj", self._standing.rotations[0, self.bodies], offsets_w)
        self.standing = self.probe(self._standing)[0]
        self.leg = leg_length(self.standing[:, POINTS])
        self._check_shape()
        self.to_adult = ADULT_LEG / self.leg
        self.supports = self._supports(feet)
        """Which studs belong to the parts that `Contacts.planted` lists, [7, S]."""

    def probe(self, posed: Posed) -> np.ndarray:
        """Return [T, 2, PROBES, 3]."""
        probes = posed.turn(self.bodies, self._offsets) + self.is_point[:, None] * posed.origins[:, self.bodies]
        return probes.reshape(-1, 2, PROBES, 3)

    def stud_bottoms(self, posed: Posed) -> np.ndarray:
        """Return the lowest point of each stud, [T, S, 3]."""
        return posed.place(self.studs.bodies, self.studs.centres) - self.studs.radii[:, None] * _UP

    def perform(self, poses: np.ndarray, fps: float) -> Performance:
        """Return the robot's own motion `poses` [T, 7 + J] as a performance, at an adult's size."""
        posed = self.kinematics.pose(poses.astype(float))
        probes = self.probe(posed)
        scale = self.to_adult
        parents = self.robot.model.body_parentid
        return Performance(
            fps=fps,
            points=scale * probes[:, :, POINTS],
            hinges=probes[:, :, HINGES],
            feet=probes[:, :, FEET].swapaxes(-1, -2),
            hands=probes[:, :, HANDS],
            soles=scale * (probes[:, :, SOLES] - self.standing[:, SOLES, 2:] * _UP),
            joints=scale * posed.origins[:, 1:],
            bones=np.array([[parent - 1, body - 1] for body, parent in enumerate(parents) if parent > 0]),
        )

    def _check_shape(self) -> None:
        points = self.standing[:, POINTS]
        bones = np.linalg.norm(np.diff(points, axis=1)[:, [HIP, KNEE, SHOULDER, ELBOW]], axis=2)
        widths = (points[0] - points[1])[[HIP, SHOULDER], 1]
        trunk = (points[:, SHOULDER] - points[:, HIP])[:, 2]
        require(
            min(bones.min(), widths.min(), trunk.min()) > 0.02 * self.leg,
            "The robot is not shaped like a human: two legs that bend, side by side, below any two arms. "
            "Check `feet` and `hands` in its config.",
        )

    def _left_first(self, bodies: list[int]) -> list[int]:
        return sorted(bodies, key=lambda body: -self._middle_of(body)[1])

    def _middle_of(self, body: int) -> np.ndarray:
        """Return the middle of the body's solid shapes or, if it has none, its centre of mass."""
        points_b = self.studs.centres[self.studs.bodies == body]
        middle_b = (points_b.min(0) + points_b.max(0)) / 2 if len(points_b) else self.robot.model.body_ipos[body]
        return self._standing.place(np.array([body]), middle_b[None])[0, 0]

    def _limbs(self, ends: list[int], kind: str) -> list[Limb]:
        """A limb's joints are those that move its end and not the other's."""
        moves = self.kinematics.moves[ends, 6:]
        return [self._limb(np.flatnonzero(moves[side] > moves[1 - side]), ends[side], kind) for side in range(2)]

    def _limb(self, chain: np.ndarray, end: int, kind: str) -> Limb:
        name = self.robot.body_names[end]
        require(len(chain) >= 2, f"The {kind} that ends in {name!r} has under two joints, so it is no humanoid's.")
        anchors = self._standing.anchors[0, chain]
        axes = self._standing.axes[0, chain]
        tip = self._middle_of(end)
        # A knee or an elbow is the first joint whose axis is far from both ends of the limb.
        levers = np.min([np.linalg.norm(across(point - anchors, axes), axis=1) for point in (anchors[0], tip)], axis=0)
        first = 2 if kind == "arm" and len(chain) > 2 else 1
        bend = first + int(np.argmax(levers[first:] >= 0.7 * levers[first:].max()))
        # A hip, shoulder, ankle or wrist is a cluster of up to three joints, and is taken to be at the second.
        base = max(min(1, bend - 1), bend - 2)
        outer = len(chain) - bend - 1
        last = bend + min(outer, 2)
        probes = [(self._joint_bodies[chain[joint]], anchors[joint]) for joint in (base, bend, last)]
        if outer < (1 if kind == "leg" else 2):
            probes[2] = (end, tip)
        sign = self._flexion_sign(chain[bend], axes[bend], [point for _, point in probes], kind)
        return Limb(chain[: bend + 1], chain[bend + 1 :], [*probes, (probes[1][0], sign * axes[bend])])

    def _flexion_sign(self, joint: int, axis: np.ndarray, points: list[np.ndarray], kind: str) -> float:
        """Return whether the joint's angle bends the limb or straightens it: it has more range on the bent side."""
        upper, lower = unit(across(np.diff(points, axis=0), axis))
        bent = np.arctan2(dot(np.cross(upper, lower), axis), dot(upper, lower))
        middle = self.robot.joint_limits[joint].clip(-np.pi, np.pi).mean() - self.robot.standing[7 + joint]
        human = dot(np.cross(upper, [-1 if kind == "leg" else 1, 0, 0]), axis)  # Knees fold back, elbows forward.
        return 1.0 if bent + middle + 0.4 * human >= 0 else -1.0

    def _side_probes(self, side: int, feet: list[int], hands: list[int]) -> list[Probe]:
        hip, knee, ankle, knee_axis = self.legs[side].probes
        foot = feet[side]
        level = upright_frame(np.array([0.0, 1.0, 0.0]), _UP)
        if self.arms:
            shoulder, elbow, wrist, elbow_axis = self.arms[side].probes
            hand = hands[side]
            palm = (hand, self._middle_of(hand))
            fingers = unit(wrist[1] - elbow[1])
            hand_axes = [(hand, fingers), (hand, unit(np.cross(elbow_axis[1], fingers)))]
        else:  # Stand-ins, which still carry the trunk's direction.
            height = 0.6 * np.linalg.norm(hip[1] - ankle[1])
            shoulder, elbow, wrist, palm = ((self.robot.anchor, hip[1] + height * k * _UP) for k in (1, 0.5, 0.1, 0))
            elbow_axis = (self.robot.anchor, -level[:, 1])
            hand_axes = [(self.robot.anchor, -_UP), (self.robot.anchor, level[:, 0])]
        points = [hip, knee, ankle, shoulder, elbow, wrist, palm, *self._heel_and_toe(foot)]
        return [*points, knee_axis, elbow_axis, *((foot, axis) for axis in level.T), *hand_axes]

    def _sole_studs(self, foot: int) -> np.ndarray:
        """Toes may be bodies of their own."""
        return np.isin(
            self.studs.bodies, [shape.body for shape in self.robot.sole_outlines[self.robot.feet.index(foot)]]
        )

    def _heel_and_toe(self, foot: int) -> list[Probe]:
        """Return the ends of the sole's middle line, at the height of the centres that it rolls about."""
        own = self._sole_studs(foot)
        bottoms = self.stud_bottoms(self._standing)[0, own]
        centres = bottoms + self.studs.radii[own, None] * _UP
        sole = centres[bottoms[:, 2] < bottoms[:, 2].min() + 0.02 * self.robot.standing[2]]
        middle = (sole.min(0) + sole.max(0)) / 2
        return [(foot, np.array([x, middle[1], sole[:, 2].min()])) for x in (sole[:, 0].min(), sole[:, 0].max())]

    def _supports(self, feet: list[int]) -> np.ndarray:
        moves = self.kinematics.moves[self.studs.bodies, 6:].T > 0  # [J, S]
        centres = self._standing.place(self.studs.bodies, self.studs.centres)[0]
        on_feet = [self._sole_studs(foot) for foot in feet]
        knees = [
            moves[leg.joints[0]] & (np.linalg.norm(centres - leg.probes[1][1], axis=1) < 0.25 * self.leg)
            for leg in self.legs
        ]
        hands = [moves[arm.joints[-1]] for arm in self.arms] or [np.zeros(len(centres), bool)] * 2
        in_limbs = moves[[limb.joints[-1] for limb in (*self.legs, *self.arms)]].any(0)
        return np.array([*on_feet, *knees, *hands, ~in_limbs])

    @property
    def ankle_height(self) -> float:
        """How far the ankles are above the soles."""
        return float(self.standing[:, ANKLE, 2].mean() - self.stud_bottoms(self._standing)[0, :, 2].min())


def girdle_frames(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames [..., 3, 3] of the pelvis and of the chest, for landmarks [..., 2, 7, 3]."""
    up = (points[..., SHOULDER, :] - points[..., HIP, :]).mean(-2)
    lines = points[..., 0, :, :] - points[..., 1, :, :]
    return upright_frame(lines[..., HIP, :], up), upright_frame(lines[..., SHOULDER, :], up)
