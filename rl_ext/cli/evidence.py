"""What `eval` keeps of its trials: clips, and a film of the first failure."""

import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from rl_ext.cli.replay import FailureReplay
from rl_ext.console import notify
from rl_ext.errors import require
from rl_ext.policy.tape import Keeper, Recording
from rl_ext.recipes.recipe import RobotRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.viewer.show import Screen


class Evidence:
    """Checks both paths at once, so that no evaluation is spent on one that cannot be written."""

    def __init__(self, checkpoints: Mapping[str, Checkpoint], video: Path | None, rollouts: Path | None) -> None:
        for run, checkpoint in checkpoints.items():
            is_robot = isinstance(checkpoint.recipe, RobotRecipe)
            require(is_robot or not video, f"{run} is a gym run, with no failure to film. Use `play --video`.")
            require(is_robot or not rollouts, f"{run} is a gym run, with no robot to make clips of. Drop --rollouts.")
        Screen(video=video).check()
        if rollouts:
            is_free = not rollouts.exists() or (rollouts.is_dir() and not any(rollouts.iterdir()))
            require(is_free, f"{rollouts} is not an empty folder. Remove it, or choose another --rollouts.")
            rollouts.mkdir(parents=True, exist_ok=True)
        self._runs = list(checkpoints)
        self._video = video
        self._rollouts = rollouts
        self._replay: FailureReplay | None = None
        self._trials = 0
        self._saved = 0

    def keeper(self, run: str) -> Keeper | None:
        """Return what takes the recordings of `run`, or None if none is wanted."""
        is_wanted = self._rollouts or (self._video and self._replay is None)
        return partial(self._keep, run) if is_wanted else None

    def finish(self) -> None:
        """Film the failure, and say what was written."""
        if self._rollouts:
            lost = self._trials - self._saved
            note = f" {lost} more diverged in their first step." if lost else ""
            notify(f"Saved {self._saved} trial{'s' * (self._saved != 1)} as clips in {self._rollouts}.{note}")
        if self._video and self._replay is None:
            notify(f"No trial failed, so {self._video} was not written. `play --video` films any policy.")
        elif self._video and self._replay:
            from rl_ext.viewer.video import record  # It needs ffmpeg and OpenGL.

            notify(f"Filming {self._replay.story}.")
            with redirect_stdout(sys.stderr):  # Standard output is for the scores.
                record(self._replay, self._video, None)

    def _keep(self, run: str, recording: Recording) -> None:
        several = len(self._runs) > 1
        if self._video and self._replay is None and recording.failures:
            self._replay = FailureReplay(recording, run if several else None)
        if self._rollouts:
            folder = self._rollouts
            if several:
                folder /= f"{self._runs.index(run) + 1}_{re.sub(r'[^0-9A-Za-z.-]+', '_', Path(run).name)}"
                folder.mkdir(exist_ok=True)
            self._trials += recording.tape.trials
            self._saved += recording.save(folder)
