"""GMR and TWIST2, ASAP and SONIC, and ProtoMotions: root position, xyzw quaternion and joints, each under a key."""

import numpy as np

from rl_ext.motion.options import Layout
from rl_ext.motion.readers.orders import root_quat, unnamed_joints
from rl_ext.motion.readers.source import Motion, Source


def read_gmr(source: Source) -> Motion:
    return _read(source, "gmr_pkl", source.array("root_pos", 3), source.array("root_rot", 4), "dof_pos")


def read_asap(source: Source) -> Motion:
    return _read(source, "asap_pkl", source.array("root_trans_offset", 3), source.array("root_rot", 4), "dof")


def read_protomotions(source: Source) -> Motion:
    pos, quat = source.array("rigid_body_pos", None, 3), source.array("rigid_body_rot", None, 4)
    return _read(source, "protomotions_motion", pos[:, 0], quat[:, 0], "dof_pos")


def _read(source: Source, layout: Layout, pos: np.ndarray, quat: np.ndarray, joints_key: str) -> Motion:
    stored = source.array(joints_key, None)
    names_key = next((key for key in ("joint_names", "dof_names") if source.fields.get(key) is not None), None)
    joints = source.by_name(stored, source.names(names_key)) if names_key else unnamed_joints(source, stored, "MuJoCo")
    return Motion(layout, pos, root_quat(source, pos, quat, joints, "xyzw"), joints, 30)
