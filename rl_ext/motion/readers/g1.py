"""The G1s that motion files are made for, and what tells them apart when a file does not name its joints."""

import numpy as np

from rl_ext.motion.options import JointSet
from rl_ext.motion.readers.source import JointOrder, joint_key

_LEG = ["hip_pitch", "hip_roll", "hip_yaw", "knee", "ankle_pitch", "ankle_roll"]
_WAIST = ["waist_yaw", "waist_roll", "waist_pitch"]
_ARM = ["shoulder_pitch", "shoulder_roll", "shoulder_yaw", "elbow", "wrist_roll", "wrist_pitch", "wrist_yaw"]

_LENGTHS: dict[JointSet, tuple[int, int]] = {  # How many joints of the waist and of each arm it keeps.
    "g1_29": (3, 7),
    "g1_27": (1, 7),
    "g1_25": (3, 5),
    "g1_23_unitree": (1, 5),
    "g1_23_no_wrists": (3, 4),
    "g1_21": (1, 4),
}
JOINT_SETS = list(_LENGTHS)

# Where a person's motion keeps the waist and the left arm: the middle, and the mean distance from it, rad.
_POSTURE = {
    "waist_yaw": (0.0, 0.2),
    "waist_roll": (0.0, 0.08),
    "waist_pitch": (0.1, 0.15),
    "shoulder_pitch": (-0.1, 0.45),
    "shoulder_roll": (0.45, 0.35),
    "shoulder_yaw": (-0.15, 0.45),
    "elbow": (0.7, 0.45),
    "wrist_roll": (0.0, 0.35),
    "wrist_pitch": (0.0, 0.25),
    "wrist_yaw": (0.0, 0.25),
}
_WAIST_RANGE = 0.52  # rad, of roll and of pitch.
_SPEEDS = {"hip_roll": 20, "knee": 20, "wrist_pitch": 22, "wrist_yaw": 22, "hip_": 32, "waist_yaw": 32, "": 37}  # rad/s


def joint_names(joint_set: JointSet, order: JointOrder = "MuJoCo") -> list[str]:
    """Return the joints as MuJoCo lists them, depth first, or as Isaac does, breadth first."""
    waist, arm = _LENGTHS[joint_set]
    legs = [(depth, f"{side}_{part}") for side in ("left", "right") for depth, part in enumerate(_LEG)]
    arms = [(depth, f"{side}_{part}") for side in ("left", "right") for depth, part in enumerate(_ARM[:arm], waist)]
    joints = [*legs, *enumerate(_WAIST[:waist]), *arms]
    if order == "Isaac":
        joints.sort(key=lambda joint: joint[0])
    return [f"{name}_joint" for _, name in joints]


def is_g1(names: list[str]) -> bool:
    """Tell whether `names` has all the joints that every G1 has, and a robot of another make does not."""
    return set(map(joint_key, joint_names("g1_21"))) <= set(map(joint_key, names))


def is_optional(name: str) -> bool:
    """Tell whether some G1 lacks this joint."""
    return joint_key(name) in {joint_key(other) for other in {*joint_names("g1_29")} - {*joint_names("g1_21")}}


def speed_limits(names: list[str]) -> np.ndarray:
    """Return the top speed of each joint's motor, rad/s. For a robot of another make it is not known."""
    if not is_g1(names):
        return np.full(len(names), np.inf)
    return np.array([next(speed for part, speed in _SPEEDS.items() if part in name) for name in names], float)


def axis(name: str) -> int:
    """Return 0, 1 or 2 for a joint that turns about x, y or z."""
    return 0 if "roll" in name else 2 if "yaw" in name else 1


def oddness(names: list[str], joints: np.ndarray) -> float:
    """Return how unlike a person's the upper body is, if `joints` [T, J] are `names`: a negative log-likelihood.

    A wrong reading puts a shoulder's angle in the waist, and makes the two arms differ on average.
    """
    total = 0.0
    means: dict[str, list[float]] = {}
    for name, angles in zip(names, joints.T, strict=True):
        part = name.removeprefix("left_").removeprefix("right_").removesuffix("_joint")
        if part not in _POSTURE:
            continue
        if name.startswith("right_") and axis(name) != 1:
            angles = -angles
        middle, spread = _POSTURE[part]
        total += np.abs(angles - middle).mean() / spread + np.log(2 * spread)
        if part in _WAIST[1:]:
            total += 20 * (np.abs(angles) - _WAIST_RANGE).clip(0).mean()
        means.setdefault(part, []).append(angles.mean())
    return float(total + sum(2 * np.ptp(sides) for sides in means.values()))
