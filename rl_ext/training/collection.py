"""One iteration of collecting and learning: in turn, or side by side."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from rsl_rl.env import VecEnv
from rsl_rl.utils.logger import Logger
from tensordict import TensorDict

from rl_ext.algorithms.latent_ppo import LatentPPO
from rl_ext.algorithms.ppo_vtrace import PPOVtrace
from rl_ext.sim.placement import Placement


class Iteration(NamedTuple):
    losses: dict[str, float]
    stats: dict[str, float]
    collect_seconds: float
    learn_seconds: float


class Collector:
    """Collects a rollout, then learns from it."""

    def __init__(self, alg: Any, env: VecEnv, logger: Logger, placement: Placement) -> None:
        self._alg, self._env, self._logger, self._placement = alg, env, logger, placement

    def iterate(self) -> Iteration:
        began = time.perf_counter()
        # Idle torch threads spin, on the cores that the physics needs. Only a latent actor has the work to repay that.
        torch.set_num_threads(self._placement.threads if isinstance(self._alg, LatentPPO) else 1)
        obs = self._roll_out(self._alg)
        collected = time.perf_counter()
        torch.set_num_threads(self._placement.threads)
        losses, stats = self._learn(obs)
        return Iteration(losses, stats, collected - began, time.perf_counter() - collected)

    def close(self) -> None:
        """Free what the collector holds."""

    @torch.inference_mode()
    def _roll_out(self, alg: Any) -> TensorDict:
        env, device = self._env, self._placement.device
        obs, moves = env.get_observations().to(device), torch.device(env.device) != device
        for _ in range(self._logger.cfg["num_steps_per_env"]):
            obs, rewards, dones, extras = env.step(alg.act(obs))
            if moves:
                obs, rewards, dones = obs.to(device), rewards.to(device), dones.to(device)
            self._logger.process_env_step(dones, extras, alg.process_env_step(obs, rewards, dones, extras))
        return obs

    def _learn(self, obs: TensorDict) -> tuple[dict[str, float], dict[str, float]]:
        with torch.inference_mode():
            self._alg.compute_returns(obs)
        return self._alg.update()


class GpuCollector(Collector):
    """The host does not wait for the rollout, so that it prepares the update meanwhile. The GPU times the rollout."""

    def iterate(self) -> Iteration:
        began = time.perf_counter()
        first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        first.record()
        obs = self._roll_out(self._alg)
        last.record()
        with _fast_products():
            losses, stats = self._learn(obs)
        last.synchronize()
        collect_seconds = first.elapsed_time(last) / 1000
        return Iteration(losses, stats, collect_seconds, time.perf_counter() - began - collect_seconds)


class OverlappedCollector(Collector):
    """Collects with `twin`, which has the last update's starting weights, on a thread beside the learner."""

    def __init__(self, alg: PPOVtrace, twin: PPOVtrace, env: VecEnv, logger: Logger, placement: Placement) -> None:
        super().__init__(alg, env, logger, placement)
        self._twin, self._pool = twin, ThreadPoolExecutor(1)
        # Two threads that draw from one generator would not repeat, so the learner leaves the global one alone.
        alg.learner.generator = torch.Generator(alg.device).manual_seed(int(torch.randint(2**31, ())))
        distribution: Any = alg.actor.distribution
        distribution.sample = lambda: distribution.mean  # The learner throws its samples away.

    def iterate(self) -> Iteration:
        began = time.perf_counter()
        torch.set_num_threads(max(1, self._placement.threads // 2))
        self._twin.actor.load_state_dict(self._alg.actor.state_dict())
        self._twin.critic.load_state_dict(self._alg.critic.state_dict())
        if not self._twin.storage.finished:
            self._twin.storage.finish(self._roll_out(self._twin))
        rollout = self._pool.submit(self._roll_out, self._twin)  # Into the other half of its buffer.
        self._alg.add_rollout(self._twin.storage)
        losses, stats = self._alg.update()
        learned = time.perf_counter()
        self._twin.storage.finish(rollout.result())
        return Iteration(losses, stats, time.perf_counter() - learned, learned - began)

    def close(self) -> None:
        self._pool.shutdown()


@contextmanager
def _fast_products() -> Iterator[None]:
    """TF32, for the update alone: the terms do geometry by matrix products, which needs every digit."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
