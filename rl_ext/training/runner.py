"""rsl_rl's runner, with a time budget, whole checkpoints and CPU ranks."""

import io
import math
import os
import threading
import time
from collections.abc import Generator, Mapping
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any, Literal

import torch
from rsl_rl.runners import OnPolicyRunner
from torch import distributed
from torch.utils.tensorboard import SummaryWriter

from rl_ext.algorithms.ppo_vtrace import PPOVtrace
from rl_ext.algorithms.rates import annealed_share
from rl_ext.console import notify
from rl_ext.envs.gym_env import GymEnv
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.errors import require
from rl_ext.recipes.recipe import Recipe
from rl_ext.runs.checkpoint import Progress
from rl_ext.sim.placement import Placement
from rl_ext.training.collection import Collector, GpuCollector, OverlappedCollector
from rl_ext.training.graphed_update import capture_gradients

_NORMALIZER_ROWS = 1024  # Observations that an update's normalisers need. More cost time and tell them nothing new.
_LOG_EVERY_ON_GPU = 10  # Iterations. Logging each would take a tenth of the time.

Logger = Literal["tensorboard", "wandb"]


class Runner(OnPolicyRunner):
    """Iterate over `iterations()` to learn. The caller decides when to save."""

    alg: Any
    env: RobotEnv | GymEnv

    def __init__(
        self, env: RobotEnv | GymEnv, recipe: Recipe, placement: Placement, log_dir: str | None, logger: Logger
    ) -> None:
        self.recipe = recipe
        self.placement = placement
        self.progress = Progress()
        self.stop = threading.Event()
        """Set it to end the run after the present iteration."""
        self.collect_seconds = 0.0
        with redirect_stdout(io.StringIO()):  # rsl_rl prints its models.
            super().__init__(env, self._rsl_rl_cfg(env) | _logger_cfg(logger, recipe), log_dir, str(placement.device))
        self.logger.git_status_repos = []  # Or it would copy the diff of whichever checkout holds the venv.
        self._first_rate = self.alg.learning_rate
        if isinstance(self.alg, PPOVtrace):
            self.alg.learner.normalizer_steps = math.ceil(_NORMALIZER_ROWS / env.num_envs)
        if recipe.overlap:
            corrects = isinstance(self.alg, PPOVtrace) and self.alg.settings.estimator == "vtrace"
            require(corrects, "--overlap needs V-trace to correct the lag, and this run has none. Add --no-overlap.")

    @property
    def share_done(self) -> float:
        """The share of the nearest limit that is used."""
        return self.recipe.progress(self.progress.seconds, self.progress.iterations, self.progress.steps)

    @property
    def overlaps(self) -> bool:
        """Whether collection runs beside learning. On a GPU they always take turns."""
        return self.recipe.overlap and self.placement.device.type != "cuda"

    def iterations(self) -> Generator[dict[str, float], None, None]:
        """Learn until a limit is reached or `stop` is set. Yield each iteration's statistics."""
        self.alg.train_mode()
        if self.is_distributed:
            self.alg.broadcast_parameters()
        if self.placement.device.type == "cuda" and isinstance(self.alg, PPOVtrace):
            capture_gradients(self.alg)
        self.logger.init_logging_writer()
        collector = self._collector()
        began = time.perf_counter() - self.progress.seconds
        try:
            while self._agree_to_go_on():
                self._follow_schedule()
                losses, stats, self.collect_seconds, learn_seconds = collector.iterate()
                self.progress.iterations += 1
                self.progress.steps += self.recipe.steps_per_env * self.env.num_envs * self.gpu_world_size
                self.progress.seconds = time.perf_counter() - began
                stats |= self.env.report()
                if isinstance(self.alg, PPOVtrace):
                    self.progress.kl_factor = self.alg.rates.kl_factor
                self._log(learn_seconds, losses, stats)
                yield stats
        finally:
            collector.close()
            if isinstance(self.logger.writer, SummaryWriter):
                self.logger.writer.close()
            self.logger.stop_logging_writer()

    def state(self) -> dict[str, Any]:
        """Return all that a resume needs, under rsl_rl's names where it has them."""
        state = self.alg.save() | {
            "iter": self.progress.iterations - 1,
            "infos": None,
            "progress": asdict(self.progress),
        }
        return state | {"statistics": self._statistics, "random_state": torch.get_rng_state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Invert `state`. Episodes start afresh."""
        loaded = dict(state)
        if "rl_ext" in loaded:  # The recipe has the last word on the algorithm's settings.
            loaded["rl_ext"] = loaded["rl_ext"] | {"settings": {}}
        self.alg.load(loaded, None, strict=True)
        self.progress = Progress(**state["progress"])
        if isinstance(self.alg, PPOVtrace):
            self.alg.rates.updates = self.progress.iterations
            self.alg.rates.kl_factor = self.progress.kl_factor
            if self.alg.schedule == "fixed" and not self.alg.settings.moves_rate:
                self.alg.set_learning_rate(self._first_rate)  # The checkpoint's may be an annealed one.
        if isinstance(self.env, RobotEnv):
            for name in self.env.resume(self.share_done, state["statistics"]):
                notify(f"The statistic {name!r} is new or has another shape, so it starts afresh.")
        torch.set_rng_state(state["random_state"])
        if self.placement.device.type == "cuda" or self.gpu_global_rank:  # Their own streams go on from that one.
            torch.manual_seed(int(torch.randint(2**31, ())) + self.gpu_global_rank)

    @property
    def _statistics(self) -> dict[str, torch.Tensor]:
        return self.env.statistics if isinstance(self.env, RobotEnv) else {}

    def _rsl_rl_cfg(self, env: RobotEnv | GymEnv) -> dict[str, Any]:
        cfg: dict[str, Any] = self.recipe.runner_cfg() | {"num_steps_per_env": self.recipe.steps_per_env}
        if cfg["algorithm"]["use_mixed_precision"] is None:  # Settled here, since a run may resume on another machine.
            cfg["algorithm"]["use_mixed_precision"] = self.placement.prefers_bfloat16
        if cfg["algorithm"].pop("in_radians", False):
            assert isinstance(env, RobotEnv)
            cfg["algorithm"]["action_units"] = env.scene.robot.action_scale.tolist()
        if cfg["algorithm"].get("schedule") == "fixed":
            cfg["algorithm"] |= {"final_rate": self.recipe.final_rate, "max_kl": self.recipe.max_kl}
        return cfg

    def _collector(self) -> Collector:
        if self.placement.device.type == "cuda":
            torch.set_num_threads(1)  # The host's tensors are tiny.
            return GpuCollector(self.alg, self.env, self.logger, self.placement)
        if not self.overlaps:
            return Collector(self.alg, self.env, self.logger, self.placement)
        cfg: dict[str, Any] = self._rsl_rl_cfg(self.env) | {"multi_gpu": None}
        cfg["algorithm"]["replay_rollouts"] = 2
        with redirect_stdout(io.StringIO()):
            twin = self.alg.construct_algorithm(self.env.get_observations(), self.env, cfg, self.device)
        return OverlappedCollector(self.alg, twin, self.env, self.logger, self.placement)

    def _log(self, learn_seconds: float, losses: dict[str, float], stats: dict[str, float]) -> None:
        count = self.progress.iterations
        if self.placement.device.type == "cuda" and count % _LOG_EVERY_ON_GPU != 1:
            self.logger.tot_time += self.collect_seconds + learn_seconds  # type: ignore[assignment]
            return
        with redirect_stdout(io.StringIO()):
            self.logger.log(count, 0, count, self.collect_seconds, learn_seconds, losses, stats)

    def _agree_to_go_on(self) -> bool:
        """Give all ranks one clock, one decision and the same task statistics."""
        if self.is_distributed:
            shared = torch.tensor([self.progress.seconds, self.stop.is_set()], device=self.device)
            distributed.all_reduce(shared, distributed.ReduceOp.MAX)
            self.progress.seconds, stop = shared.tolist()
            for value in self._statistics.values():
                total = value.float()
                distributed.all_reduce(total)
                value.copy_(total / self.gpu_world_size)
        else:
            stop = self.stop.is_set()
        return not stop and self.share_done < 1

    def _follow_schedule(self) -> None:
        self.alg.progress = self.share_done
        if isinstance(self.env, RobotEnv):
            self.env.progress.fill_(self.share_done)
        if not isinstance(self.alg, PPOVtrace):  # Which follows its own rate rules.
            self.alg.set_learning_rate(self._first_rate * annealed_share(self.recipe.final_rate, self.share_done))

    def _configure_multi_gpu(self) -> None:
        """Describe the process group that `train` has joined. rsl_rl's own version insists on NCCL."""
        self.is_distributed = distributed.is_initialized()
        self.gpu_world_size = distributed.get_world_size() if self.is_distributed else 1
        self.gpu_global_rank = distributed.get_rank() if self.is_distributed else 0
        self.gpu_local_rank = int(os.getenv("LOCAL_RANK", "0"))
        ranks = {"global_rank": self.gpu_global_rank, "world_size": self.gpu_world_size}
        self.cfg["multi_gpu"] = ranks if self.is_distributed else None


def _logger_cfg(logger: Logger, recipe: Recipe) -> dict[str, Any]:
    require(logger in ("tensorboard", "wandb"), f"--logger is tensorboard or wandb, not {logger!r}.")
    if logger == "tensorboard":
        return {}
    require(find_spec("wandb"), "--logger wandb needs its package. Run `pip install wandb`.")
    writer = {"class_name": "WandbLogWriter", "project_name": os.getenv("WANDB_PROJECT", "rl_ext")}
    return {"logger": writer, "recipe": recipe.to_config()}  # rsl_rl uploads its whole config.
