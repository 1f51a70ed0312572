"""Compare PPOVtrace with rsl_rl's PPO under the stock runner, and print the tables of docs/benchmarks.md.

    compare_ppo.py FOLDER --tasks all                       the whole suite; a second call trains what FOLDER lacks
    compare_ppo.py FOLDER --tasks Hopper-v5 --steps 100000  a part of it, on a smaller budget
    compare_ppo.py FOLDER --tasks choose --arms lag4 lag4-uncorrected
    compare_ppo.py FOLDER --tasks all --until-matched       only the steps that each arm needs for PPO's score
    compare_ppo.py FOLDER --plot curves.png                 report only

Every arm gets the same steps. Defaults are chosen on the tasks of "choose", and those of "confirm" only check them.
"""

import copy
import io
import json
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import tyro
from matplotlib.figure import Figure
from rsl_rl.modules import EmpiricalDiscountedVariationNormalization
from rsl_rl.runners import OnPolicyRunner
from scipy.stats import trim_mean
from tyro.conf import Positional

from rl_ext import api
from rl_ext.algorithms.settings import WITH_REPLAY
from rl_ext.envs.gym_env import make_gym_env
from rl_ext.errors import UsageError, require
from rl_ext.training.session import make_env

SPLITS = {
    "choose": ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "g1-track"),
    "confirm": ("Reacher-v5", "g1-velocity", "quadruped"),
}
SPLITS["all"] = SPLITS["choose"] + SPLITS["confirm"]
ROBOTS = {
    "g1-track": {"name": "g1-track"},
    "g1-velocity": {"name": "g1-velocity"},
    "quadruped": {"name": "velocity", "robot": str(Path(__file__).parents[1] / "examples" / "quadruped.toml")},
}

# rsl_rl's defaults are mjlab's and Isaac Lab's: an adaptive rate from 0.001, and 5 epochs of 4 minibatches.
HOST = {"entropy_coef": 0.005}
CLEANRL = {
    "schedule": "fixed",
    "learning_rate": 3e-4,
    "num_learning_epochs": 10,
    "num_mini_batches": 32,
    "entropy_coef": 0.0,
    "value_loss_coef": 0.5,
    "max_grad_norm": 0.5,
    "normalize_advantage_per_mini_batch": True,
}
OURS = {"class_name": "rl_ext:PPOVtrace"}
ARMS: dict[str, dict[str, Any]] = {
    "ppo": {"class_name": "PPO"},
    "control": {"class_name": "PPO", "desired_kl": 0.01 * WITH_REPLAY["kl_scale"]},  # It has our gradient steps too.
    "ours": OURS,
    "soap": OURS | {"optimizer": "soap"},
    "parts": OURS | {"updates_per_rollout": 8},
    "soap-parts": OURS | {"updates_per_rollout": 8, "optimizer": "soap"},
    "uncorrected": OURS | {"vtrace_correction": False},
    "corrected": OURS | {"correct_advantages": True},
    "undecayed": OURS | {"actor_decay": 0.0},
    "soap-clipped": OURS | {"kl_penalty": 0.0, "optimizer": "soap"},
    "soap-unstretched": OURS | {"horizon_stretch": 1.0, "optimizer": "soap"},
    "unwarmed": OURS | {"noise_warm_up": 0},
    "soap-unwarmed": OURS | {"noise_warm_up": 0, "optimizer": "soap"},
    "soap-quiet": OURS | {"noise_warm_up": 0, "optimizer": "soap"},
    "ppo-quiet": {"class_name": "PPO"},
    "ppo-farsighted": {"class_name": "PPO", "gamma": 0.995},
    "replay8": OURS | {"replay_rollouts": 8},
    "replay8-uncorrected": OURS | {"replay_rollouts": 8, "vtrace_correction": False},
    "lag4": OURS | {"replay_rollouts": 1},
    "lag4-uncorrected": OURS | {"replay_rollouts": 1, "vtrace_correction": False},
    "lag16": OURS | {"replay_rollouts": 1},
    "lag16-uncorrected": OURS | {"replay_rollouts": 1, "vtrace_correction": False},
}
LAGS = {"lag4": 4, "lag16": 16}  # Updates by which the collecting policy trails the learning one.
INIT_STDS = {"soap-quiet": 0.5, "ppo-quiet": 0.5}  # In place of the configs' 1.
POINTS = 20  # Of each curve. A score is the mean of two neighbours.
RESAMPLES = 2000


@dataclass(frozen=True)
class Setup:
    """What the arms of one comparison share."""

    task: str
    config: str
    steps: int
    envs: int
    widths: tuple[int, ...]
    device: str = "cpu"

    def __str__(self) -> str:
        name = f"{self.task} {self.config} {self.steps} {self.envs} {'x'.join(map(str, self.widths))}"
        return name if self.device == "cpu" else f"{name} {self.device}"


Curves = dict[str, np.ndarray]  # By arm, [seeds, POINTS, 3]: steps, seconds and score. NaN after a stop.


def main(
    folder: Positional[Path],
    tasks: tuple[str, ...] = (),
    arms: tuple[str, ...] = ("ppo", "control", "ours", "soap"),
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5),
    gym_config: Literal["cleanrl", "host"] = "cleanrl",
    steps: int | None = None,
    envs: int | None = None,
    widths: tuple[int, ...] = (),
    plot: Path | None = None,
    until_matched: bool = False,
    device: Literal["cpu", "cuda"] = "cpu",
) -> None:
    """Train each task, arm and seed that the folder lacks, then report on all that it holds.

    Args:
        folder: Gets one JSON file a run.
        tasks: all, choose, confirm, g1-track, g1-velocity, quadruped, or Gymnasium ids.
        arms: Of ppo, control, ours, soap, corrected and uncorrected. Of replay8, lag4 and lag16, each also as
            NAME-uncorrected. With CleanRL's settings, also parts, soap-parts, undecayed, soap-clipped,
            soap-unstretched, unwarmed, soap-unwarmed, soap-quiet, ppo-quiet and ppo-farsighted.
        seeds: Of each arm.
        gym_config: PPO's settings on Gymnasium. The robots always have those of the hosts.
        steps: In place of a million on Gymnasium, and five million on robots.
        envs: In place of 8 (cleanrl) or 48 (host) on Gymnasium, and 1024 on robots.
        widths: Of both networks, in place of 64 64 on Gymnasium, and 512 256 128 on robots.
        plot: Where to draw the learning curves.
        until_matched: Stop each other arm once it has PPO's final score. It then has no final score of its own.
        device: Of the robots' physics and learning. On a GPU the seconds are wall time, so run nothing beside it.
    """
    require(set(arms) <= set(ARMS), f"Choose arms from: {', '.join(ARMS)}.")
    torch.set_num_threads(1)
    folder.mkdir(parents=True, exist_ok=True)
    names = [name for task in tasks for name in SPLITS.get(task, [task])]
    runs = list(product(seeds, names, arms))
    if until_matched:  # PPO's score is the mean of all its seeds.
        require("ppo" in arms, "--until-matched needs the arm ppo.")
        runs.sort(key=lambda run: run[2] != "ppo")
    for seed, task, arm in runs:
        if task in ROBOTS:
            setup = Setup(task, "host", steps or 5_000_000, envs or 1024, widths or (512, 256, 128), device)
        else:
            usual_envs = 8 if gym_config == "cleanrl" else 48
            setup = Setup(task, gym_config, steps or 1_000_000, envs or usual_envs, widths or (64, 64))
        path = folder / f"{setup} {arm} {seed}.json".replace("/", "_")
        if not path.exists():
            target = final_score(read(folder)[setup]["ppo"]) if until_matched and arm != "ppo" else np.inf
            curve = learn(setup, arm, seed, target)
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps({"setup": asdict(setup), "arm": arm, "curve": curve}))
            partial.rename(path)
    results = read(folder)
    report(results)
    if plot and results:
        draw(results, plot)


class Tally:
    """Counts an environment's raw rewards and failures. On Gymnasium it also normalises rewards, as CleanRL does."""

    def __init__(self, env: Any, normalize: bool) -> None:
        self.totals = torch.zeros(2, dtype=torch.float64, device=env.device)
        self._normalizer = EmpiricalDiscountedVariationNormalization(()) if normalize else None
        self._step = env.step
        env.step = self.step

    def step(self, actions: torch.Tensor) -> tuple:
        obs, rewards, dones, extras = self._step(actions)
        self.totals += torch.stack([rewards, dones.bool() & ~extras["time_outs"]]).sum(1)
        if self._normalizer:
            rewards = self._normalizer(rewards).clamp(-10, 10)
        return obs, rewards, dones, extras


def learn(setup: Setup, arm: str, seed: int, target: float = np.inf) -> list[list[float]]:
    """Return steps, seconds and the score at POINTS points of one run, or up to the first that has `target`."""
    torch.manual_seed(seed)
    if setup.task in ROBOTS:
        recipe = api.recipe(**ROBOTS[setup.task], device="cpu", num_envs=setup.envs, seed=seed)
        env, groups = make_env(recipe, setup.device, threads=1), recipe.runner_cfg()["obs_groups"]
    else:
        env, groups = make_gym_env(setup.task, setup.envs, seed), {"actor": ["obs"], "critic": ["obs"]}
    cfg = runner_cfg(setup, arm, groups)
    batch = setup.envs * cfg["num_steps_per_env"]
    iterations = setup.steps // batch
    require(iterations >= POINTS, f"{setup.task} needs --steps {POINTS * batch} or more, or fewer --envs.")
    tally = Tally(env, normalize=setup.task not in ROBOTS)
    marks = np.linspace(0, iterations, POINTS + 1).round()
    curve, before = [], np.zeros(3)
    clock = time.process_time if setup.device == "cpu" else time.perf_counter
    began = clock()
    lag = LAGS.get(arm.removesuffix("-uncorrected"))
    with redirect_stdout(io.StringIO()):
        updates = lagging(env, cfg, iterations, lag) if lag else stock(env, cfg, iterations)
        for done, _ in enumerate(updates, start=1):
            if done not in marks:
                continue
            totals = np.array([done * batch, *tally.totals.tolist()])
            (steps, rewards, failures), before = totals - before, totals
            (length,) = expected_length(np.array([failures / steps]), env.max_episode_length)
            curve.append([done * batch, clock() - began, rewards / steps * length])
            if smoothed(curve)[-1, 2] >= target:
                break
    return curve


def smoothed(points: list[list[float]]) -> np.ndarray:
    """Average each score with the one before it."""
    curve = np.array(points, dtype=float)
    curve[1:, 2] = (curve[1:, 2] + curve[:-1, 2]) / 2
    return curve


def expected_length(failure_rate: np.ndarray, limit: int) -> np.ndarray:
    """Return the mean length of an episode that each step ends with this chance.

    Whole episodes' returns would trail the policy by up to `limit` steps, which is much of a short run.
    """
    return ((1 - failure_rate[:, None]) ** np.arange(limit)).sum(1)


def runner_cfg(setup: Setup, arm: str, groups: dict[str, list[str]]) -> dict[str, Any]:
    is_host = setup.config == "host"
    algorithm = (HOST if is_host else CLEANRL) | ARMS[arm]
    if arm == "control" and not is_host:  # At a fixed rate the KL goes with the rate's square.
        algorithm["learning_rate"] *= WITH_REPLAY["kl_scale"] ** 0.5
    model = {"class_name": "MLPModel", "hidden_dims": list(setup.widths), "obs_normalization": True}
    model["activation"] = "elu" if is_host else "tanh"
    gaussian = {"class_name": "GaussianDistribution", "init_std": INIT_STDS.get(arm, 1.0)}
    gaussian["std_type"] = "scalar" if is_host else "log"
    return {
        "num_steps_per_env": 24 if is_host else max(1, 2048 // setup.envs),
        "save_interval": 1,
        "check_for_nan": False,
        "obs_groups": groups,
        "algorithm": algorithm,
        "actor": model | {"distribution_cfg": gaussian},
        "critic": model,
    }


def stock(env: Any, cfg: dict[str, Any], iterations: int) -> Iterator[None]:
    runner = OnPolicyRunner(env, cfg, device=str(env.device))
    for iteration in range(iterations):
        runner.learn(1, init_at_random_ep_len=iteration == 0)
        yield


def lagging(env: Any, cfg: dict[str, Any], iterations: int, lag: int) -> Iterator[None]:
    """Learn from rollouts that the policy of `lag` updates ago collects, as with slow or remote simulators."""
    learner, collector = (OnPolicyRunner(env, copy.deepcopy(cfg), device=str(env.device)).alg for _ in range(2))
    policies: deque[dict] = deque(maxlen=lag + 1)
    obs = env.get_observations()
    for _ in range(iterations):
        policies.append(copy.deepcopy(learner.actor.state_dict()))
        collector.actor.load_state_dict(policies[0])
        with torch.inference_mode():
            for _ in range(cfg["num_steps_per_env"]):
                obs, rewards, dones, extras = env.step(collector.act(obs))
                collector.process_env_step(obs, rewards, dones, extras)
            collector.storage.finish(obs)
        learner.add_rollout(collector.storage)
        learner.update()
        yield


def read(folder: Path) -> dict[Setup, Curves]:
    runs: dict[Setup, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.glob("*.json")):
        run = json.loads(path.read_text())
        curve = np.pad(smoothed(run["curve"]), ((0, POINTS - len(run["curve"])), (0, 0)), constant_values=np.nan)
        runs[Setup(**run["setup"] | {"widths": tuple(run["setup"]["widths"])})][run["arm"]].append(curve)
    return {setup: {arm: np.array(arms[arm]) for arm in ARMS if arm in arms} for setup, arms in runs.items()}


def iqm_interval(strata: list[np.ndarray]) -> tuple[float, float, float]:
    """Return the interquartile mean of all scores, and its 95% interval from resampling the seeds of each task."""
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(scores, (RESAMPLES, len(scores))) for scores in strata])
    low, high = np.percentile(trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
    return trim_mean(np.hstack(strata), 0.25), low, high


def final_score(curves: np.ndarray) -> float:
    return curves[:, -1, 2].mean()


def is_whole(curves: np.ndarray) -> bool:
    return not np.isnan(curves).any()


def savings(curves: np.ndarray, ppo: np.ndarray) -> np.ndarray:
    """Return PPO's steps and seconds over an arm's, until each mean curve first reaches PPO's final score.

    An arm that never reaches it saves a factor of 0. Stopped runs have no mean curve, so their median counts.
    """
    target = final_score(ppo)

    def cost(mean: np.ndarray) -> np.ndarray:
        reached = np.flatnonzero(mean[:, 2] >= target)
        if not len(reached):
            return np.full(2, np.inf)
        around = mean[max(reached[0] - 1, 0) : reached[0] + 1]
        return np.array([np.interp(target, around[:, 2], around[:, axis]) for axis in (0, 1)])

    needed = cost(curves.mean(0)) if is_whole(curves) else np.median([cost(curve) for curve in curves], axis=0)
    return cost(ppo.mean(0)) / needed


def normalized(curves: np.ndarray, ppo: np.ndarray) -> np.ndarray:
    """Return final scores on a scale from PPO's first point, 0, to its last, 1."""
    first, last = ppo.mean(0)[[0, -1], 2]
    return (curves[:, -1, 2] - first) / abs(last - first)


def report(results: dict[Setup, Curves]) -> None:
    print("| task | steps | arm | seeds | final score (95% interval) | seconds | fewer steps | less time |")
    print("|---|---|---|---|---|---|---|---|")
    for setup, arms in results.items():
        for arm, curves in arms.items():
            steps, seconds, _ = np.nanmax(curves, axis=1).mean(0)
            score = summary([curves[:, -1, 2]]) if is_whole(curves) else "stopped"
            saved = savings(curves, arms["ppo"]) if "ppo" in arms else [None, None]
            cells = [f"{setup.task}, {setup.config}", f"{steps:,.0f}", arm, len(curves), score, f"{seconds:.0f}"]
            print(f"| {' | '.join(map(str, cells + [factor(value) for value in saved]))} |")
    print("\n| tasks | arm | normalised score (95% interval) | worst task | fewer steps | less time |")
    print("|---|---|---|---|---|---|")
    for (split, tasks), arm in product(SPLITS.items(), ARMS):
        included = [arms for setup, arms in results.items() if setup.task in tasks and {arm, "ppo"} <= set(arms)]
        if included:
            scores = [normalized(arms[arm], arms["ppo"]) for arms in included]
            saved = np.median([savings(arms[arm], arms["ppo"]) for arms in included], axis=0)
            finals = ["stopped", ""]
            if all(map(is_whole, scores)):
                finals = [summary(scores), f"{min(map(np.mean, scores)):.2f}"]
            cells = [f"{split} ({len(included)})", arm, *finals, *map(factor, saved)]
            print(f"| {' | '.join(cells)} |")


def summary(strata: list[np.ndarray]) -> str:
    """Leave the interval out where a task has under three seeds, since resampling those shows too little spread."""
    mean, low, high = iqm_interval(strata)
    return f"{mean:.3g}" + (f" ({low:.3g} to {high:.3g})" if min(map(len, strata)) >= 3 else "")


def factor(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}" if value else "not reached"


def draw(results: dict[Setup, Curves], path: Path) -> None:
    figure = Figure(figsize=(3.2 * len(results), 3), layout="constrained")
    for axes, (setup, arms) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        for arm, curves in arms.items():
            steps, scores = curves[:, :, 0].mean(0) / 1e6, curves[:, :, 2]
            colour = f"C{list(ARMS).index(arm)}"
            axes.plot(steps, scores.mean(0), label=arm, color=colour)
            axes.fill_between(steps, scores.min(0), scores.max(0), alpha=0.15, color=colour)
        axes.set(title=setup.task, xlabel="million steps", ylabel="score")
        axes.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except UsageError as error:
        raise SystemExit(f"error: {error}") from None
