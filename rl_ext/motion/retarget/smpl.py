"""The SMPL family, with no body model: its 22 body rotations pose a skeleton of our own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.errors import require
from rl_ext.motion.retarget.fields import Fields
from rl_ext.motion.retarget.options import Axis, HumanOptions
from rl_ext.motion.retarget.skeleton import Skeleton, chain_up, check_length

# Parent and offset (m: left, up, forward) of an adult of 1.72 m in a T, after textbook proportions.
_TRUNK = {
    "pelvis": ("", (0, 0, 0)),
    "spine1": ("pelvis", (0, 0.11, -0.02)),
    "spine2": ("spine1", (0, 0.13, 0.01)),
    "spine3": ("spine2", (0, 0.06, 0.01)),
    "neck": ("spine3", (0, 0.21, -0.03)),
    "head": ("neck", (0, 0.08, 0.04)),
    "head_end": ("head", (0, 0.16, 0)),
}
_LEFT = {
    "hip": ("pelvis", (0.08, -0.09, 0)),
    "knee": ("hip", (0.02, -0.40, 0)),
    "ankle": ("knee", (-0.01, -0.40, -0.03)),
    "toe": ("ankle", (0.02, -0.06, 0.13)),
    "collar": ("spine3", (0.07, 0.12, -0.02)),
    "shoulder": ("collar", (0.11, 0.03, -0.01)),
    "elbow": ("shoulder", (0.27, -0.01, -0.02)),
    "wrist": ("elbow", (0.25, 0, 0)),
    "knuckle": ("wrist", (0.09, 0, 0)),
}
_ORDER = (
    "pelvis hip spine1 knee spine2 ankle spine3 toe neck collar head shoulder elbow wrist "
    "knuckle head_end"  # These have no rotation in the files.
)
_ROTATED = 22
_WHOLE = ("poses", "smpl_poses", "fullpose", "pose", "bodyPose")
_ROOT = ("root_orient", "global_orient")
_BODY = ("pose_body", "body_pose")
_TRAVEL = ("trans", "transl", "smpl_trans", "bodyTranslation")
_LAYOUTS = {"poses": "amass", "pose_body": "amass", "smpl_poses": "aist"}
_USUAL: dict[str, tuple[Axis, float]] = {"amass": ("z", 30), "aist": ("y", 60)}
MOTION_X_WIDTH = 322


def joint_tree() -> tuple[list[str], list[int], np.ndarray]:
    """Return the names, the parents and the offsets [B, 3], in SMPL's order."""
    joints: dict[str, tuple[str, Any]] = {}
    for part in _ORDER.split():
        if part in _TRUNK:
            joints[part] = _TRUNK[part]
            continue
        parent, (x, y, z) = _LEFT[part]
        for side, sign in (("left", 1), ("right", -1)):
            joints[f"{side}_{part}"] = (parent if parent in _TRUNK else f"{side}_{parent}", (sign * x, y, z))
    names = list(joints)
    parents = [names.index(parent) if parent else -1 for parent, _ in joints.values()]
    return names, parents, np.array([offset for _, offset in joints.values()], float)


def matches(content: Mapping[str, Any]) -> bool:
    """Some robots' files keep the human's poses beside their own joints."""
    human = any(key in content for key in (*_WHOLE, *_BODY, "smpl_params_global", "smpl_params_incam"))
    return human and not any(key in content for key in ("dof", "dof_pos", "qpos", "joint_pos"))


def read_motion_x(array: np.ndarray, options: HumanOptions) -> Skeleton:
    """Read Motion-X's one array, [T, 322]."""
    return read_smpl({"poses": array[:, :66], "trans": array[:, 309:312]}, options, "motion_x")


def read_smpl(content: Mapping[str, Any], options: HumanOptions, layout: str | None = None) -> Skeleton:
    """Read AMASS's keys, GVHMR's, AIST++'s, or those of the smplx package."""
    if "smpl_params_global" in content or "smpl_params_incam" in content:
        world = content.get("smpl_params_global")
        require(isinstance(world, Mapping), "It has no smpl_params_global: its poses are a camera's. Run GVHMR again.")
        content = content["smpl_params_global"]
        layout = "gvhmr"
    layout = layout or next((name for key, name in _LAYOUTS.items() if key in content), "smpl")
    usual_up, usual_fps = _USUAL.get(layout, ("y", 30))
    fields = Fields(content)
    fps = fields.rate(options.fps, usual_fps)
    names, parents, rest = joint_tree()
    turns = _turns(fields)
    check_length(len(turns), len(names), fps)
    rotations = np.tile(np.eye(3), (len(turns), len(names), 1, 1))
    rotations[:, :_ROTATED] = turns
    positions = np.tile(rest / (options.unit or 1), (len(turns), 1, 1))
    if key := fields.first(_TRAVEL):
        travel = fields.frames(key)
        require(travel[0].size == 3, f"Its {key!r} has shape {travel.shape}, not (frames, 3).")
        positions[:, 0] = travel.reshape(-1, 3) / (fields.number("smpl_scaling") if "smpl_scaling" in content else 1)
    chain_up(parents, positions, rotations)
    return Skeleton(layout, names, parents, positions, rotations, fps, usual_up, borrowed=True, notes=fields.notes)


def _turns(fields: Fields) -> np.ndarray:
    """Return the body's local rotations [T, 22, 3, 3]."""
    whole = fields.first(_WHOLE)
    root = fields.first(_ROOT)
    body = fields.first(_BODY)
    if root and body:
        return np.concatenate([_rotations(fields, root, 1), _rotations(fields, body, _ROTATED - 1)], axis=1)
    require(whole, f"It has {body!r} but not the root's rotation. Save {' or '.join(_ROOT)} too.")
    return _rotations(fields, whole, _ROTATED)


def _rotations(fields: Fields, key: str, count: int) -> np.ndarray:
    """Return the first `count` rotations of each frame, which are axis-angle vectors or matrices."""
    values = fields.frames(key)
    matrices = values.shape[-2:] == (3, 3) and values.ndim > 2
    size = 9 if matrices else 3
    require(
        values[0].size >= size * count and values[0].size % size == 0 and (values.ndim == 2 or values.shape[-1] == 3),
        f"Its {key!r} has shape {values.shape}, which is not {count} or more axis-angle rotations a frame, as SMPL's.",
    )
    values = values.reshape(len(values), -1, size)[:, :count]
    if matrices:
        return fields.checked_rotations(key, values.reshape(-1, count, 3, 3))
    require(np.median(np.abs(values).max((1, 2))) < 10, f"Its {key!r} is in degrees. Save it in radians.")
    return Rotation.from_rotvec(values.reshape(-1, 3)).as_matrix().reshape(-1, count, 3, 3)
