"""Reads from a host's PPO what replay's defaults depend on, and which settings it can take."""

from typing import Any

from rsl_rl.algorithms import PPO
from rsl_rl.modules.distribution import Distribution

from rl_ext.algorithms.noise import has_learned_deviation
from rl_ext.algorithms.optimizers import Soap
from rl_ext.algorithms.settings import AS_IN_PPO, Regime

_LONG_UPDATE = 100  # Gradient steps. CleanRL takes 320, and the robots' hosts 20.
_LONG_ROLLOUT = 128  # Steps of one environment. CleanRL takes 256 or more, and the robots' hosts 24.


def regime_of(ppo: PPO, adapts_rate: bool) -> Regime:
    """`ppo` must still have its stock storage."""
    steps, minibatches = ppo.storage.num_transitions_per_env, ppo.num_mini_batches
    outruns_clip = isinstance(ppo.optimizer, Soap) and ppo.num_learning_epochs * minibatches >= _LONG_UPDATE
    return Regime(
        few_rows=ppo.storage.num_envs * steps < minibatches * getattr(ppo.actor, "obs_dim", 0),
        wants_penalty=outruns_clip and not adapts_rate and has_exact_kl(ppo),
        has_halves=steps >= _LONG_ROLLOUT and divides_both(2, steps, minibatches),
        wants_warm_up=steps >= _LONG_ROLLOUT and ppo.entropy_coef == 0 and has_learned_deviation(ppo),
    )


def fitting(saved: dict[str, Any], ppo: PPO, steps: int) -> dict[str, Any]:
    """Return a checkpoint's settings, but PPO's for those that this config and its rollouts of `steps` cannot take."""
    fits = {
        "kl_penalty": has_exact_kl(ppo),
        "noise_warm_up": has_learned_deviation(ppo),
        "updates_per_rollout": divides_both(saved.get("updates_per_rollout", 1), steps, ppo.num_mini_batches),
    }
    return saved | {name: AS_IN_PPO[name] for name in fits if not fits[name]}


def divides_both(parts: int, steps: int, minibatches: int) -> bool:
    return steps % parts == 0 and minibatches % parts == 0


def has_exact_kl(ppo: PPO) -> bool:
    """Whether each row of a minibatch has one. A mirror image lacks the old policy's parameters."""
    kl_divergence = getattr(type(ppo.actor.distribution), "kl_divergence", Distribution.kl_divergence)
    is_mirrored = ppo.symmetry and ppo.symmetry.use_data_augmentation
    return kl_divergence is not Distribution.kl_divergence and not is_mirrored
