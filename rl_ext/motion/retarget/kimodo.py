"""Kimodo npz of a human: world poses of SOMA's 30 or 77 joints, or of SMPL-X's 22."""

from collections.abc import Mapping
from typing import Any

from rl_ext.errors import require
from rl_ext.motion.retarget import smpl
from rl_ext.motion.retarget.fields import Fields
from rl_ext.motion.retarget.options import HumanOptions
from rl_ext.motion.retarget.skeleton import Skeleton, check_length

_JOINT_COUNTS = (22, 30, 77)  # 34 are the G1's.
_FINGERS = ("Index", "Middle", "Ring", "Pinky")


def matches(content: Mapping[str, Any]) -> bool:
    shape: tuple[int, ...] = getattr(content.get("posed_joints"), "shape", ())
    return len(shape) > 2 and shape[-2] in _JOINT_COUNTS


def read_kimodo(content: Mapping[str, Any], options: HumanOptions) -> Skeleton:
    fields = Fields(content)
    fps = fields.rate(options.fps, 30)
    positions, rotations = (fields.frames(key) for key in ("posed_joints", "global_rot_mats"))
    if positions.ndim == 4 and len(positions) == 1:  # A batch of one.
        positions = positions[0]
        rotations = rotations[0]
    count = positions.shape[1]
    require(
        positions.shape[2:] == (3,) and rotations.shape[1:] == (count, 3, 3),
        f"Its posed_joints {positions.shape} and global_rot_mats {rotations.shape} are not one motion's. Save one.",
    )
    check_length(len(positions), count, fps)
    names, parents = smpl.joint_tree()[:2] if count == 22 else _soma_tree(whole=count == 77)
    rotations = fields.checked_rotations("global_rot_mats", rotations)
    layout = "kimodo_smplx" if count == 22 else "kimodo_soma"
    return Skeleton(layout, names[:count], parents[:count], positions, rotations, fps, notes=fields.notes)


def _soma_tree(whole: bool) -> tuple[list[str], list[int]]:
    """Return the names and parents of the whole skeleton, or of the one with two finger tips a hand."""
    names: list[str] = []
    parents: list[int] = []

    def add_chain(parent: str, prefix: str, parts: str) -> None:
        for index, part in enumerate(parts.split()):
            parents.append(names.index(parent) if parent and not index else len(names) - 1)
            names.append(prefix + part)

    add_chain("", "", "Hips Spine1 Spine2 Chest Neck1 Neck2 Head" + " HeadEnd" * whole)
    for part in ("Jaw", "LeftEye", "RightEye"):
        add_chain("Head", "", part)
    for side in ("Left", "Right"):
        hand = f"{side}Hand"
        add_chain("Chest", side, "Shoulder Arm ForeArm Hand")
        add_chain(hand, f"{hand}Thumb", "1 2 3 End" if whole else "End")
        for finger in _FINGERS if whole else ("Middle",):
            add_chain(hand, hand + finger, "1 2 3 4 End" if whole else "End")
    for side in ("Left", "Right"):
        add_chain("Hips", side, "Leg Shin Foot ToeBase" + " ToeEnd" * whole)
    return names, parents
