"""BONES-SEED and soma-retargeter CSV: named columns, in centimetres and degrees."""

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.errors import require
from rl_ext.motion.readers.source import Source, Stored, joint_key

_ROOT = [f"root_{kind}{axis}" for kind in ("translate", "rotate") for axis in "XYZ"]


def matches(header: list[str]) -> bool:
    return any(joint_key(name).startswith("rootrotate") for name in header)


def read(source: Source) -> Stored:
    values, header = source.array("table", None), source.fields["header"]
    keys = [joint_key(name) for name in header]
    for name in _ROOT:
        require(keys.count(joint_key(name)) == 1, f"It needs one column {name}.")
    root = [keys.index(joint_key(name)) for name in _ROOT]
    rest = [i for i, key in enumerate(keys) if i not in root and key != "frame"]
    pos = values[:, root[:3]] / 100
    joints = np.radians(values[:, rest])
    quat = Rotation.from_euler("xyz", values[:, root[3:]], degrees=True).as_quat(scalar_first=True)  # Fixed axes.
    return Stored("bones_seed_csv", pos, quat, joints, "wxyz", 120, [header[i] for i in rest], quat_is_ours=True)
