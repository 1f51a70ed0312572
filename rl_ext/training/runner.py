"""rsl_rl's runner, with a time budget, whole checkpoints and CPU ranks."""

import io
import math
import os
import time
from collections.abc import Generator, Mapping
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from typing import Any

import torch
from rsl_rl.runners import OnPolicyRunner
from torch import distributed
from torch.utils.tensorboard import SummaryWriter

from rl_ext.algorithms.ppo_vtrace import PPOVtrace
from rl_ext.configs.learning import PPOCfg
from rl_ext.configs.recipe import Recipe
from rl_ext.envs.gym_env import GymEnv
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.errors import require
from rl_ext.sim.placement import Placement
from rl_ext.training.collection import Collector, OverlappedCollector
from rl_ext.training.graphed_update import capture_gradients

_BRAKE_STEP, _HARDEST_BRAKE = 1.03, 0.02
_BOOST_ITERATIONS = 130  # A fast critic speeds up the start, and after that costs accuracy.
_NORMALIZER_ROWS = 1024  # Observations that an update's normalisers need. More cost time and tell them nothing new.


@dataclass
class Spent:
    """What a run has used, over all its resumes."""

    iterations: int = 0
    seconds: float = 0.0
    steps: int = 0
    best_reward: float = -math.inf
    brake: float = 1.0  # The share of the scheduled learning rate that `max_kl` leaves.


class Runner(OnPolicyRunner):
    """Iterate over `iterations()` to learn. The caller decides when to save."""

    alg: Any
    env: RobotEnv | GymEnv

    def __init__(self, env: RobotEnv | GymEnv, recipe: Recipe, placement: Placement, log_dir: str | None) -> None:
        self.recipe, self.placement, self.spent = recipe, placement, Spent()
        self.stop_requested, self.collect_seconds = False, 0.0
        with redirect_stdout(io.StringIO()):  # rsl_rl prints its models.
            super().__init__(env, self._rsl_rl_cfg(), log_dir, str(placement.device))
        self.logger.git_status_repos = []  # Or it would copy the diff of whichever checkout holds the venv.
        self._first_rate = self.alg.learning_rate
        if isinstance(self.alg, PPOVtrace):
            self.alg.learner.normalizer_steps = math.ceil(_NORMALIZER_ROWS / env.num_envs)
        if recipe.overlap:
            corrects = isinstance(self.alg, PPOVtrace) and self.alg.settings.estimator == "vtrace"
            require(corrects, "--overlap needs V-trace to correct the lag, and this run has none. Add --no-overlap.")

    @property
    def progress(self) -> float:
        """The share of the nearest limit that is used."""
        return self.recipe.progress(self.spent.seconds, self.spent.iterations)

    @property
    def overlaps(self) -> bool:
        """Whether collection runs beside learning. On a GPU they always take turns."""
        return self.recipe.overlap and self.placement.device.type != "cuda"

    def iterations(self) -> Generator[dict[str, float], None, None]:
        """Learn until a limit is reached or `stop_requested` is set. Yield each iteration's statistics."""
        self.alg.train_mode()
        if self.is_distributed:
            self.alg.broadcast_parameters()
        if self.placement.device.type == "cuda" and isinstance(self.alg, PPOVtrace):
            capture_gradients(self.alg)
        self.logger.init_logging_writer()
        collector = self._collector()
        began = time.perf_counter() - self.spent.seconds
        try:
            while self._agree_to_go_on():
                self._follow_schedule()
                losses, stats, self.collect_seconds, learn_seconds = collector.iterate()
                self.spent.iterations += 1
                self.spent.steps += self.recipe.steps_per_env * self.env.num_envs * self.gpu_world_size
                self.spent.seconds = time.perf_counter() - began
                stats |= self.env.report()
                self._brake(stats.get("Policy/kl", 0.0))
                count = self.spent.iterations
                with redirect_stdout(io.StringIO()):
                    self.logger.log(count, 0, count, self.collect_seconds, learn_seconds, losses, stats)
                yield stats
        finally:
            collector.close()
            if isinstance(self.logger.writer, SummaryWriter):
                self.logger.writer.close()

    def state(self) -> dict[str, Any]:
        """Return all that a resume needs, under rsl_rl's names where it has them."""
        state = self.alg.save() | {"iter": self.spent.iterations - 1, "infos": None, "spent": asdict(self.spent)}
        if isinstance(self.env, RobotEnv):
            state["task"] = self.env.task.state_dict()
        return state | {"random_state": torch.get_rng_state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Invert `state`. Episodes start afresh."""
        self.alg.load(dict(state), None, strict=True)
        self.spent = Spent(**state["spent"])
        if isinstance(self.env, RobotEnv):
            self.env.task.load_state_dict(state["task"])
        torch.set_rng_state(state["random_state"])
        if self.placement.device.type == "cuda" or self.gpu_global_rank:  # Their own streams go on from that one.
            torch.manual_seed(int(torch.randint(2**31, ())) + self.gpu_global_rank)

    def _rsl_rl_cfg(self) -> dict[str, Any]:
        cfg: dict[str, Any] = self.recipe.runner_cfg() | {"num_steps_per_env": self.recipe.steps_per_env}
        if cfg["algorithm"]["use_mixed_precision"] is None:  # Settled here, since a run may resume on another machine.
            cfg["algorithm"]["use_mixed_precision"] = self.placement.prefers_bfloat16
        return cfg

    def _collector(self) -> Collector:
        if not self.overlaps:
            return Collector(self.alg, self.env, self.logger, self.placement)
        cfg: dict[str, Any] = self._rsl_rl_cfg() | {"multi_gpu": None}
        cfg["algorithm"]["replay_rollouts"] = 2
        with redirect_stdout(io.StringIO()):
            twin = self.alg.construct_algorithm(self.env.get_observations(), self.env, cfg, self.device)
        return OverlappedCollector(self.alg, twin, self.env, self.logger, self.placement)

    def _agree_to_go_on(self) -> bool:
        """Give all ranks one clock, one decision, one rate and the same task statistics."""
        if self.is_distributed:
            shared = torch.tensor([self.spent.seconds, self.stop_requested, self.spent.brake], device=self.device)
            distributed.all_reduce(shared, distributed.ReduceOp.MAX)
            self.spent.seconds, stop, self.spent.brake = shared.tolist()
            for counts in self.env.task.state_dict().values() if isinstance(self.env, RobotEnv) else ():
                distributed.all_reduce(counts)
                counts /= self.gpu_world_size
        else:
            stop = self.stop_requested
        return not stop and self.progress < 1

    def _follow_schedule(self) -> None:
        self.alg.progress = self.progress
        if isinstance(settings := getattr(self.recipe, "algorithm", None), PPOCfg):
            left = max(0, 1 - self.spent.iterations / _BOOST_ITERATIONS)
            self.alg.learner.critic_rate_factor = settings.critic_boost**left
        if getattr(self.alg, "schedule", "fixed") == "fixed":
            floor = self.recipe.final_rate
            share = min(1, floor + (1 - floor) * 2 * (1 - self.progress))
            self.alg.set_learning_rate(self._first_rate * share * self.spent.brake)

    def _brake(self, kl: float) -> None:
        """As weights grow and exploration shrinks, one rate moves the policy ever further, until it learns no more."""
        if kl > (self.recipe.max_kl or math.inf):
            self.spent.brake = max(self.spent.brake / _BRAKE_STEP, _HARDEST_BRAKE)
        elif self.progress < 0.5:  # Later it would undo the schedule.
            self.spent.brake = min(self.spent.brake * _BRAKE_STEP, 1.0)

    def _configure_multi_gpu(self) -> None:
        """Describe the process group that `train` has joined. rsl_rl's own version insists on NCCL."""
        self.is_distributed = distributed.is_initialized()
        self.gpu_world_size = distributed.get_world_size() if self.is_distributed else 1
        self.gpu_global_rank = distributed.get_rank() if self.is_distributed else 0
        self.gpu_local_rank = int(os.getenv("LOCAL_RANK", "0"))
        ranks = {"global_rank": self.gpu_global_rank, "world_size": self.gpu_world_size}
        self.cfg["multi_gpu"] = ranks if self.is_distributed else None
