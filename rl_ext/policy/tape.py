"""What trials did, kept on disk: in memory it would grow with steps times trials."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from rl_ext.motion.clip import Clip
from rl_ext.policy.outcomes import Failure
from rl_ext.runs.checkpoint import replacing
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.sim.world import World

AFTERMATH_STEPS = 50
"""Steps that a tape runs on after the last trial has failed, to show what came of it."""


class Tape:
    """The `qpos` of N worlds at each step, from the start on."""

    def __init__(self, file: BinaryIO, trials: int) -> None:
        self._file = file
        self.trials = trials
        self.ends = np.zeros(trials, int)
        """How many frames of each trial mean something."""
        self._frames = 0

    def append(self, qpos: np.ndarray, sound: np.ndarray) -> None:
        """Add a frame [N, nq]. A trial ends for good at its first frame that is not `sound` [N]."""
        self._file.write(qpos.astype(np.float32).tobytes())
        self.ends += sound & (self.ends == self._frames)
        self._frames += 1

    def qpos(self, trial: int) -> np.ndarray:
        """Return one trial's frames, [T, nq]."""
        self._file.flush()
        frames = np.memmap(self._file, np.float32, "r").reshape(self._frames, self.trials, -1)
        return np.array(frames[: self.ends[trial], trial])


class Recording(NamedTuple):
    """The trials of one clip, or of a task that has none. The tape lasts only while a `Keeper` is called with it."""

    name: str
    world: World
    tape: Tape
    failures: list[Failure]
    """Earliest first."""
    wanted: np.ndarray | None
    """A tracker's reference, [T, 7 + J]."""

    def save(self, folder: Path) -> int:
        """Write each trial as a clip that ends where it failed. Return how many had the two frames that one needs."""
        robot = self.world.robot
        failed_at = {failure.trial: failure.step for failure in self.failures}
        digits = len(str(self.tape.trials - 1))
        stem = self.name.replace("/", "_").replace("\\", "_")  # A shared run's record may name a clip anything.
        saved = 0
        for trial in range(self.tape.trials):
            poses = robot.pose_of(self.tape.qpos(trial))
            name = f"{stem}_{trial:0{digits}}"
            if trial in failed_at:
                poses = poses[: failed_at[trial] + 1]
                name += "_failed"
            if len(poses) > 1:
                with replacing(folder / f"{name}.npz") as draft:
                    Clip(name, poses, 1 / CONTROL_DT, tuple(robot.joint_names)).save(draft)
                saved += 1
        return saved


Keeper = Callable[[Recording], None]


@contextmanager
def blank_tape(trials: int) -> Iterator[Tape]:
    with tempfile.TemporaryFile() as file:
        yield Tape(file, trials)
