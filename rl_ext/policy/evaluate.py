"""A policy's scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from rl_ext.envs.term import Command, Missing
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.policy import trials as trial
from rl_ext.policy.controller import Controller
from rl_ext.policy.gym_policy import GymPolicy
from rl_ext.policy.own_episodes import run_episodes
from rl_ext.recipes.gym import GymRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.motions import clips_for
from rl_ext.terms import MotionReference, ReferenceFromStanding, VelocityCommand
from rl_ext.threads import torch_threads

_MAX_TRIALS = 1000
# The most that is tried after training, to end soon.
_CLOSING_SECONDS = 120
_CLOSING_CLIPS = 8
_CLOSING_TRIALS = 8


class Scores(NamedTuple):
    result: dict[str, Any]
    curves: dict[str, np.ndarray]
    """A tracker's error at each step of each clip."""


def score(checkpoint: Checkpoint, clips: Sequence[Clip], trials: int, seed: int) -> Scores:
    """Try a policy `trials` times, on each of `clips` if it is a tracker."""
    require(1 <= trials <= _MAX_TRIALS, f"--trials must be from 1 to {_MAX_TRIALS}.")
    require(0 <= seed < 2**31, "--seed must be from 0 to 2147483647.")
    with torch_threads(1), torch.random.fork_rng([]):
        torch.manual_seed(seed)
        if isinstance(checkpoint.recipe, GymRecipe):
            scores = Scores(GymPolicy(checkpoint, trials, seed).scores(), {})
        else:
            scores = _score_robot(Controller.load(checkpoint), clips, trials, seed)
    return scores._replace(
        result={"recipe": checkpoint.recipe.name, "iteration": checkpoint.iteration, **scores.result}
    )


def closing_scores(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the scores that end a run. They are of a sample of the motions, if those are long."""
    clips = clips_for(checkpoint)
    is_sample = sum(clip.duration for clip in clips) > _CLOSING_SECONDS
    if is_sample:
        clips = clips[:: -(-len(clips) // _CLOSING_CLIPS)]
        clips = [replace(c, qpos=c.qpos[: round(_CLOSING_SECONDS / len(clips) * c.fps)]) for c in clips]
    return score(checkpoint, clips, _CLOSING_TRIALS, seed=0).result | {"is_sample": is_sample}


def command_in(table: Mapping[type[Command], Any], controller: Controller) -> tuple[str, Any] | None:
    """Return the name of the first command that the controller takes and `table` knows, with its entry."""
    commands = controller.recipe.play_task.commands
    for name in controller.interface.command_shapes:
        if type(commands[name]) in table:  # A subclass may mean something else.
            return name, table[type(commands[name])]
    return None


def _score_robot(controller: Controller, clips: Sequence[Clip], trials: int, seed: int) -> Scores:
    found = command_in(_TRIALS, controller)
    if found is None:
        return Scores(run_episodes(controller, clips, trials), {})
    name, run_trials = found
    scores = run_trials(controller, name, clips, trials, seed)
    rewards = controller.recipe.play_task.rewards.values()
    if any(isinstance(term, Missing) or not term.kind.startswith("rl_ext:") for term in rewards):
        # The trials know nothing of a user's rewards.
        own = run_episodes(controller, clips, trials)
        scores.result.update({key: value for key, value in own.items() if key.startswith("Reward/")})
    return scores


def _track(controller: Controller, name: str, clips: Sequence[Clip], trials: int, seed: int) -> Scores:
    per_clip = {}
    curves = {}
    for clip in clips:
        per_clip[clip.name], curves[clip.name] = trial.track(controller, clip, trials, seed)
    means = {key: fmean(scores[key] for scores in per_clip.values()) for key in per_clip[clips[0].name]}
    diverged = sum(scores["diverged"] for scores in per_clip.values())
    return Scores({**means, "diverged": diverged, "clips": per_clip}, curves)


def _steer(controller: Controller, name: str, clips: Sequence[Clip], trials: int, seed: int) -> Scores:
    command = controller.recipe.play_task.commands[name]
    assert isinstance(command, VelocityCommand)
    return Scores(trial.steer(controller, name, command, trials, seed), {})


_TRIALS: dict[type[Command], Callable[[Controller, str, Sequence[Clip], int, int], Scores]] = {
    MotionReference: _track,
    ReferenceFromStanding: _track,
    VelocityCommand: _steer,
}
