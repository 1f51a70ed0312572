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
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro

from rl_ext.cli import main as rl_ext
from rl_ext.cli.train import open_session
from rl_ext.motion.sources import load_clips
from rl_ext.runs.run_folder import RunFolder, open_run
from rl_ext.sim.native import NativeSim
from rl_ext.tasks.robots import load_robot

SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGINT
FIRST_FILES = (".lock", "run.json", "config.toml", "motions/*", "checkpoints/*")
POISONED_SHARE = 0.01


def kills(count: int = 30, seed: int = 0) -> None:
    """Kill jobs and give the same command again: half as a run or a chain's stage starts, and half later."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rl_ext.cli.train", "torch._dynamo"])
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        clip = Path(scratch, "mine.npz")
        walk = load_clips(["builtin:walk"], load_robot())[0]
        replace(walk, qpos=walk.qpos[:100]).save(clip)
        tally = Counter[str]()
        for index in range(count // 2):
            tally[kill_at_the_start(context, Path(scratch, f"early_{index}"), clip, index)] += 1
        tally.update(kill_later(context, Path(scratch, "late"), clip, count - count // 2, rng))
    print(f"The same command went on, on its own clip, after each of {count} kills: {dict(tally)}")


def kill_at_the_start(context: Any, out: Path, clip: Path, index: int) -> str:
    """Kill as soon as one of the first files appears, then finish. Return what was killed."""
    common = [f"--motion={clip}", "--num-envs=8", "--device=cpu", f"--out={out}", *["--resume"] * (index % 2)]
    stage = (None, "g1-track", "g1-vae")[index % 3]
    if stage:
        command = ["chain", "vae", "--minutes=0.002", *common]
    else:
        command = ["train", "g1-track", "--iterations=3", "--threads=1", *common]
    run = out / stage if stage else out
    sign = FIRST_FILES[index // 3 % len(FIRST_FILES)]
    job = context.Process(target=rl_ext, args=(command,))
    job.start()
    wait_for(lambda: any(run.glob(sign)), job.is_alive, pause=0.001)
    job.kill()
    job.join()
    rl_ext(command)
    assert open_run(out).is_finished
    assert [stored.name for stored in RunFolder(run).clips()] == [clip.stem]
    return f"as {f'the stage {stage}' if stage else 'a run'} starts"


def kill_later(context: Any, run: Path, clip: Path, count: int, rng: random.Random) -> Iterator[str]:
    """Send the three signals in turn. Every other one comes while a checkpoint is being written."""
    command = ["train", "g1-track", f"--motion={clip}", "--num-envs=16", "--save-iterations=1", "--minutes=60"]
    command += ["--device=cpu", "--threads=1", f"--out={run}"]
    reached = 0
    for index in range(count):
        kill = SIGNALS[index % 3]
        in_save = index % 2
        job = context.Process(target=rl_ext, args=(command,))
        job.start()
        wait_for(lambda before=reached: newest(run) > before, job.is_alive, pause=0.1)
        time.sleep(rng.random())
        if in_save:
            wait_for(lambda: any(run.glob("checkpoints/.*.part")), job.is_alive, pause=0)
        os.kill(job.pid, kill)
        job.join()
        assert job.exitcode == (-kill if kill == signal.SIGKILL else 130), job.exitcode
        for draft in run.glob("checkpoints/.*.part"):  # Or the next wait would take it for a save.
            draft.unlink()
        assert open_run(run).iteration > reached
        assert [stored.name for stored in RunFolder(run).clips()] == [clip.stem]
        reached = open_run(run).iteration
        yield f"{kill.name} {'during a save' if in_save else 'at random'}"


def newest(run: Path) -> int:
    return max((int(path.stem.partition("_")[2]) for path in RunFolder(run).checkpoints()), default=0)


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
