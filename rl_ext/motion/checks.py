"""What in a clip will make it hard or impossible to track."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rl_ext.motion.clip import Clip
from rl_ext.motion.text import some
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot

_ROOT_SPEED = 10.0  # m/s
_TURN_SPEED = 37.0  # rad/s, the fastest of the G1's motors.
_LIMIT_SLACK = 0.02  # rad
_SINKING = 0.06  # m
_FLOATING = 0.05  # m
_FLIGHT = 1.0  # s, longer than any jump.
_OFFSET = 0.03  # m, of a whole clip.


class Problem(NamedTuple):
    """One kind of fault in one clip."""

    kind: str
    frames: list[tuple[int, int]]
    """First and last frame of each stretch, counted from 0."""
    detail: str

    def __str__(self) -> str:
        stretches = [str(first) if first == last else f"{first}-{last}" for first, last in self.frames]
        plural = "" if self.frames[0][0] == self.frames[-1][1] else "s"
        return f"{self.kind} at frame{plural} {some(stretches)}: {self.detail}"


def find_problems(clips: Sequence[Clip], robot: Robot, floor_stride: int = 1) -> list[list[Problem]]:
    """Return the problems of each clip. Feet, which cost the most, are checked at every `floor_stride`th frame."""
    poses = [clip.qpos[::floor_stride] for clip in clips]
    heights = forward_kinematics(robot, np.concatenate(poses), ()).sole_height.min(1)
    soles = np.split(heights, np.cumsum([len(pose) for pose in poses[:-1]], dtype=int))
    return [
        [found for found in (*_jumps(clip), _limits(clip, robot), *_floor(clip, sole, floor_stride)) if found.frames]
        for clip, sole in zip(clips, soles, strict=True)
    ]


def _stretches(mask: np.ndarray, stride: int = 1) -> list[tuple[int, int]]:
    if not mask.any():
        return []
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [(first * stride, (end - 1) * stride) for first, end in edges.tolist()]


def _jumps(clip: Clip) -> list[Problem]:
    """A jump is listed at the frame that it leaves."""
    rates = np.abs(np.diff(clip.qpos, axis=0)) * clip.fps
    speed, joint_speed, quat = np.linalg.norm(rates[:, :3], axis=1), rates[:, 7:], clip.qpos[:, 3:7]
    spin = 2 * np.arccos(np.abs((quat[1:] * quat[:-1]).sum(1)).clip(max=1)) * clip.fps
    joint = clip.joint_names[joint_speed.max(0).argmax()]
    return [
        Problem("teleport", _stretches(speed > _ROOT_SPEED), f"the root moves at up to {speed.max():.0f} m/s"),
        Problem("root flip", _stretches(spin > _TURN_SPEED), f"the root turns at up to {spin.max():.0f} rad/s"),
        Problem(
            "joint jump",
            _stretches(joint_speed.max(1) > _TURN_SPEED),
            f"{joint} moves at up to {joint_speed.max():.0f} rad/s",
        ),
    ]


def _limits(clip: Clip, robot: Robot) -> Problem:
    excess = np.abs(clip.qpos[:, 7:] - clip.qpos[:, 7:].clip(*robot.joint_limits.T))
    detail = f"{clip.joint_names[excess.max(0).argmax()]} is up to {excess.max():.2f} rad outside its range"
    return Problem("joint limit", _stretches(excess.max(1) > _LIMIT_SLACK), detail)


def _floor(clip: Clip, sole: np.ndarray, stride: int) -> list[Problem]:
    """`sole` is the height of the lower sole at every `stride`th frame."""
    low, median, high = np.sort(sole)[np.array([1, 5, 9]) * len(sole) // 10]
    airborne = [(a, b) for a, b in _stretches(sole > _FLOATING, stride) if b - a > _FLIGHT * clip.fps]
    sunk = _stretches(sole < -_SINKING, stride)
    if low > _OFFSET:  # Not the median, which is in the air in a run.
        airborne = [(0, len(clip.qpos) - 1)]
    if median < -_OFFSET:
        sunk = [(0, len(clip.qpos) - 1)]
    uneven = high - low > 0.15
    cause = "so the ground is not flat, or the robot is off its feet" if uneven else "so the clip needs grounding"
    return [
        Problem("feet float", airborne, f"the lower sole is up to {1000 * sole.max():.0f} mm above the floor, {cause}"),
        Problem("feet sink", sunk, f"a sole is up to {-1000 * sole.min():.0f} mm below the floor"),
    ]
