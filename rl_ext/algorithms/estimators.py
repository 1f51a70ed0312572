"""From rewards and values to the critic's targets and the actor's advantages. Tensors are [T, n]."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from rl_ext.algorithms.settings import Settings
from rl_ext.functional import vtrace
from rl_ext.functional.baselines import grouped_diversity_weights, grouped_uniform_loo


class Steps(NamedTuple):
    """The tensors that `vtrace` takes, in its order."""

    rewards: Tensor
    values: Tensor
    next_values: Tensor
    terminated: Tensor
    truncated: Tensor
    log_rhos: Tensor


def estimate(steps: Steps, settings: Settings, gamma: float, lam: float) -> tuple[Tensor, Tensor]:
    """Return the critic's targets, and advantages over the critic."""
    # A step with a non-finite reward gets no error, and the trace stops before it.
    broken = ~steps.rewards.isfinite()
    steps = steps._replace(rewards=steps.rewards.where(~broken, steps.values), terminated=steps.terminated | broken)
    on_policy = steps._replace(log_rhos=torch.zeros_like(steps.log_rhos))
    gae = partial(vtrace, *on_policy, gamma=gamma)
    if settings.estimator != "vtrace":
        return gae(lam=1.0)
    corrected = partial(vtrace, *steps, gamma=gamma, rho_bar=settings.rho_bar, c_bar=settings.c_bar)
    for_critic = corrected if settings.vtrace_correction else gae
    # The last update made a replayed rollout's bad actions unlikely, so the weights would cut a trace before each fall.
    for_actor = for_critic if settings.correct_advantages else gae
    actors_lam = lam ** (settings.lam_power or 1)
    critics_lam = lam ** (settings.critic_lam_power or 1)
    returns, advantages = for_critic(lam=critics_lam)
    if (for_actor, actors_lam) != (for_critic, critics_lam):
        _, advantages = for_actor(lam=actors_lam)
    return returns, advantages


def usable_steps(dones: Tensor, settings: Settings) -> Tensor:
    """Return which steps have an advantage that the actor may learn from."""
    ended = dones.cumsum(0) - dones.long()  # Episodes that ended before each step.
    if settings.estimator == "group":
        return ended == 0  # Later episodes did not begin in the group's state.
    if not settings.use_critic:
        return ended < dones.sum(0)  # Nothing can stand in for the rest of an unfinished episode.
    return torch.ones_like(dones)


def group_advantages(returns: Tensor, features: Tensor | None, usable: Tensor, settings: Settings) -> Tensor:
    """Give each step its column's return less that of its peers. `features` [T, n, Z] tell the peers apart."""
    scores = returns[0].view(-1, settings.group_size)
    if features is None:
        baselines = grouped_uniform_loo(scores)
    else:
        embeddings = (features * usable[..., None]).sum(0) / usable.sum(0)[:, None]
        weights, _ = grouped_diversity_weights(embeddings.unflatten(0, scores.shape), settings.diversity_power)
        baselines = (weights * scores[:, None]).sum(-1)
    return (scores - baselines).flatten().expand_as(returns)


def weigh_advantages(advantages: Tensor, weights: Tensor) -> Tensor:
    """Centre, weigh and scale to unit deviation.

    A weight is never negative, so weighing the advantage is the same as weighing the clipped surrogate.
    """
    if advantages.numel() == 1:
        return weights * advantages
    centred = weights * (advantages - (weights * advantages).mean() / weights.mean().clamp(min=1e-8))
    return centred / (centred.std() + 1e-8)


def staleness(log_rhos: Tensor, age: int, c_bar: float) -> dict[str, Tensor]:
    """Return statistics of how far the policy has moved from the one that took these steps."""
    relative = (log_rhos - log_rhos.max()).exp()
    return {
        f"Replay/trace_weight_age{age}": log_rhos.clamp(max=math.log(c_bar)).exp().mean(),
        f"Replay/ess_age{age}": relative.mean().square() / relative.square().mean(),
        f"Replay/kl_age{age}": sampled_kl(log_rhos),
    }


def sampled_kl(log_ratios: Tensor) -> Tensor:
    """Estimate KL(old, new) from log(new / old) at the old policy's samples. It is never negative."""
    return (log_ratios.expm1() - log_ratios).mean()
