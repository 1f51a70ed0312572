"""Kimodo npz: world poses of 34 points of the G1, with y up and z forward."""

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.errors import require
from rl_ext.motion.readers import g1
from rl_ext.motion.readers.source import Source, Stored, joint_key

_TOES_AND_HANDS = [7, 14, 25, 33]  # The other points are the bodies in MuJoCo order.
_AXES = [2, 0, 1]  # Our x, y and z among Kimodo's.


def read(source: Source) -> Stored:
    points, model = source.array("posed_joints", None, 3), source.robot.model
    require(
        points.shape[1] == 34,
        f"Its skeleton has {points.shape[1]} joints, so it is a human's and not the G1's 34. Retarget it.",
    )
    require(
        list(map(joint_key, source.robot.joint_names)) == list(map(joint_key, g1.joint_names("g1_29"))),
        "Its rotations are those of the 29-joint G1. Convert it without --robot, and use the result.",
    )
    matrices = np.delete(source.array("global_rot_mats", 34, 3, 3), _TOES_AND_HANDS, axis=1)[..., _AXES, :][..., _AXES]
    bad = (np.abs(np.linalg.det(matrices) - 1) > 0.1).any(1)
    require(not bad.any(), f"Its 'global_rot_mats' are not rotations at frame {bad.argmax()}. Repair it.")

    hinges = [model.joint(name).id for name in source.robot.joint_names]
    bodies = model.jnt_bodyid[[0, *hinges]]  # The root, then the child of each hinge.
    parents = np.searchsorted(bodies, model.body_parentid[bodies[1:]], side="right") - 1
    mounts = Rotation.from_quat(model.body_quat[bodies[1:]], scalar_first=True).as_matrix()
    turns = (matrices[:, parents] @ mounts).swapaxes(-1, -2) @ matrices[:, 1:]
    # Kimodo's rotations have three degrees of freedom. Keep the twist about each hinge.
    skew = turns[..., [2, 0, 1], [1, 2, 0]] - turns[..., [1, 2, 0], [2, 0, 1]]  # 4 w (x, y, z) of the quaternion.
    joints = 2 * np.arctan2((skew * model.jnt_axis[hinges]).sum(-1), 1 + np.trace(turns, axis1=-2, axis2=-1))
    quat = Rotation.from_matrix(matrices[:, 0]).as_quat(scalar_first=True)
    return Stored(
        "kimodo_npz", points[:, 0, _AXES], quat, joints, "wxyz", 30, source.robot.joint_names, quat_is_ours=True
    )
