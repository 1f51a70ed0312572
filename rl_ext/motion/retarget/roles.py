"""Which joints of a skeleton are its limbs.

Only ankles and wrists are found by name, since "LeftLeg" is a shin in one skeleton and a thigh in the next.
"""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from rl_ext.errors import require
from rl_ext.motion.retarget.geometry import SIDES
from rl_ext.motion.retarget.skeleton import Skeleton
from rl_ext.motion.text import some

_ENDS = {"ankle": "foot|ankle", "wrist": "hand|wrist"}
_SIDE_WORDS = {"left": "left|lft|lf|l", "right": "right|rgt|rt|r"}
_HELPER = re.compile(r"roll|twist|dummy|share|helper|\.0\d\d$", re.IGNORECASE)  # The last is Rigify's half bone.
_CONTROLS = {"ik", "pole", "target", "end", "nub"}


class Side(NamedTuple):
    """The joints of one side. The first six are in the order of the landmarks."""

    hip: int
    knee: int
    ankle: int
    shoulder: int
    elbow: int
    wrist: int
    toe: int | None


def find_roles(skeleton: Skeleton, named: Mapping[str, str]) -> list[Side]:
    """Return the left side and the right. `named` holds the roles that the user gave."""
    for role, name in named.items():
        require(name in skeleton.names, f"--joints {role}={name}: it has no such joint. It has {_listed(skeleton)}.")
    given = {role: skeleton.names.index(name) for role, name in named.items()}
    sides = []
    for side in SIDES:
        leg = _limb(skeleton, side, ("hip", "knee", "ankle"), given)
        arm = _limb(skeleton, side, ("shoulder", "elbow", "wrist"), given)
        toe = given.get(f"{side}_toe", _toe(skeleton, leg[1], leg[2]))
        sides.append(Side._make([*leg, *arm, toe]))
    _check_proportions(skeleton, sides)
    return sides


def describe(skeleton: Skeleton, sides: list[Side]) -> str:
    legs = " and ".join(" > ".join(skeleton.names[joint] for joint in side[:3]) for side in sides)
    arms = " and ".join(" > ".join(skeleton.names[joint] for joint in side[3:6]) for side in sides)
    return f"legs {legs}; arms {arms}"


def _listed(skeleton: Skeleton) -> str:
    return some([name[:40] for name in skeleton.names if not name.endswith("_end")], 80)


def _limb(skeleton: Skeleton, side: str, parts: tuple[str, str, str], given: Mapping[str, int]) -> list[int]:
    """Find the limb's end, and climb to its middle and its base."""
    role = f"{side}_{parts[2]}"
    ends = [given[role]] if role in given else _named_like(skeleton, side, parts[2])
    require(
        ends,
        f"No joint is named like a {side} {parts[2]} at the end of a limb. If it is a human, name its joints: "
        f"--joints left_ankle=NAME right_ankle=NAME left_wrist=NAME right_wrist=NAME. It has {_listed(skeleton)}.",
    )
    limb = ends[:1]
    for part in (parts[1], parts[0]):
        above = [given[f"{side}_{part}"]] if f"{side}_{part}" in given else _bends_above(skeleton, limb[0])
        require(above, f"It has no {side} {part} above {skeleton.names[limb[0]]!r}. Name the joints with --joints.")
        limb.insert(0, above[0])
    return limb


def _named_like(skeleton: Skeleton, side: str, end: str) -> list[int]:
    """Match LeftFoot, lFoot, lankle, Foot_L, mixamorig:LeftFoot, Bip01 L Foot and their like."""
    side_word = _SIDE_WORDS[side]
    pattern = re.compile(rf"\b({side_word}) ?({_ENDS[end]})(joint)?\b|\b({_ENDS[end]}) ?(\w+ )?({side_word})\b")
    found = []
    for joint, name in enumerate(skeleton.names):
        words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.rpartition(":")[2])]
        control = _CONTROLS.intersection(words) or _HELPER.search(name)
        if pattern.search(" ".join(words)) and not control and len(skeleton.ancestors(joint)) >= 3:
            found.append(joint)
    return found


def _bends_above(skeleton: Skeleton, joint: int) -> list[int]:
    """Return the ancestors, without twist bones and those that lie where the joint itself does."""
    ancestors = [above for above in skeleton.ancestors(joint) if not _HELPER.search(skeleton.names[above])]
    distances = [skeleton.distance(joint, above) for above in ancestors[:3]]
    return [above for above, distance in zip(ancestors, distances, strict=False) if distance > 0.03 * max(distances)]


def _toe(skeleton: Skeleton, knee: int, ankle: int) -> int | None:
    """Return the ball of the foot: the first joint that is well away from the ankle, and no heel."""
    shin = skeleton.distance(knee, ankle)
    below = [joint for joint in skeleton.descendants(ankle) if "heel" not in skeleton.names[joint].lower()]
    return next((joint for joint in below if skeleton.distance(ankle, joint) > 0.18 * shin), None)


def _check_proportions(skeleton: Skeleton, sides: list[Side]) -> None:
    left, right = sides
    fix = "If it is a human, name the right joints with --joints."
    found = f"It was read with {describe(skeleton, sides)}."
    require(len({*left[:6], *right[:6]}) == 12, f"Two of its limbs share a joint. {found} {fix}")
    bones = [
        skeleton.distance(a, b)
        for side in sides
        for limb in ((side.hip, side.knee, side.ankle), (side.shoulder, side.elbow, side.wrist))
        for a, b in pairwise(limb)
    ]
    spans = [
        skeleton.distance(left.hip, right.hip),
        skeleton.distance(left.shoulder, right.shoulder),
        skeleton.distance(left.hip, left.shoulder),
    ]
    human = min(bones) > 0.2 * max(bones) and min(spans) > 0.05 * max(bones)
    require(human, f"Its limbs do not have a human's proportions. {found} {fix}")
