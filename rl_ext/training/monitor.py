"""What the person who started a run sees of it."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from rl_ext.console import notify
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.training.runner import Runner

_LOG_SECONDS = 30  # Between lines, where the output is a file.
_SMOOTHING = 0.1
_HOPELESS_STEPS = 5  # Episodes this short on average teach nothing.
_OFTEN_FLOORED = 0.3  # Share of steps.
_MOST_OVERFLOWS = 0.002  # Per world and step, which is one in 10 s.
_OVERFLOW_PATIENCE = 20  # Iterations in a row.
_QUALITY = {
    "Task/relative_error_mm": "error {:.0f} mm",
    "Task/speed_error": "speed error {:.2f} m/s",
    "Task/reward": "reward {:.3f}",
}
_TROUBLE = {
    "End/diverged": "Some worlds diverged, or a term gave them NaN. They are restarted, and counted in End/diverged. "
    "If that grows, raise --env.sim.substeps.",
    "End/overflow": "Some worlds ran out of room for contacts. They are restarted, and counted in End/overflow. Raise "
    "--env.sim.max-contacts and --env.sim.max-constraints.",
    "Optimizer/skipped_steps": "An update was not finite, and was skipped. If Optimizer/skipped_steps grows, lower "
    "--algorithm.learning-rate.",
}


class Monitor:
    """A progress bar on a terminal and a line now and then elsewhere, with each kind of trouble named once."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._means, self._warned = runner, dict[str, float](), set[str]()
        self._began, self._first_progress, self._first_steps = (
            time.perf_counter(),
            runner.share_done,
            runner.progress.steps,
        )
        self._logged = self._began
        self._overflowing_iterations = 0
        causes = runner.env.judge.failure_causes if isinstance(runner.env, RobotEnv) else ()
        self._failure_ends = {f"End/{cause}" for cause in (*causes, "diverged", "overflow")}
        console = Console(stderr=True)
        columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=console, disable=not console.is_terminal, refresh_per_second=2)
        self._task = self._bar.add_task("starting", total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    @property
    def keeps_overflowing(self) -> bool:
        return self._overflowing_iterations >= _OVERFLOW_PATIENCE

    def show(self, stats: dict[str, float]) -> None:
        overflows = stats.get("End/overflow", 0) > _MOST_OVERFLOWS
        self._overflowing_iterations = self._overflowing_iterations + 1 if overflows else 0
        for name, value in stats.items():
            mean = self._means.get(name, value)
            self._means[name] = mean + _SMOOTHING * (value - mean)
        now, progress = time.perf_counter(), min(1, self._runner.share_done)
        left = (now - self._began) * (1 - progress) / max(progress - self._first_progress, 1e-9)
        rate = (self._runner.progress.steps - self._first_steps) / (now - self._began)
        parts = [f"{timedelta(seconds=round(left))} left", f"{rate:,.0f} steps/s"]
        parts += [text.format(self._means[name]) for name, text in _QUALITY.items() if name in self._means]
        failures = {k[4:]: v for k, v in self._means.items() if k in self._failure_ends}
        if failures:
            parts.append(f"fails every {min(CONTROL_DT / max(sum(failures.values()), 1e-9), 999):.1f} s")
        self._bar.update(self._task, completed=progress, description=" | ".join(parts))
        if self._bar.disable and now - self._logged >= _LOG_SECONDS:
            self._logged = now
            notify(f"{progress:4.0%} | {' | '.join(parts)}")
        self._warn(stats, failures)

    def _warn(self, stats: dict[str, float], failures: dict[str, float]) -> None:
        trouble = {name: text for name, text in _TROUBLE.items() if stats.get(name)}
        if sum(failures.values()) > 1 / _HOPELESS_STEPS:
            trouble["short"] = (
                f"Nearly every episode ends at once, mostly by {max(failures, key=failures.__getitem__)}. Check the "
                "clips with `rl-ext motion info` (units, rate, floor height), or the robot's standing pose."
            )
        if self._means.get("Task/floored", 0) > _OFTEN_FLOORED:
            costs = {name: mean for name, mean in self._means.items() if name.startswith("Reward/")}
            trouble["floored"] = (
                f"In {self._means['Task/floored']:.0%} of steps the costs outweigh the rewards, and the floor of 0 "
                f"hides them all. Lower the weight of the largest, {min(costs, key=costs.__getitem__)}."
            )
        for name in trouble.keys() - self._warned:
            self._warned.add(name)
            notify(trouble[name])
