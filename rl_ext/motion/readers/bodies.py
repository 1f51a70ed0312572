"""The bodies that a file holds, against forward kinematics of its root and joints."""

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.errors import require
from rl_ext.motion.options import QuatOrder
from rl_ext.motion.readers.source import Source, Stored, joint_key, sample
from rl_ext.motion.text import some, spans, stretches
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot

FRAMES = 24
TOLERANCE = 0.015  # m, mean over bodies. The G1 models of different tools differ by up to 12 mm.
_ANOTHER_ROBOT = 0.05  # m, for a file that names both its joints and its bodies.


def in_root_frame(robot: Robot, joints: np.ndarray, bodies: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return positions [T, B, 3] and quaternions [T, B, 4] of `bodies`, with the root at the origin."""
    qpos = np.column_stack([np.tile([0, 0, 0, 1, 0, 0, 0], (len(joints), 1)), joints])
    return forward_kinematics(robot, qpos, bodies)[:2]


def misfits(
    robot: Robot, stored: Stored, frames: np.ndarray, joints: np.ndarray, names: list[str]
) -> dict[QuatOrder, np.ndarray]:
    """Return the bodies' mean distance from where `joints` put them, at each of `frames`, for each quaternion order.

    `joints` is [frames, J] in the robot's order, and `names` gives the file's order.
    """
    assert stored.bodies is not None
    ours, theirs = _pairs(robot, stored, names)
    ours_b, _ = in_root_frame(robot, joints, ours)
    offsets = stored.bodies.offsets[frames]
    errors: dict[QuatOrder, np.ndarray] = {}
    for order in ("wxyz", "xyzw"):
        root = Rotation.from_quat(stored.quat[frames], scalar_first=order == "wxyz").as_matrix()
        theirs_b = offsets if stored.bodies.in_root_frame else offsets @ root
        if theirs is None:
            fewer, more = sorted((ours_b, theirs_b), key=lambda bodies: bodies.shape[1])
            errors[order] = np.linalg.norm(fewer[:, :, None] - more[:, None], axis=-1).min(2).mean(1)
        else:
            # Where all is named, a few bodies that a tool edited or left at zero need not matter.
            average = np.median if stored.names else np.mean
            errors[order] = average(np.linalg.norm(ours_b - theirs_b[:, theirs], axis=-1), axis=1)
    return errors


def typical(errors: np.ndarray) -> float:
    """Return the misfit of the better frames. Tools add lead-ins whose bodies do not follow their joints."""
    return float(np.quantile(errors, 0.15))


def _pairs(robot: Robot, stored: Stored, names: list[str]) -> tuple[list[int], list[int] | None]:
    """Return the robot's bodies, and the file's index for each. Without indices, each goes with its nearest."""
    assert stored.bodies is not None
    if stored.bodies.names:
        shared = [(name, i) for i, name in enumerate(stored.bodies.names) if name in robot.body_names[1:]]
        return [robot.body_names.index(name) for name, _ in shared] or [1], [i for _, i in shared] or [0]
    children = {joint_key(name): int(robot.model.joint(name).bodyid[0]) for name in robot.joint_names}
    listed = {0: 1} | {i: children[key] for i, key in enumerate(map(joint_key, names), 1) if key in children}
    # Isaac lists bodies in its own order, whatever order the names give to the joints.
    if stored.names is None and stored.bodies.offsets.shape[1] == 1 + len(names):
        return list(listed.values()), list(listed)
    return list(listed.values()), None


def shown_order(source: Source, stored: Stored, joints: np.ndarray, names: list[str]) -> QuatOrder | None:
    """Return the quaternion order under which the bodies fit, if only one does. Say where they do not fit."""
    robot, options = source.robot, source.options
    frames = sample(len(joints), FRAMES)
    errors = misfits(robot, stored, frames, joints[frames], names)
    best, other = sorted(errors, key=lambda order: typical(errors[order]))
    misfit = typical(errors[best])
    text = f"its bodies lie {1000 * misfit:.0f} mm from where its joints put them"
    if misfit > TOLERANCE:
        require(
            (misfit < _ANOTHER_ROBOT and stored.bodies and stored.bodies.names) or options.layout,
            f"Its names match, but {text}. It may be for another robot. To read it anyway, give --layout mjlab_npz.",
        )
        source.notes.append(f"read as you asked, but {text}" if options.layout else f"{text}, and are not used")
    elif errors[best].max() > 2 * TOLERANCE:
        chunks = np.array_split(np.arange(len(joints)), len(joints) // 1024 + 1)
        each = np.concatenate([misfits(robot, stored, chunk, joints[chunk], names)[best] for chunk in chunks])
        where = some(spans(stretches(each > 2 * misfit + 0.005)))
        source.notes.append(f"its stored bodies disagree with its root and joints in frames {where}, and are not used")
    return best if typical(errors[other]) > 1.5 * typical(errors[best]) + 1e-4 else None
