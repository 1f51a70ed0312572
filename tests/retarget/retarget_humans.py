"""A made-up human whose true joint positions are known, and the files that tools would write of it."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

FPS = 30
# A T-pose in metres: x left, y up, z forward.
_MIDDLE = {"hips": (None, (0, 0, 0)), "spine": ("hips", (0, 0.25, 0)), "head": ("spine", (0, 0.35, 0))}
_SIDE = {
    "thigh": ("hips", (0.09, -0.07, 0)),
    "shin": ("thigh", (0, -0.42, 0)),
    "foot": ("shin", (0, -0.42, 0)),
    "toe": ("foot", (0, -0.055, 0.135)),
    "collar": ("spine", (0.04, 0.2, 0)),
    "arm": ("collar", (0.14, 0, 0)),
    "forearm": ("arm", (0.28, 0, 0)),
    "hand": ("forearm", (0.25, 0, 0)),
    "finger": ("hand", (0.09, 0, 0)),
}
TREE = dict(_MIDDLE)
for _side, _sign in (("l", 1), ("r", -1)):
    for _part, (_parent, (_x, _y, _z)) in _SIDE.items():
        TREE[f"{_side}.{_part}"] = (_parent if _parent in _MIDDLE else f"{_side}.{_parent}", (_sign * _x, _y, _z))
LANDMARKS = ("thigh", "shin", "foot", "arm", "forearm", "hand")


class Human(NamedTuple):
    """World positions [T, 3] and rotations of each joint of TREE, with y up."""

    places: dict
    turns: dict

    def landmarks(self):
        """Return [T, 2, 6, 3] with z up."""
        sides = [np.stack([self.places[f"{side}.{part}"] for part in LANDMARKS], 1) for side in "lr"]
        return np.stack(sides, 1)[..., [2, 0, 1]]


def pose(frames, angles, drift=0.0):
    """`angles` maps a joint to Euler axes and angles. A limb's are the left's, and the right mirrors them.

    The ankles' middle stays where it is, but for `drift` in m/s.
    """
    places = {}
    turns = {}
    for name, (parent, offset) in TREE.items():
        axes, *values = angles.get(name, angles.get(name.partition(".")[2], ("X", 0)))
        signs = [-1 if name.startswith("r.") and axis != "X" else 1 for axis in axes]
        turn = Rotation.from_euler(axes, np.column_stack([np.broadcast_to(v, frames) for v in values]) * signs)
        places[name] = places[parent] + turns[parent].apply(offset) if parent else np.zeros((frames, 3))
        turns[name] = turns[parent] * turn if parent else turn
    shift = [0, 0.075, 0] - (places["l.foot"] + places["r.foot"]) / 2
    shift[:, 2] += drift * np.arange(frames) / FPS
    return Human({name: place + shift for name, place in places.items()}, turns)


def squat(frames=46, drift=0.0, **changes):
    """Bend the knees and twist the trunk, while the arms do different things."""
    wave = (1 - np.cos(np.arange(frames) / FPS * 2 * np.pi / 1.5)) / 2
    angles = {
        "spine": ("YX", 0.3 * wave, 0.2 * wave),
        "thigh": ("X", -0.1 - 0.7 * wave),
        "shin": ("X", 0.2 + 1.2 * wave),
        "foot": ("X", -0.1 - 0.5 * wave),
        "l.arm": ("XZ", -1.2 * wave, -1.0),
        "r.arm": ("Z", -0.9 + 0.8 * wave),
        "forearm": ("Y", -0.3 - 0.8 * wave),
    }
    return pose(frames, angles | changes, drift)


class Rig(NamedTuple):
    """How a tool names and lays out the skeleton."""

    pattern: str
    parts: str  # In the order of _SIDE, with "-" for an End Site.
    sides: tuple = ("Left", "Right")
    unit: float = 0.01
    order: str = "ZXY"
    along: int | None = None  # The axis that every bone lies along at rest.
    six_channels: bool = False
    extra_root: bool = False
    twist: str = ""  # A bone between forearm and hand.
    z_up: bool = False
    offset_tail: str = ""


_CMU = "UpLeg Leg Foot ToeBase Shoulder Arm ForeArm Hand -"
RIGS = {
    "cmu": Rig("{side}{part}", _CMU, unit=0.056444, order="ZYX"),
    "daz": Rig("{side}{part}", "Thigh Shin Foot - Collar Shldr ForeArm Hand -", ("l", "r")),
    "mixamo": Rig("mixamorig:{side}{part}", _CMU.replace("-", "HandMiddle1")),
    "lafan1": Rig("{side}{part}", _CMU.replace("ToeBase", "Toe"), along=0),
    "bandai": Rig(
        "{part}_{side}",
        "UpperLeg LowerLeg Foot Toes Shoulder UpperArm LowerArm Hand -",
        ("L", "R"),
        along=0,
        six_channels=True,
        extra_root=True,
    ),
    "xsens": Rig("{side}{part}", "Hip Knee Ankle Toe Collar Shoulder Elbow Wrist -", order="YXZ"),
    "noitom": Rig(
        "{side}{part}", "UpLeg Leg Foot - Shoulder Arm ForeArm Hand InHandIndex", order="YXZ", six_channels=True
    ),
    "soma": Rig(
        "{side}{part}",
        "Leg Shin Foot ToeBase Shoulder Arm ForeArm Hand -",
        along=0,
        extra_root=True,
        offset_tail=" 90 0 12",
    ),
    "character_creator": Rig(
        "CC_Base_{side}_{part}",
        "Thigh Calf Foot ToeBase Clavicle Upperarm Forearm Hand Mid1",
        ("L", "R"),
        along=1,
        twist="ForearmTwist01",
    ),
    "smpl": Rig("{side}{part}", "hip knee ankle foot collar shoulder elbow wrist -", ("l", "r"), unit=1, z_up=True),
    "biped": Rig("Bip01 {side} {part}", "Thigh Calf Foot Toe0 Clavicle UpperArm Forearm Hand -", ("L", "R"), 0.0254),
    "rigify": Rig(
        "DEF-{part}.{side}", "thigh shin foot toe shoulder upper_arm forearm hand -", ("L", "R"), 1, along=1, z_up=True
    ),
}


def _rest_turn(name, rig):
    """Return the joint's frame in the T-pose."""
    children = [offset for parent, offset in TREE.values() if parent == name]
    if rig.along is None or not children:
        return Rotation.identity()
    return Rotation.align_vectors([children[0]], [np.eye(3)[rig.along]])[0]


def bvh(human, rig=RIGS["cmu"], fps=FPS):
    """Return the text of a BVH file."""
    world = Rotation.from_euler("x", np.pi / 2 * rig.z_up)
    frames = len(human.places["hips"])
    lines = ["HIERARCHY"]
    columns = []

    def joint(label, offset, turn, moves, inside):
        keyword = "JOINT" if len(lines) > 1 else "ROOT"
        channels = ["Xposition", "Yposition", "Zposition"] * moves + [f"{axis}rotation" for axis in rig.order]
        numbers = " ".join(f"{x:.6f}" for x in offset[0] / rig.unit)
        lines.extend([f"{keyword} {label}", "{", f"OFFSET {numbers}{rig.offset_tail}"])
        lines.append(f"CHANNELS {len(channels)} {' '.join(channels)}")
        columns.extend([offset / rig.unit] * moves + [turn.as_euler(rig.order, degrees=True, suppress_warnings=True)])
        inside()
        lines.append("}")

    def label_of(name, part=None):
        if "." not in name:
            return name
        part = part or dict(zip(_SIDE, rig.parts.split(), strict=True))[name[2:]]
        return part if part == "-" else rig.pattern.format(side=rig.sides[name[0] == "r"], part=part)

    def write(name, origin, frame):
        offset = frame.inv().apply(world.apply(human.places[name]) - origin)
        turn = world * human.turns[name] * _rest_turn(name, rig)

        def children():
            for child in (child for child, (parent, _) in TREE.items() if parent == name):
                place = world.apply(human.places[name])
                if rig.twist and child.endswith(".hand"):
                    half = world.apply(human.places[child] - human.places[name]) / 2
                    middle = place + half
                    inside = lambda child=child, middle=middle: write(child, middle, turn)  # noqa: E731
                    joint(label_of(child, rig.twist), turn.inv().apply(half), Rotation.identity(frames), False, inside)
                else:
                    write(child, place, turn)

        if label_of(name) == "-":
            lines.extend(["End Site", "{", "OFFSET " + " ".join(f"{x:.6f}" for x in offset[0] / rig.unit), "}"])
        else:
            joint(label_of(name), offset, frame.inv() * turn, name == "hips" or rig.six_channels, children)

    origin = np.zeros((frames, 3))
    still = Rotation.identity(frames)
    if rig.extra_root:
        joint("Root", origin, still, True, lambda: write("hips", origin, still))
    else:
        write("hips", origin, still)
    rows = [" ".join(f"{x:.5f}" for x in row) for row in np.hstack(columns)]
    return "\n".join([*lines, "MOTION", f"Frames: {frames}", f"Frame Time: {1 / fps:.6f}", *rows, ""])


_SMPL = "hips l.thigh r.thigh spine l.shin r.shin - l.foot r.foot - l.toe r.toe - l.collar r.collar head"
_SMPL += " l.arm r.arm l.forearm r.forearm l.hand r.hand"


def smpl(human, z_up):
    """Return SMPL's 66 axis-angle numbers, and its translation, which is off from the pelvis by a constant."""
    world = Rotation.from_euler("x", np.pi / 2 * z_up)
    vectors = []
    for name in _SMPL.split():
        if name == "-":
            vectors.append(np.zeros_like(human.places["hips"]))
        else:
            parent = TREE[name][0]
            vectors.append(((human.turns[parent].inv() if parent else world) * human.turns[name]).as_rotvec())
    return np.hstack(vectors), world.apply(human.places["hips"]) + np.array([0, 0.22, 0])


def degrees_between(a, b):
    cosines = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return np.degrees(np.arccos(cosines.clip(-1, 1)))


def limb_errors(points, truth):
    """Return the angles [T, 2, 4] between the thighs, shins, upper arms and forearms of two sets of landmarks."""
    ends = np.array([1, 2, 4, 5])
    return degrees_between(*(p[:, :, ends] - p[:, :, ends - 1] for p in (points, truth)))
