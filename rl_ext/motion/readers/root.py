"""The root's pose: its quaternion order, its body, its unit and which way is up. The feet are the evidence."""

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.errors import UsageError, require
from rl_ext.motion.ground import body_heights
from rl_ext.motion.limbs import hinges_to
from rl_ext.motion.options import Layout, QuatOrder
from rl_ext.motion.readers.bodies import in_root_frame
from rl_ext.motion.readers.source import Source, Stored, sample
from rl_ext.sim.robot import Robot

CSV_LAYOUTS: dict[QuatOrder, Layout] = {"xyzw": "unitree_csv", "wxyz": "kimodo_csv"}
"""Two tools write the same columns, each with its own quaternion order."""

_CLEAR = 1.5  # How many times worse the other reading must score, where the layout says nothing.
_OVERWHELMING = 3.0  # The same, to doubt what the layout says.
_BASE_CLEAR = 1.1  # The same, between two bases, which differ only by the waist.
_NEAR_FLOOR = 0.25  # m
_Y_TO_Z = Rotation.from_euler("x", 90, degrees=True)
_UNITS = {"centimetres": 0.01, "millimetres": 0.001}


class Feet:
    """The feet in the root's frame, at a sample of frames and at the frame after each."""

    def __init__(self, robot: Robot, joints: np.ndarray, most: int = 48) -> None:
        self.first = sample(len(joints) - 1, most)
        self.frames = np.concatenate([self.first, self.first + 1])
        pos_b, quat_b = in_root_frame(robot, np.vstack([joints[self.frames], robot.standing[7:]]), robot.feet)
        turn_b = Rotation.from_quat(quat_b.reshape(-1, 4), scalar_first=True).as_matrix().reshape(*pos_b.shape, 3)
        self.pos_b = pos_b[:-1]
        self.normal_b = np.einsum("tfij,fj->tfi", turn_b[: len(self.first)], turn_b[-1, :, 2])  # Up, when standing.

    def stance(self, pos: np.ndarray, turn: Rotation) -> tuple[float, float, float]:
        """Return the lower foot's tilt (rad), the slower foot's speed (m/s at 30 fps) and the lower foot's height."""
        count = len(self.first)
        root = turn[self.frames].as_matrix()
        pos_w = pos[self.frames, None] + self.pos_b @ root.transpose(0, 2, 1)
        lower = pos_w[:count, :, 2].argmin(1)
        tilt = np.arccos((root[:count, 2] * self.normal_b[np.arange(count), lower]).sum(1).clip(-1, 1))
        slide = 30 * np.linalg.norm(pos_w[count:, :, :2] - pos_w[:count, :, :2], axis=-1).min(1)
        return float(tilt.mean()), float(np.median(slide)), float(np.median(pos_w[:count, :, 2].min(1)))

    def score(self, pos: np.ndarray, turn: Rotation) -> float:
        """Return how badly they stand. Uprightness could not decide: a wrong order can be upright and moonwalk."""
        tilt, slide, _ = self.stance(pos, turn)
        return tilt + slide + 0.02  # The constant keeps noise from deciding.

    def unrest(self, pos: np.ndarray, turn: Rotation) -> float:
        """Return a finer score, for readings that differ little. Retargeters tilt feet, so stillness counts more."""
        pos_w = pos[self.frames, None] + self.pos_b @ turn[self.frames].as_matrix().transpose(0, 2, 1)
        before, after = np.split(pos_w, 2)
        speed = 30 * np.linalg.norm(after - before, axis=-1).min(1)
        return float(np.exp(np.log(speed + 0.003).mean()) ** (2 / 3) * (self.stance(pos, turn)[0] + 0.02) ** (1 / 3))


def check_unit(quat: np.ndarray) -> None:
    """Refuse four columns that are not a rotation."""
    norms = np.linalg.norm(quat, axis=1)
    frame = np.abs(norms - 1).argmax()
    require(
        abs(norms[frame] - 1) < 0.1,
        f"Its root quaternion has length {norms[frame]:.3g} at frame {frame}, not 1. "
        "The frame is damaged, or the columns are in no known layout.",
    )


def scale(source: Source, pos: np.ndarray) -> float:
    """Return the metres in one unit of `pos`, from the root's height."""
    height = np.median(pos[:, 1 if source.options.up == "y" else 2])
    standing = source.robot.standing[2]
    if abs(height) < 15 * standing:
        require(np.abs(pos).max() < 1e6, "Its root is absurdly far from the origin. Repair it.")
        return 1.0
    for unit, metres in _UNITS.items():
        if 0.5 < height * metres / standing < 1.2:
            source.notes.append(f"positions are in {unit}, judging by the root's height")
            return metres
    raise UsageError(f"Its root is at a height of {height:.0f}. It must be in metres, with z up or with --up y.")


def place(
    source: Source, stored: Stored, joints: np.ndarray, by_bodies: QuatOrder | None
) -> tuple[np.ndarray, QuatOrder]:
    """Return the motion's qpos, and the order that its quaternions were in."""
    feet = Feet(source.robot, joints)
    pos = stored.pos
    turns = {order: Rotation.from_quat(stored.quat, scalar_first=order == "wxyz") for order in CSV_LAYOUTS}
    if source.options.up == "y":
        pos = _Y_TO_Z.apply(pos)
        turns = {order: _Y_TO_Z * turn for order, turn in turns.items()}
    expected = source.options.quat_order or by_bodies or stored.quat_order
    if not source.options.up:
        for order in [expected] if expected else turns:
            _check_up(source.robot, feet, pos, turns[order], joints, list(turns.values()))
    order = _quat_order(source, stored, by_bodies, {order: feet.score(pos, turn) for order, turn in turns.items()})
    turn = turns[order]
    if stored.layout == "instinct_npz":
        pos, turn, joints = _rebased(source, pos, turn, joints)
    return np.concatenate([pos, turn.as_quat(scalar_first=True), joints], axis=1, dtype=np.float32), order


def _check_up(
    robot: Robot, feet: Feet, pos: np.ndarray, turn: Rotation, joints: np.ndarray, rivals: list[Rotation]
) -> None:
    """Refuse a clip that stands on the plane y = 0, unless it lies on our floor or stands on it as one of `rivals`."""
    if feet.stance(pos, turn)[0] < 1:
        return
    tilt, _, height = feet.stance(_Y_TO_Z.apply(pos), _Y_TO_Z * turn)
    if tilt > 0.5 or abs(height) > _NEAR_FLOOR:
        return
    # The wrong quaternion order lays a robot that faces +y on its side, just as y up does.
    score = feet.score(_Y_TO_Z.apply(pos), _Y_TO_Z * turn)
    if any(
        abs(feet.stance(pos, rival)[2]) < _NEAR_FLOOR and feet.score(pos, rival) < _CLEAR * score for rival in rivals
    ):
        return
    qpos = np.column_stack([pos, turn.as_quat(scalar_first=True), joints])[feet.first]
    lies = np.quantile(np.abs(body_heights(robot, qpos).min(1)), 0.75) < 0.04
    require(
        lies,
        "It seems to have y up: its feet stand flat only after a quarter turn about x. "
        "Give --up y to turn it, or --up z to read it as it is.",
    )


def _quat_order(
    source: Source, stored: Stored, by_bodies: QuatOrder | None, scores: dict[QuatOrder, float]
) -> QuatOrder:
    if stored.quat_is_ours:
        return "wxyz"
    options = source.options
    by_feet = min(scores, key=scores.__getitem__)
    ratio = max(scores.values()) / min(scores.values())
    table = stored.layout in CSV_LAYOUTS.values()
    named = next((order for order, layout in CSV_LAYOUTS.items() if table and layout == options.layout), None)
    if asked := options.quat_order or named:
        if by_bodies and by_bodies != asked:
            source.notes.append(f"read as {asked} as you asked, but its bodies fit {by_bodies}")
        elif by_feet != asked and ratio > _OVERWHELMING:
            source.notes.append(f"read as {asked} as you asked, but the feet suggest {by_feet}")
        return asked
    if by_bodies:
        if by_bodies != stored.quat_order:
            source.notes.append(f"{by_bodies} quaternions fit its bodies (--quat-order overrides)")
        return by_bodies
    if (stored.quat_order is None or stored.quat_is_hint) and ratio >= _CLEAR:
        source.notes.append(f"quaternions are {by_feet}, judging by the feet (--quat-order overrides)")
        return by_feet
    if stored.quat_order is None:
        flags = "--layout unitree_csv (xyzw) or --layout kimodo_csv (wxyz)" if table else "--quat-order xyzw or wxyz"
        raise UsageError(f"Its feet do not show whether its quaternions are xyzw or wxyz. Give {flags}.")
    if by_feet != stored.quat_order and ratio > _OVERWHELMING:
        require(
            options.layout,
            f"Its layout has {stored.quat_order} quaternions, but its feet stand properly only as {by_feet}. "
            f"Give --quat-order {by_feet} or --quat-order {stored.quat_order}.",
        )
        source.notes.append(f"read as {stored.quat_order} as you asked, but the feet suggest {by_feet}")
    return stored.quat_order


def _rebased(
    source: Source, pos: np.ndarray, turn: Rotation, joints: np.ndarray
) -> tuple[np.ndarray, Rotation, np.ndarray]:
    """InstinctLab's G1 hangs from its torso, so its waist turns the other way. Other tools use its keys for ours."""
    robot = source.robot
    waist = hinges_to(robot, robot.anchor)
    if not waist or source.options.base == "pelvis":
        return pos, turn, joints
    flipped = joints.copy()
    flipped[:, waist] *= -1
    torso_pos_b, torso_quat_b = in_root_frame(robot, flipped, [robot.anchor])
    pelvis_turn = turn * Rotation.from_quat(torso_quat_b[:, 0], scalar_first=True).inv()
    pelvis_pos = pos - pelvis_turn.apply(torso_pos_b[:, 0])
    if not source.options.base:
        feet = Feet(robot, joints, most=1024)
        ratio = feet.unrest(pos, turn) / feet.unrest(pelvis_pos, pelvis_turn)
        require(
            max(ratio, 1 / ratio) > _BASE_CLEAR,
            "Its feet do not show whether its base is the torso, as in InstinctLab, or the pelvis. "
            "Give --base torso or --base pelvis.",
        )
        source.notes.append(
            f"its base is the {'torso' if ratio > 1 else 'pelvis'}, judging by the feet (--base overrides)"
        )
        if ratio < 1:
            return pos, turn, joints
    return pelvis_pos, pelvis_turn, flipped
