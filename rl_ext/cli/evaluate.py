"""`rl-ext eval`."""

import json as json_format
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import OmitArgPrefixes, Positional, arg

from rl_ext.cli.evidence import Evidence
from rl_ext.cli.preflight import print_preflight
from rl_ext.cli.scores import print_comparison, print_run
from rl_ext.console import notify
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.options import ReadOptions
from rl_ext.policy.evaluate import Scores, score
from rl_ext.policy.gym_policy import require_trusted
from rl_ext.policy.preflight import preflight
from rl_ext.recipes.recipe import RobotRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.motions import clips_for, follows_clips
from rl_ext.runs.run_folder import open_run


def evaluate(
    runs: Annotated[Positional[list[str]], arg(metavar="RUN [RUN ...]")],
    motion: tuple[str, ...] = (),
    reading: OmitArgPrefixes[ReadOptions] = ReadOptions(),
    trials: int = 16,
    seed: int = 0,
    hardware: bool = False,
    json: bool = False,
    plot: Path | None = None,
    video: Path | None = None,
    rollouts: Path | None = None,
    env_id: str | None = None,
) -> None:
    """Score a policy and tell why it fails, or compare several. --import MODULE|FILE brings a run's own terms.

    Args:
        runs: Run folders, checkpoint files or pretrained:NAME.
        motion: Clips to try. By default each run's own.
        trials: Episodes for each clip, or in all.
        seed: Of the starts, frictions and commands.
        hardware: Report whether it is ready for a real robot: falls, margins, heat, latency and payload.
        json: Print one JSON object.
        plot: Draw the scores, and the trials left over time, into this new .png, .svg or .pdf file.
        video: Film the first failure into this new .mp4 file.
        rollouts: Save each trial as a clip, in this new or empty folder.
        env_id: Confirms a gym run's MODULE:ID, which imports that module.
    """
    require(runs, "Name a run: a run folder, a checkpoint file or pretrained:NAME. Put it before --motion.")
    require(len(set(runs)) == len(runs), "A run is named twice. Drop one.")
    if plot:
        require(plot.suffix.lower() in (".png", ".svg", ".pdf"), "--plot takes a .png, .svg or .pdf file.")
        require(not plot.exists(), f"{plot} exists. Remove it, or choose another --plot.")
        require(plot.parent.is_dir(), f"There is no folder {plot.parent}. Make it, or change --plot.")
    checkpoints = {run: open_run(run) for run in runs}
    _require_all_trusted(list(checkpoints.values()), env_id)
    clips = _clips_of_each(checkpoints, motion, reading)
    if hardware:
        is_alone = len(runs) == 1 and not (plot or video or rollouts)
        require(is_alone, "--hardware reports on one run, as text or --json. Drop the other runs and flags.")
        print_preflight(preflight(checkpoints[runs[0]], clips[runs[0]], trials, seed), json)
        return
    evidence = Evidence(checkpoints, video, rollouts)

    scores = {
        run: score(checkpoint, clips[run], trials, seed, evidence.keeper(run), f"Scoring {run}")
        for run, checkpoint in checkpoints.items()
    }
    # The scores come first, so that a picture that cannot be made does not cost them.
    _print(scores, json)
    if plot:
        _plot(scores, plot)
    evidence.finish()


def _require_all_trusted(checkpoints: Sequence[Checkpoint], env_id: str | None) -> None:
    """`env_id` must be that of some run, and is nothing to the others."""
    learnt = [getattr(checkpoint.recipe, "env_id", None) for checkpoint in checkpoints]
    for checkpoint, own in zip(checkpoints, learnt, strict=True):
        require_trusted(checkpoint.recipe, None if env_id in learnt and own != env_id else env_id)


def _clips_of_each(
    checkpoints: Mapping[str, Checkpoint], motion: Sequence[str], reading: ReadOptions
) -> dict[str, list[Clip]]:
    """`motion` is for the trackers among the runs, and is refused if there is none."""
    trackers = [
        run
        for run, checkpoint in checkpoints.items()
        if isinstance(checkpoint.recipe, RobotRecipe) and follows_clips(checkpoint.recipe.play_task)
    ]
    clips: dict[str, list[Clip]] = {run: [] for run in checkpoints}
    for run in trackers or checkpoints:
        clips[run] = clips_for(checkpoints[run], motion, reading)
    if not motion and len({frozenset(hash(clip.qpos.tobytes()) for clip in clips[run]) for run in trackers}) > 1:
        notify("These runs are tried on different clips, each on its own. To compare like with like, give --motion.")
    return clips


def _print(scores: Mapping[str, Scores], json: bool) -> None:
    results = {run: each.result for run, each in scores.items()}
    first, *others = results.values()
    if json:
        print(json_format.dumps({"runs": results} if others else first))
    elif others:
        print_comparison(results)
    else:
        print_run(first)


def _plot(scores: Mapping[str, Scores], path: Path) -> None:
    from rl_ext.policy.plots import plot_comparison, plot_run  # Importing matplotlib takes a second.

    (run, first), *others = scores.items()
    if others:
        plot_comparison({run: each.result for run, each in scores.items()}, path)
    else:
        plot_run(run, first.result, first.curves, path)
