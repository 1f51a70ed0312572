"""The picture that `eval --plot` writes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rl_ext.console import plain
from rl_ext.runs.checkpoint import replacing
from rl_ext.sim.robot import CONTROL_DT


def plot_tracking(scores: Mapping[str, Mapping[str, float]], curves: Mapping[str, np.ndarray], path: Path) -> None:
    """Draw each clip's error over time, and its success in the same colour."""
    figure = Figure(figsize=(11, min(60, max(3.5, 0.25 * len(scores)))), layout="constrained")
    over_time, per_clip = figure.subplots(1, 2)
    colours = [over_time.plot(CONTROL_DT * np.arange(len(c)), c, linewidth=1)[0].get_color() for c in curves.values()]
    over_time.set(xlabel="time, s", ylabel="relative error, mm", ylim=(0, None))
    per_clip.barh(range(len(scores)), [clip["success"] for clip in scores.values()], color=colours)
    per_clip.set_yticks(range(len(scores)), map(plain, scores), parse_math=False)
    per_clip.set(xlabel="success", xlim=(0, 1))
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:])
