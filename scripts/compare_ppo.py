"""Compare PPOVtrace with PPO, and print the tables of docs/benchmarks.md.

    compare_ppo.py FOLDER --tasks HalfCheetah-v4 --variants ppo ours     train what FOLDER lacks, then report
    compare_ppo.py FOLDER --plot curves.png                              report only

A score is the mean return of the training episodes. PPO gets a task's whole budget of steps, and each other variant
two thirds of it, with its learning rate annealed over that. A variant that ends level has thus saved a factor of 1.5.
"ours" is the recipe as it ships. "replay" is PPO's tuned config with only `class_name` changed, and "uncorrected" is
that without V-trace.
"""

import json
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure
from rl_ext.cli.commands import parse_train
from tyro.conf import Positional

POINTS = 40  # Of each curve. A final score is the mean of the last two.
SAVING = 1.5
BUDGETS = {"g1-track": 3_000_000, "CartPole-v1": 300_000}  # Steps. Other tasks get a million.

# With these flags PPOVtrace computes what rsl_rl's PPO does, as tests/learning shows, and is no slower.
ADAM = "--algorithm.optimizer=adam --algorithm.critic-boost=1"
STOCK, REPLAY = (f"{ADAM} --algorithm.replay-rollouts={count}" for count in (1, 2))
VARIANTS = {"ppo": STOCK, "ours": "", "replay": REPLAY, "uncorrected": f"{REPLAY} --algorithm.no-vtrace-correction"}
# What tuned best under Adam. The recipes' own defaults are what tuned best under SOAP.
ADAM_TUNING = {
    "g1-track": "--num-envs=256 --steps-per-env=16 --algorithm.learning-rate=1.5e-3 --algorithm.lam=0.7 "
    "--algorithm.num-learning-epochs=5 --algorithm.num-mini-batches=4",
    "gym": "--algorithm.num-learning-epochs=8 --max-kl=None",
}


def main(
    folder: Positional[Path],
    tasks: tuple[str, ...] = (),
    variants: tuple[str, ...] = tuple(VARIANTS),
    seeds: tuple[int, ...] = (1, 2, 3),
    flags: str = "",
    steps: int | None = None,
    plot: Path | None = None,
) -> None:
    """Train each task, variant and seed that the folder lacks, then report on all that it holds.

    Args:
        folder: Gets one JSON file a run.
        tasks: g1-track, or Gymnasium ids.
        variants: From VARIANTS.
        seeds: Of each variant.
        flags: More `train` flags, for tuning. They become part of the variant's name.
        steps: In place of the variant's budget. This too becomes part of its name.
        plot: Where to draw the learning curves.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for task, seed, variant in product(tasks, seeds, variants):
        name = " ".join([variant, *flags.replace("--algorithm.", "").split(), *([f"{steps} steps"] if steps else [])])
        path = folder / f"{task} {name} {seed}.json".replace("/", "_")
        if not path.exists():
            budget = steps or BUDGETS.get(task, 1_000_000) / (1 if variant == "ppo" else SAVING)
            tuned = "" if variant == "ours" else ADAM_TUNING[task if task == "g1-track" else "gym"]
            curve = learn(task, f"{VARIANTS[variant]} {tuned} {flags} --seed={seed}".split(), budget)
            path.write_text(json.dumps({"task": task, "variant": name, "curve": curve}))
    report(folder, plot)


def learn(task: str, flags: list[str], budget: float) -> list[list[float]]:
    """Return steps, seconds and the score at POINTS points of one run."""
    head = [task] if task == "g1-track" else ["gym", f"--env-id={task}"]
    with tempfile.TemporaryDirectory() as scratch:
        session, recipe = parse_train([*head, "--threads=1", *flags, f"--out={scratch}"])
    recipe = replace(recipe, iterations=int(budget / recipe.num_envs / recipe.steps_per_env))
    runner, rows = session.make_runner(recipe, log=False), []
    began = time.perf_counter()
    for stats in runner.iterations():
        # The robot reports a reward and a chance of ending per step; Gymnasium a whole return.
        ends = sum(value for name, value in stats.items() if name.startswith("End/")) if task == "g1-track" else 1
        rows.append([runner.spent.steps, time.perf_counter() - began, stats.get("Task/reward", 0), ends])
    return [[*part[-1, :2], part[:, 2].sum() / part[:, 3].sum()] for part in np.array_split(np.array(rows), POINTS)]


def report(folder: Path, plot: Path | None) -> None:
    curves: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for run in (json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))):
        curves[run["task"]][run["variant"]].append(run["curve"])
    print("| task | variant | steps | final score (each seed) | seconds | steps, seconds to PPO's score |")
    print("|---|---|---|---|---|---|")
    for task, variants in curves.items():
        for name, runs in variants.items():
            ppo = variants.get(" ".join(["ppo", *name.split()[1:]]), variants.get("ppo"))  # With these flags, if run.
            target = np.mean(ppo, axis=0)[-2:, 2].mean() if ppo else np.inf
            mean, finals = np.mean(runs, axis=0), np.array(runs)[:, -2:, 2].mean(1)
            level = np.flatnonzero((mean[1:, 2] + mean[:-1, 2]) / 2 >= target)
            reached = "{:,.0f}, {:.0f}".format(*mean[level[0] + 1]) if len(level) else "not reached"
            score = f"{finals.mean():.1f} ({', '.join(f'{final:.0f}' for final in finals)})"
            cells = task, name, f"{mean[-1, 0]:,.0f}", score, f"{mean[-1, 1]:.0f}", reached if ppo else ""
            print(f"| {' | '.join(cells)} |")
    if plot:
        draw({task: variants for task, variants in curves.items() if "ppo" in variants}, plot)


def draw(curves: dict[str, dict[str, list]], path: Path) -> None:
    figure = Figure(figsize=(4 * len(curves), 3.2), layout="constrained")
    for axes, (task, variants) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        for name, runs in variants.items():
            steps, scores = np.array(runs)[0, :, 0] / 1e6, np.array(runs)[:, :, 2]
            colour = f"C{list(VARIANTS).index(name.split()[0])}"
            axes.plot(steps, scores.mean(0), label=name, color=colour)
            axes.fill_between(steps, scores.min(0), scores.max(0), alpha=0.15, color=colour)
        axes.set(title=task, xlabel="million steps", ylabel="return")
        axes.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    tyro.cli(main)
