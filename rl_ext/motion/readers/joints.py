"""Which of a file's columns is which of the robot's joints."""

from typing import NamedTuple

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.limbs import depths, hinges_to
from rl_ext.motion.options import JointSet, Layout
from rl_ext.motion.readers import bodies, g1
from rl_ext.motion.readers.source import JointOrder, Source, Stored, joint_key, sample
from rl_ext.motion.text import some
from rl_ext.sim.robot import Robot

BODY_LAYOUTS: dict[JointOrder, Layout] = {"MuJoCo": "mjlab_npz", "Isaac": "beyondmimic_npz"}
"""Two tools write the same keys, each in its own order."""

_ORDERS: tuple[JointOrder, ...] = ("MuJoCo", "Isaac")
_CLEAR = 3.5  # How much odder the posture of every other reading must be.
_CLEAR_IF_USUAL = 1.5


class Naming(NamedTuple):
    """One way to name the columns. Those beyond `names` are foot contacts."""

    names: list[str]
    order: JointOrder = "MuJoCo"
    joint_set: JointSet | None = None


def name_joints(source: Source, stored: Stored) -> Naming:
    """Return the names that the file gives its columns, or else those that its data show."""
    width = stored.joints.shape[1]
    if stored.names is None:
        return _choose(source, stored, _possible(source, stored))
    names = stored.names
    if len(names) == width + 1 and joint_key(names[0]) not in map(joint_key, source.robot.joint_names):
        names = names[1:]  # The root's free joint.
    require(len(names) == width, f"It names {len(names)} joints but holds {width}.")
    return Naming(names)


def check_names(source: Source, names: list[str]) -> None:
    """Refuse the joints of another robot, and say which joints are left out or at zero."""
    robot = source.robot
    columns = _columns(robot, names)
    missing = [name for name, found in zip(robot.joint_names, columns, strict=True) if not found]
    used = {column for found in columns for column in found}
    extra = [name for column, name in enumerate(names) if column not in used]
    legs = {robot.joint_names[joint] for foot in robot.feet for joint in hinges_to(robot, foot)}
    smaller_g1 = g1.is_g1(names) and all(map(g1.is_optional, missing))
    part_of_robot = not extra and not legs & set(missing) and 3 * len(missing) <= len(robot.joint_names)
    require(
        not missing or smaller_g1 or part_of_robot,
        f"It is for another robot: of its {len(names)} joints, none is {some(missing)}. "
        + (f"It has {some(extra)}. " if extra else "")
        + "Retarget it, or give --robot.",
    )
    repeated = [name for name, found in zip(robot.joint_names, columns, strict=True) if len(found) > 1]
    require(not repeated, f"It has more than one column for {some(repeated)}.")
    if missing:
        source.notes.append(f"lacks {len(missing)} of the robot's joints, which stay at 0: {some(missing, 8)}")
    if extra:
        source.notes.append(f"left out what the robot lacks: {some(extra, 8)}")


def in_robot_order(robot: Robot, joints: np.ndarray, names: list[str]) -> np.ndarray:
    """Return [T, J] from the columns called `names`, with 0 for the joints that are not among them."""
    padded = np.column_stack([joints, np.zeros(len(joints))])
    return padded[:, [found[0] if found else -1 for found in _columns(robot, names)]]


def of_robot(robot: Robot, stored: Stored) -> np.ndarray:
    """Return the columns that may be the robot's joints: all, unless the file names them."""
    if stored.names is None or len(stored.names) != stored.joints.shape[1]:
        return stored.joints
    return in_robot_order(robot, stored.joints, stored.names)


def limit_excess(robot: Robot, joints: np.ndarray) -> np.ndarray:
    """Return how far each of `joints` [T, J] is outside its range."""
    return np.abs(joints - joints.clip(*robot.joint_limits.T))


def _columns(robot: Robot, names: list[str]) -> list[list[int]]:
    """Return the columns that bear the name of each of the robot's joints."""
    key = str if set(robot.joint_names) <= set(names) else joint_key
    found: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        found.setdefault(key(name), []).append(column)
    return [found.get(key(name), []) for name in robot.joint_names]


def _known(robot: Robot) -> list[Naming]:
    """Return the robot's own joints in both orders, and for a G1 those of every G1."""
    isaac = [robot.joint_names[joint] for joint in np.argsort(depths(robot), kind="stable")]
    own = [Naming(list(robot.joint_names)), Naming(isaac, "Isaac")]
    if not g1.is_g1(robot.joint_names):
        return own
    family = [Naming(g1.joint_names(name, order), order, name) for name in g1.JOINT_SETS for order in _ORDERS]
    listed = [list(map(joint_key, naming.names)) for naming in family]
    return family + [naming for naming in own if list(map(joint_key, naming.names)) not in listed]


def _possible(source: Source, stored: Stored) -> list[Naming]:
    """Return the namings that fit the number of columns and the flags."""
    robot, options = source.robot, source.options
    width = stored.joints.shape[1]
    known = _known(robot)
    possible = [naming for naming in known if len(naming.names) == width]
    tail = stored.joints[:, -len(robot.feet) :]
    if stored.contacts and ((tail > -0.01) & (tail < 1.01)).all():
        with_contacts = [naming for naming in known if len(naming.names) == width - len(robot.feet)]
        if options.joints or not possible:
            possible += with_contacts
        elif with_contacts and np.isin(tail, (0, 1)).mean() > 0.5 and (tail == 1).any():
            possible = with_contacts
        elif width not in (len(robot.joint_names), 29):
            possible += with_contacts
    if not possible and stored.contacts:
        raise UsageError(
            f"It has {7 + width} columns, and this robot needs {7 + len(robot.joint_names)}: position 3, quaternion 4 "
            f"and {len(robot.joint_names)} joints. Pick them with --columns FIRST LAST, retarget it, or give --robot."
        )
    require(
        possible, f"It has {width} joints and the robot has {len(robot.joint_names)}. Retarget it, or give --robot."
    )
    if options.joints:
        possible = [naming for naming in possible if naming.joint_set == options.joints] or possible
    if stored.joint_order is None:
        possible = [naming for naming in possible if BODY_LAYOUTS[naming.order] == options.layout] or possible
    return possible


def _choose(source: Source, stored: Stored, possible: list[Naming]) -> Naming:
    """Narrow `possible` by the strongest evidence that the file has: its bodies, its axes, then its posture."""
    fitting = _fitting_bodies(source, stored, possible)
    left = fitting or [naming for naming in possible if stored.joint_order in (None, naming.order)]
    if stored.axes is not None:
        left = [naming for naming in left if _fits_axes(stored.axes, naming)] or left
    first = in_robot_order(source.robot, stored.joints, left[0].names)
    if all(np.allclose(first, in_robot_order(source.robot, stored.joints, other.names)) for other in left[1:]):
        left = left[:1]
    require(
        len({naming.order for naming in left}) == 1,
        "Its bodies do not show its joint order. Give --layout mjlab_npz or --layout beyondmimic_npz.",
    )
    if not fitting:
        _check_order(source, stored, left, possible)
    chosen = left[0] if len(left) == 1 else _by_posture(source, stored, left)
    if stored.joint_order != chosen.order and len({naming.order for naming in possible}) > 1:
        source.notes.append(f"{chosen.order} joint order fits its bodies (--layout overrides)")
    if len({naming.joint_set for naming in possible}) > 1 and chosen.joint_set:
        source.notes.append(f"its joints are those of {chosen.joint_set}, judging by the data (--joints overrides)")
    if len(chosen.names) < stored.joints.shape[1]:
        source.notes.append(f"left out the last {len(source.robot.feet)} columns, which are foot contacts")
    return chosen


def _fitting_bodies(source: Source, stored: Stored, possible: list[Naming]) -> list[Naming]:
    """Return the namings under which the joints put the bodies where the file has them."""
    if stored.bodies is None:
        return []
    robot = source.robot
    frames = sample(len(stored.joints), bodies.FRAMES)
    errors = []
    for naming in possible:
        joints = in_robot_order(robot, stored.joints[frames], naming.names)
        errors.append(min(map(bodies.typical, bodies.misfits(robot, stored, frames, joints, naming.names).values())))
    best = min(errors)
    if best > 2 * bodies.TOLERANCE and stored.joint_order is not None:
        return []
    require(
        best <= bodies.TOLERANCE or stored.joint_order or source.options.layout in BODY_LAYOUTS.values(),
        f"It fits neither MuJoCo nor Isaac order: at best, its bodies lie {1000 * best:.0f} mm from where its joints "
        "put them. It may be for another robot. "
        "To read it anyway, give --layout mjlab_npz or --layout beyondmimic_npz.",
    )
    return [naming for naming, error in zip(possible, errors, strict=True) if error < 1.5 * best + 1e-4]


def _fits_axes(axes: np.ndarray, naming: Naming) -> bool:
    off_axis = axes.copy()
    off_axis[np.arange(len(naming.names)), [g1.axis(name) for name in naming.names]] = 0
    return bool(off_axis.max() < 1e-4)


def _check_order(source: Source, stored: Stored, left: list[Naming], possible: list[Naming]) -> None:
    """Refuse the layout's order if the joints keep to their ranges only in the other."""
    joints = stored.joints[sample(len(stored.joints), 256)]

    def excess(namings: list[Naming]) -> float:
        readings = (in_robot_order(source.robot, joints, naming.names) for naming in namings)
        return min((limit_excess(source.robot, angles).sum(1).mean() for angles in readings), default=np.inf)

    order = left[0].order
    others = [naming for naming in possible if naming.order != order]
    if not (excess(left) < 0.05 + 10 * excess(others) or source.options.layout):
        raise UsageError(
            f"Its joints fit their limits in {others[0].order} order, but its layout has {order} order. "
            "Reorder the columns, or give --layout to read it as it is."
        )


def _by_posture(source: Source, stored: Stored, left: list[Naming]) -> Naming:
    scores = [g1.oddness(naming.names, stored.joints[:, : len(naming.names)]) for naming in left]
    best, second = np.argsort(scores)[:2]
    usual = stored.joint_set is not None and left[best].joint_set == stored.joint_set
    flags = " or ".join(f"--joints {naming.joint_set}" for naming in left if naming.joint_set)
    require(
        scores[second] - scores[best] > (_CLEAR_IF_USUAL if usual else _CLEAR),
        f"It does not name its joints, and its poses do not show which G1 it is for. Give {flags}.",
    )
    return left[best]
