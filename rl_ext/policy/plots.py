"""The pictures that `eval --plot` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rl_ext.console import plain
from rl_ext.runs.checkpoint import replacing
from rl_ext.sim.robot import CONTROL_DT

Result = Mapping[str, Any]

_BARS = {
    "success": "success, with its 95% interval",
    "relative_mm": "relative error, mm",
    "speed_error": "speed error, m/s",
    "yaw_rate_error": "yaw rate error, rad/s",
    "mean_return": "return, with its standard deviation",
}
_MOST_INCHES = 60
_LABEL_LENGTH = 40


def plot_run(name: str, result: Result, curves: Mapping[str, np.ndarray], path: Path) -> None:
    """Draw each clip of a tracker in a colour of its own, or else the one run."""
    _save(draw(result.get("clips") or {name: result}, curves), path)


def plot_comparison(results: Mapping[str, Result], path: Path) -> None:
    """Draw each run in a colour of its own."""
    _save(draw(results, {}), path)


def draw(results: Mapping[str, Result], curves: Mapping[str, np.ndarray]) -> Figure:
    """Return a row of bars for the main scores, over a row of plots in time. The bars are the legend."""
    scores = [key for key in _BARS if any(result.get(key) is not None for result in results.values())]
    timed = ["left"] * ("success" in scores) + ["error"] * bool(curves)
    heights = [min(0.9 + 0.3 * len(results), _MOST_INCHES)] + [3.2] * bool(timed)
    figure = Figure(figsize=(11, sum(heights)), layout="constrained")
    rows = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]

    bars = rows[0].subplots(1, len(scores), sharey=True, squeeze=False)[0]
    for axes, key in zip(bars, scores, strict=True):
        _draw_bars(axes, key, list(results.values()))
    bars[0].set_yticks(range(len(results)), map(_label, results), parse_math=False)
    bars[0].set_ylim(len(results) - 0.5, -0.5)
    if timed:
        left, *errors = rows[1].subplots(1, len(timed), sharex=True, squeeze=False)[0]
        _draw_trials_left(left, list(results.values()))
        for axes in errors:
            for index, curve in enumerate(curves.values()):
                axes.plot(CONTROL_DT * np.arange(1, len(curve) + 1), curve, f"C{index}", linewidth=1)
            axes.set(xlabel="time, s", ylabel="relative error until a fall, mm", ylim=(0, None))
    return figure


def trials_left(result: Result) -> tuple[np.ndarray, np.ndarray]:
    """Return the times at which trials fail, between 0 and the end, and how many have not failed by each."""
    parts = result["clips"].values() if "clips" in result else [result]
    times = sorted(failure["seconds"] for part in parts for failure in part["failures"])
    end = max(part["trial_seconds"] for part in parts)
    left = result["trials"] - np.arange(len(times) + 1)
    return np.array([0, *times, end]), np.append(left, left[-1])


def _draw_bars(axes: Axes, key: str, results: Sequence[Result]) -> None:
    for index, result in enumerate(results):
        if (value := result.get(key)) is None:
            continue
        reach = None
        if key == "success":
            reach = np.abs(np.subtract(result["success_interval"], value))[:, None]
        elif key == "mean_return":
            reach = result["return_std"]
        axes.barh(index, value, xerr=reach, color=f"C{index}", capsize=3)
    axes.set_xlabel(_BARS[key])
    if key == "success":
        axes.set_xlim(0, 1.02)


def _draw_trials_left(axes: Axes, results: Sequence[Result]) -> None:
    """Draw counts, or shares where the results have different numbers of trials."""
    totals = {result["trials"] for result in results if "trials" in result}
    top = max(totals) if len(totals) == 1 else 100
    for index, result in enumerate(results):
        if "trials" in result:
            times, left = trials_left(result)
            axes.step(times, left * top / result["trials"], f"C{index}", where="post")
    label = f"trials left, of {top}" if len(totals) == 1 else "trials left, %"
    axes.set(xlabel="time, s", ylabel=label, xlim=(0, None), ylim=(-0.03 * top, 1.05 * top))
    axes.locator_params(axis="y", integer=True)


def _label(name: str) -> str:
    """Keep both ends of a long name, since either may tell it from its neighbours."""
    text = plain(name).replace("\n", "\\n")
    half = _LABEL_LENGTH // 2
    return text if len(text) <= _LABEL_LENGTH else f"{text[: half - 1]}…{text[-half:]}"


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
