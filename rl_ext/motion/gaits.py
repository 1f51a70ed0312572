"""The built-in clips: lists of velocity commands, walked from standing."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.edits import mirrored
from rl_ext.motion.footsteps import FPS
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
    clips: dict[str, Clip] = {}
    for wanted in NAMES if name == "gaits" else [name]:
        base = wanted.removesuffix(_MIRRORED)
        clip = clips.get(base) or Clip(
            base, walk(robot, commands(base)).astype(np.float32), FPS, tuple(robot.joint_names)
        )
        clips[wanted] = clip if wanted == base else mirrored(clip, robot)
    return list(clips.values())


def commands(name: str) -> np.ndarray:
    """Return what the unmirrored gait `name` follows, [T, 3]: vx, vy and yaw rate at each frame."""
    script = np.array([_START, *_SCRIPTS[name]])
    held = np.repeat(script[:, 1:], np.round(script[:, 0] * FPS).astype(int), axis=0)
    return uniform_filter1d(held, round(_RAMP * FPS), axis=0, mode="nearest")
