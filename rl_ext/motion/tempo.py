"""Whether a clip moves at a natural speed, which is all that shows a frame rate that nothing states."""

from typing import NamedTuple

import numpy as np

from rl_ext.motion.clip import Clip
from rl_ext.motion.ground import body_centres, lowest_points
from rl_ext.motion.text import stretches
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot

_USUAL_RATES = np.array([25, 30, 50, 60, 120, 240])
_GRAVITY = 9.81  # m/s^2
_SWING = 0.4  # s, of a person's foot. The median of a real clip is from 0.2 to 0.6.
_SLOWEST_SWING = 0.62  # s, over many steps. A few may be a dancer's, and must be slower still.
_JUMP = 0.06  # m that the centre of mass rises and falls. A walk bobs by less.
_DOUBT = 1.6  # How many times too slow or too fast the jumps must be. Scaling a person down already gives 1.15.


class Misfit(NamedTuple):
    """The evidence against a clip's rate."""

    fitting_fps: float
    evidence: str


def rate_misfit(clip: Clip, robot: Robot, most_frames: int) -> Misfit | None:
    """Return the rate that fits better, if the jumps or the steps in the middle of the clip show one."""
    start = max(len(clip.qpos) - most_frames, 0) // 2
    poses = forward_kinematics(robot, clip.qpos[start : start + most_frames])
    centres = body_centres(robot, poses)
    height = np.average(centres[..., 2], axis=1, weights=robot.model.body_mass[1:])
    falls = _falls(height, lowest_points(robot, poses).min(1)) * clip.fps**2
    swings = _swings(centres[:, np.subtract(robot.feet, 1), :2]) / clip.fps
    swing = np.median(swings) if len(swings) >= 2 else None
    if len(falls):
        slowness = np.sqrt(_GRAVITY / np.median(falls))
        brisk = swing is not None and swing < 1.25 * _SWING  # Then its feet left the floor by a retargeter's error.
        if slowness < 1 / _DOUBT or (_DOUBT < slowness < 10 and not brisk):
            return _misfit(clip, slowness, f"its jumps fall at {np.median(falls) / _GRAVITY:.2f} g")
    if swing is not None and swing > _SLOWEST_SWING * max(1, np.sqrt(6 / len(swings))):
        return _misfit(clip, swing / _SWING, f"a foot swings for {swing:.1f} s, where {_SWING} s is usual")
    return None


def _misfit(clip: Clip, slowness: float, evidence: str) -> Misfit | None:
    fitting = float(_USUAL_RATES[np.abs(np.log(_USUAL_RATES / (slowness * clip.fps))).argmin()])
    return Misfit(fitting, evidence) if fitting != clip.fps else None


def _falls(height: np.ndarray, clearance: np.ndarray) -> np.ndarray:
    """Return the downward acceleration at the top of each jump, in m per frame squared."""
    falls = []
    for first, last in stretches(clearance > np.quantile(clearance, 0.1) + 0.025):
        top = first + height[first : last + 1].argmax()
        reach = 2 * (last - first) + 2  # Back to the crouch, and on to the landing.
        before = height[max(top - reach, 0) : top + 1]
        after = height[top : top + reach + 1]
        if last - first < 3 or not first < top < last or height[top] - max(before.min(), after.min()) < _JUMP:
            continue
        frames = np.arange(first, last + 1) - top
        parabola = np.polyfit(frames, height[first : last + 1], 2)
        error = np.std(np.polyval(parabola, frames) - height[first : last + 1])
        drop = -parabola[0] * (last - first) ** 2 / 4
        if drop > 0.008 and error < 0.15 * drop:
            falls.append(-2 * parabola[0])
    return np.array(falls)


def _swings(feet: np.ndarray) -> np.ndarray:
    """Return the frames that each step takes, from the feet's places [T, feet, 2]."""
    speeds = np.linalg.norm(np.gradient(feet, axis=0), axis=-1)
    swings = []
    for path, speed in zip(feet.swapaxes(0, 1), speeds.T, strict=True):
        swinging = (speed > np.quantile(speed, 0.97) / 4) & (speed > 2 * speeds.min(1))
        for first, last in stretches(swinging):
            if first > 0 and last < len(speed) - 1 and np.linalg.norm(path[last] - path[first]) > 0.1:
                swings.append(last - first + 1)
    return np.array(swings)
