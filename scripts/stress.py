"""Train under abuse.

stress.py kills [--count 30]     kill one run again and again, and check that it opens and resumes each time
stress.py library [--hours 10]   load a generated library, and time a step on it against a step on one clip
stress.py nan TRAIN_ARGS         `rl-ext train TRAIN_ARGS`, with NaN put into 1% of the worlds before every step
"""

import math
import multiprocessing
import os
import random
import resource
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
from rl_ext.cli.train import open_session
from rl_ext.motion.sources import load_clips
from rl_ext.runs.run_folder import open_run
from rl_ext.sim.native import NativeSim
from rl_ext.tasks.robots import load_robot

SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGINT
POISONED_SHARE = 0.01


def kills(count: int = 30, seed: int = 0) -> None:
    """Send the three signals in turn. Every other one comes while a checkpoint is being written."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rl_ext.cli.train", "rl_ext.training.train", "torch._dynamo"])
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


def library(hours: float = 10.0) -> None:
    """The library is the built-in gaits at 30 fps, written again and again, a file a clip."""
    gaits = [clip.resampled(30) for clip in load_clips(["builtin:gaits"], load_robot())]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "library")
        folder.mkdir()
        for copy in range(math.ceil(hours * 3600 / sum(clip.duration for clip in gaits))):
            for clip in gaits:
                clip.save(folder / f"{clip.name}_{copy}.npz")
        envs = []
        for motion in (folder, folder / "walk_0.npz"):
            began = time.perf_counter()
            session = open_session(["g1-track", "--num-envs=256", f"--motion={motion}", f"--out={scratch}/run"])
            envs.append(session.make_env())
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            print(f"{len(session.clips)} clips load in {time.perf_counter() - began:.0f} s. Peak: {peak:.0f} MB.")
    seconds = np.zeros(2)
    torch.set_num_threads(1)
    for index in [0, 1] * 10:  # In turns, so that a noisy machine slows both alike.
        began = time.perf_counter()
        for _ in range(16):
            envs[index].step(torch.zeros_like(envs[index].sim.ctrl))
        seconds[index] += time.perf_counter() - began
    print(f"A step on the library costs {seconds[0] / seconds[1]:.2f} times a step on one clip.")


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
    else:
        tyro.extras.subcommand_cli_from_dict({"kills": kills, "library": library}, description=__doc__)
