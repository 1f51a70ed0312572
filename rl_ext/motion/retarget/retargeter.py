"""The whole way from a performance to a robot's poses."""

import math

import numpy as np

from rl_ext.motion.retarget.figure import Figure
from rl_ext.motion.retarget.geometry import interpolate, unit
from rl_ext.motion.retarget.goals import placement, set_goals
from rl_ext.motion.retarget.ground import find_contacts
from rl_ext.motion.retarget.guess import Guesser
from rl_ext.motion.retarget.performance import Performance
from rl_ext.motion.retarget.quality import Quality, measure
from rl_ext.motion.retarget.solver import Solver
from rl_ext.sim.robot import Robot

_SLOWEST = 20  # Hz. A slower source is filled in, and a faster one is solved at every few frames.
_FASTEST = 60


class Retargeter:
    """Fits one robot to any number of performances."""

    def __init__(self, robot: Robot) -> None:
        self.figure = Figure(robot)
        self._guesser = Guesser(self.figure)

    def __call__(self, performance: Performance) -> tuple[np.ndarray, float, Quality]:
        """Return poses [T, 7 + J] and their rate, which is the source's unless that is under 20 Hz."""
        filling = math.ceil(_SLOWEST / performance.fps)
        steps = (len(performance) - 1) * filling
        thinning = math.ceil(performance.fps / _FASTEST - 0.01)
        solved = performance.resampled(max(math.ceil(steps / thinning), 2) + 1)
        contacts = find_contacts(solved)
        aims, goals = set_goals(self.figure, solved, contacts)
        poses = Solver(self.figure, aims, solved.fps).solve(self._guesser.guess(solved, goals.hips), goals)
        quality = measure(self.figure, poses, solved, contacts)
        flips = np.where((poses[1:, 3:7] * poses[:-1, 3:7]).sum(1) < 0, -1, 1)
        poses[1:, 3:7] *= np.cumprod(flips)[:, None]
        poses = interpolate(poses, np.linspace(0, len(poses) - 1, steps + 1))
        poses[:, 3:7] = unit(poses[:, 3:7])
        return poses.astype(np.float32), performance.fps * filling, quality

    def beside(self, performance: Performance, frames: int) -> np.ndarray:
        """Return the performer's joints [frames, B, 3] at the robot's size and place."""
        scale, shift = placement(self.figure, performance)
        return scale * interpolate(performance.joints, np.linspace(0, len(performance) - 1, frames)) + shift
