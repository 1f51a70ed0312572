"""`rl-ext eval`."""

import json as json_format
from pathlib import Path

from tyro.conf import OmitArgPrefixes, Positional

from rl_ext.cli.scores import one_line, print_clips
from rl_ext.console import plain
from rl_ext.errors import require
from rl_ext.motion.options import ReadOptions
from rl_ext.policy.evaluate import score
from rl_ext.policy.gym_policy import require_trusted
from rl_ext.runs.motions import clips_for
from rl_ext.runs.run_folder import open_run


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
    """Score a policy, on each clip if it is a tracker. --import MODULE|FILE brings a run's own terms.

    Args:
        run: A run folder, a checkpoint file or pretrained:NAME.
        motion: Clips to try. By default the run's own.
        trials: Episodes for each clip, or in all.
        seed: Of the starts, frictions and commands.
        json: Print one JSON object.
        plot: Draw a tracker's error over time and success per clip into this new .png, .svg or .pdf file.
        env_id: Confirms a gym run's MODULE:ID, which imports that module.
    """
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
        print(json_format.dumps(result))
        return
    if "clips" in result:
        print_clips(result["clips"])
    print(plain(f"Iteration {checkpoint.iteration}: {one_line(result)}"))
