"""The built-in clips: lists of velocity commands, walked from standing.

A robot whose legs cannot take the planned steps gets the G1's, retargeted.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter1d

from rl_ext.errors import UsageError, require
from rl_ext.motion.clip import Clip
from rl_ext.motion.edits import mirrored
from rl_ext.motion.footsteps import FPS
from rl_ext.motion.retarget.cache import retarget_clips
from rl_ext.motion.retarget.figure import Figure
from rl_ext.motion.retarget.kinematics import Kinematics
from rl_ext.motion.walking import walk
from rl_ext.sim.robot import Robot

Segment = tuple[float, float, float, float]  # Seconds, vx (m/s), vy (m/s), yaw rate (rad/s).

_START: Segment = (1.3, 0, 0, 0)
_STOP: Segment = (2.2, 0, 0, 0)
_RAMP = 0.8  # Seconds that a change of command takes.

_SCRIPTS: dict[str, list[Segment]] = {
    "stand": [(1.7, 0, 0, 0)],
    "walk": [(6.7, 0.6, 0, 0)],
    "slow": [(2, 0.1, 0, 0), (2, 0.25, 0, 0), (2, 0.4, 0, 0.3), (2, 0.1, 0.1, -0.2)],
    "fast": [(2, 0.8, 0, 0), (2.4, 1.1, 0, 0), (1.6, 0.95, 0, 0), _STOP],
    "back": [(2, -0.15, 0, 0), (2.4, -0.4, 0, 0), (2, 0.4, 0, 0), (2, -0.3, 0.15, 0.4)],
    "side": [(2.4, 0, 0.36, 0), (2, 0, 0.15, 0), (2, 0, -0.28, 0), _STOP],
    "turn": [(2.4, 0, 0, 0.95), (2, 0, 0, 0.4), (2, 0, 0, -0.7), _STOP],
    "curve": [(2, 0.5, 0, 0.9), (2, 1.05, 0, 0.9), (2, 0.85, 0, -0.4), (2, 0.3, 0, -0.65)],
    "diagonal": [(2, 0.35, 0.34, 0), (2, 1.05, 0.34, 0), (2, 0.7, -0.2, 0), (2, -0.35, -0.34, 0)],
    "weave": [
        (2, 1.0, 0.15, 0.4),
        (2, 1.05, 0.38, 0.85),
        (2, 1.05, 0.33, -0.85),
        (2, 0.5, 0.2, -0.75),
        (2, 0.5, 0.3, 0.7),
    ],
    "back_weave": [
        (2, -0.35, 0, 0.85),
        (2, -0.35, 0.33, 0.85),
        (2, -0.35, 0.33, -0.85),
        (2, 0.1, 0.3, -0.7),
        (2, 0.1, 0.25, 0.6),
    ],
    "stop_go": [(1.6, 1.0, 0, 0), _STOP, (1.6, -0.3, 0.15, -0.4), _STOP, (1.6, 0.5, -0.15, 0.4)],
}
_MIRRORED = "_mirrored"
NAMES = ("stand", *(name + side for name in list(_SCRIPTS)[1:] for side in ("", _MIRRORED)))


def builtin_clips(name: str, robot: Robot) -> list[Clip]:
    """Return the gait `name`, or every gait for "gaits"."""
    require(name in ("gaits", *NAMES), f"There is no builtin:{name}. Choose from: gaits, {', '.join(NAMES)}.")
    require(
        len(robot.feet) == 2,
        f"The built-in gaits are a biped's, and this robot has {len(robot.feet)} feet. Give your own motions.",
    )
    names = NAMES if name == "gaits" else (name,)
    clips = _planned(names, robot)
    if missing := [name for name in names if name not in clips]:
        clips |= _taken_from_g1(missing, robot)
    return [clips[name] for name in names]


def _planned(names: Sequence[str], robot: Robot) -> dict[str, Clip]:
    """Return those of the gaits that the footstep planner can make for this robot."""
    clips = {}
    for base in dict.fromkeys(name.removesuffix(_MIRRORED) for name in names):
        poses = walk(robot, commands(base))
        if poses is None or _meets_itself(poses, robot):
            continue
        clips[base] = Clip(base, poses.astype(np.float32), FPS, tuple(robot.joint_names))
        if base + _MIRRORED in names:
            with suppress(UsageError):  # The robot is not symmetric.
                clips[base + _MIRRORED] = mirrored(clips[base], robot)
    return clips


def _meets_itself(poses: np.ndarray, robot: Robot) -> bool:
    """Wide feet can, in side steps."""
    return bool((Kinematics(robot, 0).pose(poses[::3], collide=True).overlaps.gaps < -0.005).any())


def _taken_from_g1(names: Sequence[str], robot: Robot) -> dict[str, Clip]:
    g1 = Robot.from_file(Path(str(files("rl_ext.tasks.robots") / "g1.toml")))
    planned = _planned(names, g1)
    try:
        size = Figure(robot).leg / Figure(g1).leg
        clips = retarget_clips([planned[name] for name in names], g1, robot)
    except UsageError as error:
        raise UsageError(f"This robot cannot take the built-in gaits. {error} Give your own motions.") from None
    # A walk stays in balance at another size if its times scale by the square root of its lengths.
    return {clip.name: replace(clip, fps=clip.fps / np.sqrt(size)).resampled(FPS) for clip in clips}


def commands(name: str) -> np.ndarray:
    """Return what the unmirrored gait `name` follows, [T, 3]: vx, vy and yaw rate at each frame."""
    script = np.array([_START, *_SCRIPTS[name]])
    held = np.repeat(script[:, 1:], np.round(script[:, 0] * FPS).astype(int), axis=0)
    return uniform_filter1d(held, round(_RAMP * FPS), axis=0, mode="nearest")
