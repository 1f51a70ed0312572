"""Train under abuse.

stress.py kills [--count 30]     kill one run again and again, and check that it opens and resumes each time
stress.py nan TRAIN_ARGS         `rl-ext train TRAIN_ARGS`, with NaN put into 1% of the worlds before every step
"""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import tyro

from rl_ext.cli import main as rl_ext
from rl_ext.motion.sources import load_clips
from rl_ext.sim.native import NativeSim
from rl_ext.tasks.robots import load_robot
from rl_ext.workflows.run_folder import open_run

SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGINT
POISONED_SHARE = 0.01


def kills(count: int = 30, seed: int = 0) -> None:
    """Send the three signals in turn. Every other one comes while a checkpoint is being written."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rl_ext.workflows.commands", "rl_ext.workflows.train", "torch._dynamo"])
    rng, tally = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        clip, run = Path(scratch, "clip.npz"), Path(scratch, "run")
        load_clips(["builtin:walk"], load_robot())[0].save(clip)
        train = ["train", "g1-track", "--device=cpu", "--threads=1", f"--out={run}"]
        rl_ext([*train, f"--motion={clip}", "--num-envs=16", "--save-iterations=1", "--iterations=1"])
        clip.unlink()
        reached = 1
        for index in range(count):
            kill, in_save = SIGNALS[index % 3], index % 2
            job = context.Process(target=rl_ext, args=([*train, "--resume", "--minutes=10"],))
            job.start()
            wait_for(lambda before=reached: open_run(str(run)).iteration > before, job.is_alive, pause=0.2)
            time.sleep(rng.random())
            if in_save:
                wait_for(lambda: any(run.glob("checkpoints/.*.part")), job.is_alive, pause=0)
            os.kill(job.pid, kill)
            job.join()
            assert job.exitcode == (-kill if kill == signal.SIGKILL else 130), job.exitcode
            tally["drafts left by a cut write"] += len(drafts := list(run.glob("checkpoints/.*.part")))
            for draft in drafts:  # Or the next wait would take it for a save.
                draft.unlink()
            assert open_run(str(run)).iteration > reached
            reached = open_run(str(run)).iteration
            tally[f"{kill.name} {'during a save' if in_save else 'at random'}"] += 1
        rl_ext([*train, "--resume", "--iterations=1"])
        assert open_run(str(run)).iteration == reached + 1
    print(f"The run opened and resumed after each of {count} kills: {dict(tally)}")


def wait_for(condition: Callable[[], bool], alive: Callable[[], bool], pause: float) -> None:
    while not condition():
        assert alive(), "The job ended by itself."
        time.sleep(pause)


def nan(train_args: list[str]) -> None:
    """Poison the training physics, but not that of the closing evaluation."""
    rng, step = np.random.default_rng(0), NativeSim.step

    def poisoned_step(sim: NativeSim) -> None:
        if torch.is_inference_mode_enabled():  # As only a rollout of training is.
            hit = torch.from_numpy(rng.random(len(sim.qpos)) < POISONED_SHARE)
            sim.push(torch.where(hit[:, None], torch.nan, torch.zeros(6)))
        step(sim)

    with patch.object(NativeSim, "step", poisoned_step):
        rl_ext(["train", *train_args])


if __name__ == "__main__":
    if sys.argv[1:2] == ["nan"]:
        nan(sys.argv[2:])
    elif sys.argv[1:2] == ["kills"]:
        tyro.cli(kills, args=sys.argv[2:])
    else:
        sys.exit(__doc__)
