"""`rl-ext bench`: bare physics, the environment and whole training, on the same states."""

import json as json_format
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Literal
from unittest.mock import patch

import psutil
import torch
from rich.console import Console
from rich.table import Table

from rl_ext.cli.train import open_session
from rl_ext.console import notify
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.errors import require
from rl_ext.sim.protocol import Backend
from rl_ext.threads import torch_threads
from rl_ext.training.runner import Runner

_WARM_UP_ITERATIONS = 4
_NO_LIMIT = 1e9  # Minutes.
_ROUNDS = 3  # The measurements take turns, so that a noisy machine slows them alike.
_BLOCK = 16  # Steps, after which the environment has done all its kinds of work.


def bench(
    num_envs: tuple[int, ...] = (),
    threads: tuple[int, ...] = (),
    device: Literal["cpu", "cuda"] | None = None,
    backend: Backend | None = None,
    train: str = "g1-track",
    seconds: float = 4.0,
    json: bool = False,
) -> None:
    """Measure control steps per second, summed over environments.

    Args:
        num_envs: Environment counts to try. By default the recipe's.
        threads: Thread counts to try with each. By default one a core.
        device: By default a GPU where there is one.
        backend: By default warp on a GPU and native on a CPU.
        train: What to measure: a robot recipe and its flags, as `train` takes them, in quotes.
        seconds: Time for each measurement.
        json: Print one JSON object: the first case, and all of them under "cases".
    """
    require(0 < seconds <= 600, "--seconds must be above 0 and at most 600.")
    require(train.split()[:1] not in ([], ["gym"]), "--train takes a robot recipe, such as g1-track.")
    cases = []
    for envs, count in product(num_envs or (None,), threads or (None,)):
        flags = {"--num-envs": envs, "--threads": count, "--device": device, "--backend": backend}
        given = [str(part) for flag in flags.items() if flag[1] is not None for part in flag]
        with tempfile.TemporaryDirectory() as scratch, torch_threads(1):
            session = open_session([*shlex.split(train), *given, "--out", scratch])
            recipe = session.recipe.replace(minutes=_NO_LIMIT, iterations=None, steps=None)
            notify(f"Measuring {recipe.num_envs} environments on {session.placement}")
            memory = _memory(session.placement.device)
            runner = replace(session, recipe=recipe).make_runner()
            case = {"num_envs": recipe.num_envs, "threads": session.placement.threads, **_measure(runner, seconds)}
            cases.append(case | {"memory_mb": (_memory(session.placement.device) - memory) / 1e6})
    if json:
        print(json_format.dumps({"device": str(session.placement), **cases[0], "cases": cases}))
        return
    table = Table(show_header=False, box=None)
    for name in cases[0]:
        table.add_row(name, *(f"{case[name]:,.{2 if 'share' in name else 0}f}" for case in cases))
    Console().print(table)


def _measure(runner: Runner, seconds: float) -> dict[str, float]:
    env, iterations = runner.env, runner.iterations()
    assert isinstance(env, RobotEnv)
    for _ in range(_WARM_UP_ITERATIONS):
        next(iterations)
    names = ("physics", "env", "collect", "train")
    clocks = {name: _Clock(env.device) for name in names}
    timed_step, on_gpu = clocks["env"].timed(env.step), env.device.type == "cuda"

    @torch.inference_mode()
    def step_block(step: Callable[[torch.Tensor], object]) -> None:
        for _ in range(_BLOCK):
            step(runner.alg.get_policy()(env.get_observations(), stochastic_output=True))

    for _ in range(_ROUNDS):
        for _ in _for_seconds(seconds / _ROUNDS):
            clocks["train"].timed(next)(iterations)
            clocks["collect"].add(runner.collect_seconds)
        torch.set_num_threads(1)
        for _ in _for_seconds(2 * seconds / _ROUNDS):
            # A CPU times both on the same steps. On a GPU, the inner clock's waits would slow the outer one.
            with patch.object(env.sim, "bare_step", clocks["physics"].timed(env.sim.bare_step)):
                step_block(env.step if on_gpu else timed_step)
            if on_gpu:
                step_block(timed_step)
    iterations.close()
    steps = dict.fromkeys(names, env.num_envs) | dict.fromkeys(names[2:], env.num_envs * runner.recipe.steps_per_env)
    costs = [clocks[name].seconds / clocks[name].calls / steps[name] for name in names]
    rates = {f"{name}_steps_per_s": 1 / cost for name, cost in zip(names, costs, strict=True)}
    if runner.overlaps:  # The parts share their time, and `collect_seconds` is only the learner's wait.
        del rates["collect_steps_per_s"]
        return rates
    shares = [(cost - before) / costs[-1] for before, cost in zip([0, *costs], costs, strict=False)]
    parts = ("physics", "task", "acting", "learning")
    return rates | {f"{part}_share": share for part, share in zip(parts, shares, strict=True)}


class _Clock:
    def __init__(self, device: torch.device | str) -> None:
        self._wait = torch.cuda.synchronize if torch.device(device).type == "cuda" else lambda: None
        self.seconds, self.calls = 0.0, 0

    def add(self, seconds: float) -> None:
        self.seconds, self.calls = self.seconds + seconds, self.calls + 1

    def timed(self, function: Callable[..., object]) -> Callable[..., None]:
        def call(*args: object) -> None:
            self._wait()
            began = time.perf_counter()
            function(*args)
            self._wait()
            self.add(time.perf_counter() - began)

        return call


def _for_seconds(seconds: float) -> Iterator[None]:
    """Yield at least once, and until the time is up."""
    end = time.perf_counter() + seconds
    yield
    while time.perf_counter() < end:
        yield


def _memory(device: torch.device) -> int:
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        return total - free
    return psutil.Process().memory_info().rss
