"""`PPOVtrace` in Isaac Lab."""

from typing import Any

from isaaclab.utils import configclass
from isaaclab_rl.rsl_rl import RslRlPpoAlgorithmCfg

from rl_ext.algorithms.settings import DEFAULT_REFRESH_TARGETS, DEFAULT_REPLAY_ROLLOUTS, Settings
from rl_ext.hosts.convert import CLASS_NAME, RunnerCfg, swap_algorithm

__all__ = ["PPOVtraceCfg", "with_vtrace"]


@configclass
class PPOVtraceCfg(Settings, RslRlPpoAlgorithmCfg):
    """Isaac Lab's PPO config, and what `PPOVtrace` adds."""

    class_name: str = CLASS_NAME
    # Not None, because Isaac Lab refuses an override whose type differs from the default's.
    replay_rollouts: int = DEFAULT_REPLAY_ROLLOUTS
    refresh_targets: bool = DEFAULT_REFRESH_TARGETS


def with_vtrace(runner_cfg: RunnerCfg, **overrides: Any) -> RunnerCfg:
    """Return a copy of a PPO runner config that trains with `PPOVtrace`. `overrides` set fields of `PPOVtraceCfg`."""
    return swap_algorithm(runner_cfg, PPOVtraceCfg, overrides)
