"""`rl-ext eval`, and the result that ends `train`."""

import json as json_format
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tyro.conf import OmitArgPrefixes, Positional

from rl_ext.configs.gym import GymRecipe
from rl_ext.console import plain
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.sources import ReadOptions
from rl_ext.policy import trials as trial
from rl_ext.policy.controller import Controller
from rl_ext.policy.gym_policy import GymPolicy, require_trusted
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.run_folder import clips_for, open_run

_MAX_TRIALS = 1000
_CLOSING_SECONDS, _CLOSING_CLIPS = 120, 8  # The most that is tried after training, to end soon.


def evaluate(
    run: Positional[str],
    motion: tuple[str, ...] = (),
    reading: OmitArgPrefixes[ReadOptions] = ReadOptions(),
    trials: int = 16,
    seed: int = 0,
    json: bool = False,
    plot: Path | None = None,
    env_id: str | None = None,
) -> None:
    """Score a policy, on each clip if it is a tracker.

    Args:
        run: A run folder, a checkpoint file or pretrained:NAME.
        motion: Clips to try. By default the run's own.
        trials: Episodes for each clip, or in all.
        seed: Of the starts, frictions and commands.
        json: Print one JSON object.
        plot: Draw a tracker's error over time and success per clip into this new .png, .svg or .pdf file.
        env_id: Confirms a gym run's MODULE:ID, which imports that module.
    """
    require(1 <= trials <= _MAX_TRIALS, f"--trials must be from 1 to {_MAX_TRIALS}.")
    require(0 <= seed < 2**31, "--seed must be from 0 to 2147483647.")
    checkpoint = open_run(run)
    require_trusted(checkpoint.recipe, env_id)
    clips = clips_for(checkpoint, motion, reading)
    if plot:
        require(clips, "--plot draws a tracker's errors, and this policy follows no clip.")
        require(plot.suffix in (".png", ".svg", ".pdf"), "--plot takes a .png, .svg or .pdf file.")
        require(not plot.exists(), f"{plot} exists. Remove it, or choose another --plot.")
    result, curves = score(checkpoint, clips, trials, seed)
    if plot:
        from rl_ext.policy.plots import plot_tracking  # Importing matplotlib takes a second.

        plot_tracking(result["clips"], curves, plot)
    if json:
        print(json_format.dumps({"recipe": checkpoint.recipe.name, "iteration": checkpoint.iteration, **result}))
        return
    if clips:
        table = Table("clip", *(name.replace("_", " ") for name in result["clips"][clips[0].name]), box=None)
        table.columns[0].overflow = "fold"
        for name, scores in result["clips"].items():
            table.add_row(Text(plain(name)), *map(_number, scores.values()))
        Console().print(table)
    print(f"Iteration {checkpoint.iteration}: {_describe(result)}")


def score(
    checkpoint: Checkpoint, clips: Sequence[Clip], trials: int, seed: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return a policy's scores, and a tracker's error at each step of each clip."""
    torch.set_num_threads(1)
    if isinstance(checkpoint.recipe, GymRecipe):
        return GymPolicy(checkpoint, trials, seed).scores(), {}
    controller = Controller.load(checkpoint)
    if not clips:
        return trial.steer(controller, trials, seed), {}
    per_clip, curves = {}, {}
    for clip in clips:
        per_clip[clip.name], curves[clip.name] = trial.track(controller, clip, trials, seed)
    means = {key: float(np.mean([scores[key] for scores in per_clip.values()])) for key in per_clip[clips[0].name]}
    return {**means, "clips": per_clip}, curves


def closing_summary(checkpoint: Checkpoint) -> str:
    """Return one line of scores, from a sample of the motions if they are long."""
    clips, note = clips_for(checkpoint, (), ReadOptions()), ""
    if sum(clip.duration for clip in clips) > _CLOSING_SECONDS:
        clips = clips[:: -(-len(clips) // _CLOSING_CLIPS)]
        clips = [replace(c, qpos=c.qpos[: round(_CLOSING_SECONDS / len(clips) * c.fps)]) for c in clips]
        note = " (on a sample of the motions; `eval` tries them all)"
    return f"Result{note}: {_describe(score(checkpoint, clips, trials=8, seed=0)[0])}"


def _describe(result: Mapping[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {_number(value)}" for name, value in result.items() if name != "clips")


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.2f}" if abs(value) < 10 else f"{value:.1f}"
