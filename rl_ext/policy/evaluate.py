"""A policy's scores."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from rl_ext.envs.term import Command, Missing
from rl_ext.errors import require
from rl_ext.motion.checks import find_problems
from rl_ext.motion.clip import Clip
from rl_ext.motion.reference import Reference
from rl_ext.policy import steering
from rl_ext.policy.controller import Controller
from rl_ext.policy.gym_policy import GymPolicy
from rl_ext.policy.outcomes import Outcomes, blame, success_scores
from rl_ext.policy.own_episodes import run_episodes
from rl_ext.policy.progress import Progress
from rl_ext.policy.tape import Keeper, Recording, Tape, blank_tape
from rl_ext.policy.trials import track
from rl_ext.recipes.gym import GymRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.motions import clips_for
from rl_ext.terms import MotionReference, ReferenceFromStanding, VelocityCommand
from rl_ext.threads import torch_threads

_MAX_TRIALS = 1000
_MEANS_OVER_CLIPS = ("success_ignoring_drift", "completed", "relative_mm", "world_mm")
_UNNAMED = "trial"  # Names the recording of a task that has no clips.
# The most that is tried after training, to end soon.
_CLOSING_SECONDS = 120
_CLOSING_CLIPS = 8
_CLOSING_TRIALS = 8


class Scores(NamedTuple):
    result: dict[str, Any]
    curves: dict[str, np.ndarray]
    """A tracker's error at each step of each clip."""


@dataclass(frozen=True)
class _Request:
    controller: Controller
    clips: Sequence[Clip]
    trials: int
    seed: int
    keep: Keeper | None
    title: str

    def tape(self) -> AbstractContextManager[Tape | None]:
        return blank_tape(self.trials) if self.keep else nullcontext()

    def hand_over(self, name: str, tape: Tape | None, outcomes: Outcomes, wanted: np.ndarray | None = None) -> None:
        if self.keep and tape:
            self.keep(Recording(name, self.controller.world, tape, outcomes.failures, wanted))


def score(
    checkpoint: Checkpoint,
    clips: Sequence[Clip],
    trials: int,
    seed: int,
    keep: Keeper | None = None,
    title: str = "Scoring",
) -> Scores:
    """Try a policy `trials` times, on each of `clips` if it is a tracker.

    `keep` is called with what a robot did, once for each clip. `title` heads the lines of progress.
    """
    require_trials(trials, seed)
    with torch_threads(1), torch.random.fork_rng([]):
        torch.manual_seed(seed)
        if isinstance(checkpoint.recipe, GymRecipe):
            scores = Scores(GymPolicy(checkpoint, trials, seed).scores(title), {})
        else:
            scores = _score_robot(_Request(Controller.load(checkpoint), clips, trials, seed, keep, title))
    return scores._replace(
        result={"recipe": checkpoint.recipe.name, "iteration": checkpoint.iteration, **scores.result}
    )


def require_trials(trials: int, seed: int) -> None:
    require(1 <= trials <= _MAX_TRIALS, f"--trials must be from 1 to {_MAX_TRIALS}.")
    require(0 <= seed < 2**31, "--seed must be from 0 to 2147483647.")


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


def _score_robot(request: _Request) -> Scores:
    controller = request.controller
    found = command_in(_TRIALS, controller)
    if found is None:
        with request.tape() as tape:
            result, outcomes = run_episodes(controller, request.clips, request.trials, request.title, tape)
            request.hand_over(_UNNAMED, tape, outcomes)
        return Scores(result, {})
    name, run_trials = found
    scores = run_trials(request, name)
    rewards = controller.recipe.play_task.rewards.values()
    if any(isinstance(term, Missing) or not term.kind.startswith("rl_ext:") for term in rewards):
        # The trials know nothing of a user's rewards.
        own, _ = run_episodes(controller, request.clips, request.trials, f"{request.title}, for its rewards")
        scores.result.update({key: value for key, value in own.items() if key.startswith("Reward/")})
    return scores


def _track(request: _Request, name: str) -> Scores:
    controller = request.controller
    steps = sum(len(Reference.of(clip).qpos) - 1 for clip in request.clips)  # Refuses a short clip before any trial.
    progress = Progress(request.title, steps)
    per_clip = {}
    curves = {}
    for clip in request.clips:
        reference = Reference.of(clip)
        with request.tape() as tape:
            tally = track(controller, name, reference, request.trials, request.seed, progress, tape)
            request.hand_over(clip.name, tape, tally.outcomes, reference.qpos)
        (problems,) = find_problems([clip], controller.robot)
        per_clip[clip.name] = tally.scores() | blame(problems, tally.outcomes.failures, request.trials)
        curves[clip.name] = tally.curve
    return Scores(_over_clips(per_clip), curves)


def _over_clips(per_clip: dict[str, dict[str, Any]]) -> dict[str, Any]:
    clips = per_clip.values()
    trials = sum(clip["trials"] for clip in clips)
    failures = sum(len(clip["failures"]) for clip in clips)
    return {
        **success_scores(trials - failures, trials),
        **{key: fmean(clip[key] for clip in clips) for key in _MEANS_OVER_CLIPS},
        "diverged": sum(clip["diverged"] for clip in clips),
        "trials": trials,
        "clips": per_clip,
    }


def _steer(request: _Request, name: str) -> Scores:
    progress = Progress(request.title, steering.STEPS)
    with request.tape() as tape:
        result, outcomes = steering.steer(request.controller, name, request.trials, request.seed, progress, tape)
        request.hand_over(_UNNAMED, tape, outcomes)
    return Scores(result, {})


_TRIALS: dict[type[Command], Callable[[_Request, str], Scores]] = {
    MotionReference: _track,
    ReferenceFromStanding: _track,
    VelocityCommand: _steer,
}
