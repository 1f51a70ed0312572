"""What the scripts that make clips of a G1 share."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rl_ext.motion.clip import Clip
from rl_ext.motion.footsteps import FPS, smoothstep
from rl_ext.motion.retarget.kinematics import Kinematics
from rl_ext.sim.robot import Robot
from rl_ext.tasks.robots import load_robot

FASTEST = 14.0  # rad/s, of any joint.
WAIST = ((-0.5, -0.25, -0.2), (0.5, 0.25, 0.3))
LEFT_ARM = ((-1.8, 0.0, -0.6, -1.0, -0.5, -0.3, -0.3), (0.6, 1.4, 0.6, 0.8, 0.5, 0.3, 0.3))
MIRROR_ARM = np.array([1, -1, -1, 1, -1, 1, -1])


def ramps_over(times: np.ndarray) -> Callable[[float, float], np.ndarray]:
    """Return a function of a beginning and a duration, in seconds, that goes smoothly from 0 to 1 in that time."""
    return lambda begin, seconds: smoothstep((times - begin) / seconds)


def upper_bodies(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return `count` changes from standing of the waist and the arms, [count, 17]."""
    waist, left_arm, right_arm = (rng.uniform(*span, (count, len(span[0]))) for span in (WAIST, LEFT_ARM, LEFT_ARM))
    return rng.uniform(0.3, 1) * np.hstack([waist, left_arm, MIRROR_ARM * right_arm])


def is_too_fast(poses: np.ndarray) -> bool:
    return np.abs(np.diff(poses[:, 7:], axis=0)).max() * FPS > FASTEST


def passes_through_itself(g1: Robot, poses: np.ndarray) -> bool:
    return (Kinematics(g1, 0).pose(poses[::5], collide=True).overlaps.gaps < -0.04).any()


def write_clips(kind: str, random_clip: Callable[[np.random.Generator, Robot], np.ndarray | None]) -> None:
    """Fill the command line's FOLDER with COUNT clips. A draw that gives None is tried again."""
    folder, count = Path(sys.argv[1]), int(sys.argv[2])
    folder.mkdir(parents=True)
    g1, rng = load_robot(), np.random.default_rng(0)
    for index in range(count):
        while (qpos := random_clip(rng, g1)) is None:
            pass
        name = f"{kind}_{index:04}"
        Clip(name, qpos.astype(np.float32), FPS, tuple(g1.joint_names)).save(folder / f"{name}.npz")
