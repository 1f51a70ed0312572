"""MimicKit pickle: position, rotation vector and joints in each row of `frames`."""

from scipy.spatial.transform import Rotation

from rl_ext.motion.readers.orders import unnamed_joints
from rl_ext.motion.readers.source import Motion, Source


def read(source: Source) -> Motion:
    frames = source.array("frames", None)
    joints = unnamed_joints(source, frames[:, 6:], "MuJoCo")
    quat = Rotation.from_rotvec(frames[:, 3:6]).as_quat(scalar_first=True)
    return Motion("mimickit_pkl", frames[:, :3], quat, joints, 30)
