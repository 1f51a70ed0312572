"""Isaac Lab AMP npz: named joints, and any subset of the bodies."""

from rl_ext.errors import require
from rl_ext.motion.readers.orders import root_quat
from rl_ext.motion.readers.source import Motion, Source


def read(source: Source) -> Motion:
    joints = source.by_name(source.array("dof_positions", None), source.names("dof_names"))
    bodies, root = source.names("body_names"), source.robot.body_names[1]
    require(root in bodies, f"Its 'body_names' lack the robot's root, {root}. Export it again with that body.")
    pos = source.array("body_positions", len(bodies), 3)[:, bodies.index(root)]
    quat = source.array("body_rotations", len(bodies), 4)[:, bodies.index(root)]
    return Motion("isaaclab_amp_npz", pos, root_quat(source, pos, quat, joints, "wxyz"), joints, 60)
