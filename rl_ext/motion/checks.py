"""What in a clip will make it hard or impossible to track."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rl_ext.motion.clip import Clip
from rl_ext.motion.effort import needed_torques
from rl_ext.motion.ground import body_heights
from rl_ext.motion.readers import g1
from rl_ext.motion.tempo import rate_misfit
from rl_ext.motion.text import some, spans, stretches
from rl_ext.sim.robot import Robot

_ROOT_SPEED = 10.0  # m/s
_TURN_SPEED = 37.0  # rad/s, the fastest of the G1's motors.
_LIMIT_SLACK = 0.02  # rad
_SINKING = 0.06  # m
_FLOATING = 0.05  # m
_FLIGHT = 1.0  # s, longer than any jump.
_OFFSET = 0.03  # m, of a whole clip.
_OVERLOAD = 0.1  # s. A policy rides out a shorter peak of torque.
_END_SPEED = 0.8  # m/s
_QUICK_STRIDE = 8


class Problem(NamedTuple):
    """One kind of fault in one clip."""

    kind: str
    frames: list[tuple[int, int]]
    """First and last frame of each stretch, counted from 0."""
    detail: str
    part: str | None = None
    """The joint or the body that is worst."""
    seconds: tuple[tuple[float, float], ...] = ()
    """`frames` as times from the clip's start."""

    def __str__(self) -> str:
        plural = "" if self.frames[0][0] == self.frames[-1][1] else "s"
        return f"{self.kind} at frame{plural} {some(spans(self.frames))}: {self.detail}"

    def precedes(self, time: float, within: float = 1.0) -> bool:
        """Tell whether the fault holds in the `within` seconds up to `time`, as a failure's cause would."""
        return any(start <= time <= end + within for start, end in self.seconds)


def find_problems(clips: Sequence[Clip], robot: Robot, quick: bool = False) -> list[list[Problem]]:
    """Return the problems of each clip.

    `quick` checks the floor at every eighth frame, and leaves out the motors' limits and the clip's end.
    """
    if not clips:
        return []
    stride = _QUICK_STRIDE if quick else 1
    poses = [clip.qpos[::stride] for clip in clips]
    ends = np.cumsum([len(pose) for pose in poses[:-1]], dtype=int)
    problems = []
    for clip, heights in zip(clips, np.split(body_heights(robot, np.concatenate(poses)), ends), strict=True):
        jumps = _jumps(clip)
        found = [*jumps, _limits(clip, robot), *_floor(clip, robot, heights, stride), *_rate(clip, robot, quick)]
        if not quick:
            found += [_speeds(clip, robot), _torques(clip, robot, heights, jumps), _end(clip)]
        problems.append([_timed(problem, clip.fps) for problem in found if problem.frames])
    return problems


def _timed(problem: Problem, fps: float) -> Problem:
    return problem._replace(seconds=tuple((first / fps, last / fps) for first, last in problem.frames))


def _jumps(clip: Clip) -> list[Problem]:
    """A jump is listed at the frame that it leaves."""
    rates = np.abs(np.diff(clip.qpos, axis=0)) * clip.fps
    speed = np.linalg.norm(rates[:, :3], axis=1)
    quat = clip.qpos[:, 3:7]
    spin = 2 * np.arccos(np.abs((quat[1:] * quat[:-1]).sum(1)).clip(max=1)) * clip.fps
    joint_speed = rates[:, 7:]
    joint = clip.joint_names[joint_speed.max(0).argmax()]
    detail = f"{joint} moves at up to {joint_speed.max():.0f} rad/s"
    return [
        Problem("teleport", stretches(speed > _ROOT_SPEED), f"the root moves at up to {speed.max():.0f} m/s"),
        Problem("root flip", stretches(spin > _TURN_SPEED), f"the root turns at up to {spin.max():.0f} rad/s"),
        Problem("joint jump", stretches(joint_speed.max(1) > _TURN_SPEED), detail, joint),
    ]


def _limits(clip: Clip, robot: Robot) -> Problem:
    excess = np.abs(clip.qpos[:, 7:] - clip.qpos[:, 7:].clip(*robot.joint_limits.T))
    joint = clip.joint_names[excess.max(0).argmax()]
    detail = f"{joint} is up to {excess.max():.2f} rad outside its range"
    return Problem("joint limit", stretches(excess.max(1) > _LIMIT_SLACK), detail, joint)


def _floor(clip: Clip, robot: Robot, heights: np.ndarray, stride: int) -> list[Problem]:
    """`heights` holds the lowest point of each body at every `stride`th frame."""
    lowest = heights.min(1)
    low, median, high = np.sort(lowest)[np.array([1, 5, 9]) * len(lowest) // 10]
    airborne = [(a, b) for a, b in stretches(lowest > _FLOATING, stride) if b - a > _FLIGHT * clip.fps]
    sunk = stretches(lowest < -_SINKING, stride)
    if low > _OFFSET:  # Not the median, which is in the air in a run.
        airborne = [(0, len(clip.qpos) - 1)]
    if median < -_OFFSET:
        sunk = [(0, len(clip.qpos) - 1)]
    cause = (
        "so the ground is not flat, or the robot is off its feet"
        if high - low > 0.15
        else "so the clip needs grounding"
    )
    floats = f"the robot is up to {1000 * lowest.max():.0f} mm above the floor, {cause}"
    body = 1 + int(heights.min(0).argmin())
    name = robot.body_names[body]
    kind, part = ("feet sink", "a sole") if body in robot.feet else ("body sinks", name)
    return [
        Problem("feet float", airborne, floats),
        Problem(kind, sunk, f"{part} is up to {-1000 * lowest.min():.0f} mm below the floor", name),
    ]


def _rate(clip: Clip, robot: Robot, quick: bool) -> Iterator[Problem]:
    if clip.rate_assumed and (misfit := rate_misfit(clip, robot, most_frames=1200 if quick else 12000)):
        fps = misfit.fitting_fps
        verdict = f"the motion is too {'slow' if fps > clip.fps else 'fast'} for {clip.fps:g} fps, and {fps:g} fits"
        yield Problem("wrong rate", [(0, len(clip.qpos) - 1)], f"{verdict}: {misfit.evidence}. Give --fps {fps:g}")


def _speeds(clip: Clip, robot: Robot) -> Problem:
    """Speeds beyond `_TURN_SPEED` are listed as jumps."""
    limits = g1.speed_limits(robot.joint_names)
    speeds = np.abs(np.diff(clip.qpos[:, 7:], axis=0)) * clip.fps
    speeds[speeds > _TURN_SPEED] = 0
    worst = (speeds / limits).max(0).argmax()
    joint = clip.joint_names[worst]
    detail = f"{joint} moves at up to {speeds[:, worst].max():.0f} rad/s, and its motor at {limits[worst]:g}"
    return Problem("joint speed", stretches((speeds / limits).max(1) > 1), detail, joint)


def _torques(clip: Clip, robot: Robot, heights: np.ndarray, jumps: list[Problem]) -> Problem:
    """No motor could follow `jumps`, which are listed already."""
    stride = max(int(clip.fps / 25), 1)
    loads = np.abs(needed_torques(clip, robot, heights, stride)) / robot.torque_limit
    reach = round(0.2 * clip.fps)
    for first, last in (stretch for jump in jumps for stretch in jump.frames):
        loads[max(first - reach, 0) // stride : (last + reach) // stride + 1] = 0
    frames = [(a, b) for a, b in stretches(loads.max(1) > 1, stride) if b - a + stride >= _OVERLOAD * clip.fps]
    peaks = np.max([loads[a // stride : b // stride + 1].max(0) for a, b in frames] or [loads[0]], axis=0)
    worst = peaks.argmax()
    joint = clip.joint_names[worst]
    limit = robot.torque_limit[worst]
    detail = f"{joint} needs up to {peaks[worst] * limit:.0f} N m, and its motor has {limit:g}"
    return Problem("joint torque", frames, detail, joint)


def _end(clip: Clip) -> Problem:
    """A tracker holds the last frame, and cannot stop at once."""
    last = len(clip.qpos) - 1
    frames = min(max(round(0.2 * clip.fps), 1), last)
    speed = np.linalg.norm(clip.qpos[last, :2] - clip.qpos[last - frames, :2]) * clip.fps / frames
    detail = (
        f"the root ends at {speed:.1f} m/s, so a robot that holds the last frame may fall. Convert it with --lead-out"
    )
    return Problem("moving end", [(last, last)] if speed > _END_SPEED and not clip.loops else [], detail)
