"""What an update aims at: the stored rollouts, judged again by the present actor and critic."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rl_ext.algorithms import estimators
from rl_ext.algorithms.buffer import Tensors, scatter
from rl_ext.algorithms.values import state_values

if TYPE_CHECKING:
    from rl_ext.algorithms.ppo_vtrace import PPOVtrace


@torch.inference_mode(False)
@torch.no_grad()
def start_update(alg: "PPOVtrace", newest_is_fresh: bool) -> Tensors:
    """Centre the update on the present policy, write its targets, and return statistics of the data's age."""
    buffer, settings, fields = alg.storage, alg.settings, alg.storage.fields
    # Later epochs repeat these columns, and no epoch reads any others.
    planned, ages = buffer.plan(min(alg.num_learning_epochs, buffer.kept))
    newest = buffer.columns_of(0)
    fields["old_log_probs"][:, newest] = fields["log_probs"][:, newest]
    stats: Tensors = {}
    for age in ages.unique().tolist():
        columns = planned[ages == age].to(alg.device)
        if age > 0 or not newest_is_fresh:
            scatter(fields, buffer.rows_of(columns), _score(alg, columns))
        log_rhos = fields["old_log_probs"][:, columns] - fields["log_probs"][:, columns]
        stats |= estimators.staleness(log_rhos, age, settings.c_bar)

    columns = planned.flatten().to(alg.device)
    log_rhos = fields["old_log_probs"][:, columns] - fields["log_probs"][:, columns]
    usable = estimators.usable_steps(fields["dones"][:, columns], settings)
    fields["weights"][:, columns] = log_rhos.clamp(max=math.log(settings.weight_cap)).exp() * usable
    fields["values"][:, columns] = _write_targets(alg, columns, log_rhos, update_scale=True)
    if settings.estimator != "vtrace":
        stats["Policy/usable_steps"] = usable.float().mean()
    return stats


@torch.no_grad()
def refresh(alg: "PPOVtrace", columns: Tensor) -> None:
    """Redo these columns' targets in mid-update. The centres of both clips stay where the update began."""
    behaviour = alg.storage.fields["log_probs"][:, columns]
    present = _score(alg, columns)["old_log_probs"] if alg.settings.vtrace_correction else behaviour
    _write_targets(alg, columns, present - behaviour, update_scale=False)


def _score(alg: "PPOVtrace", columns: Tensor) -> Tensors:
    """Return the log-probabilities and distribution parameters [T, n, ...] of the present policy, in float32."""
    buffer, steps = alg.storage, alg.storage.num_transitions_per_env
    parts = []
    for part in columns.split(max(1, alg._batch_size // steps)):
        batch = buffer.batch(buffer.rows_of(part), alg._action_fields, alg.actor.is_recurrent)
        scores = {"old_log_probs": alg._log_probs(batch), **alg._distribution_params()}
        shapes = {name: (steps, len(part), *buffer.fields[name].shape[2:]) for name in scores}
        parts.append({name: score.reshape(shapes[name]) for name, score in scores.items()})
    return {name: torch.cat([part[name] for part in parts], dim=1) for name in parts[0]}


def _write_targets(alg: "PPOVtrace", columns: Tensor, log_rhos: Tensor, update_scale: bool) -> Tensor:
    """Write returns and advantages, and return the critic's output."""
    settings, fields, scale = alg.settings, alg.storage.fields, alg.return_normalizer
    rewards, dones, time_outs, weights = (fields[k][:, columns] for k in ("rewards", "dones", "time_outs", "weights"))
    output = values = next_values = torch.zeros_like(rewards)
    if settings.use_critic:
        output, next_values = state_values(
            alg.critic, alg.storage, columns, alg._critic_groups, alg._batch_size, alg._on_host
        )
        values = output
    if settings.normalize_returns:
        values, next_values = scale.inverse(values), scale.inverse(next_values)
    steps = estimators.Steps(rewards, values, next_values, dones & ~time_outs, time_outs, log_rhos)
    returns, advantages = estimators.estimate(steps, settings, alg.gamma, alg.lam)
    if settings.estimator == "group":
        features = _diversity_features(alg)[:, columns] if settings.diversity_power > 0 else None
        advantages = estimators.group_advantages(returns, features, estimators.usable_steps(dones, settings), settings)
    if settings.normalize_returns:
        if update_scale:
            scale.update(torch.where(returns.isfinite(), returns, scale.mean).reshape(-1, 1))
        returns = scale(returns)
    if not alg.normalize_advantage_per_mini_batch:
        advantages = estimators.weigh_advantages(advantages, weights)
    fields["returns"][:, columns] = returns
    fields["advantages"][:, columns] = advantages
    return output


def _diversity_features(alg: "PPOVtrace") -> Tensor:
    """Return what tells a group's members apart, [T, N, Z]."""
    if alg.settings.diversity_obs is not None:
        features = alg.storage.obs[alg.settings.diversity_obs][:-1]
    else:
        features = alg.storage.fields.get("embeddings", alg.storage.fields["actions"])
        if alg._is_discrete:  # Choices have no order, so the difference of two indices is no distance.
            features = features == torch.arange(alg.actor.output_mean.shape[-1], device=alg.device)
    return features.reshape(*features.shape[:2], -1).float()
