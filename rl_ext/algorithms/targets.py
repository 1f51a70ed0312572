"""What an update aims at: the stored rollouts, judged again by the present actor and critic."""

import math
from collections.abc import Callable

import torch
from rsl_rl.algorithms import PPO
from rsl_rl.modules import EmpiricalNormalization
from torch import Tensor

from rl_ext.algorithms import estimators
from rl_ext.algorithms.buffer import RolloutBuffer, Tensors, scatter
from rl_ext.algorithms.horizon import Horizon
from rl_ext.algorithms.settings import Settings
from rl_ext.algorithms.values import state_values

_SPREAD_GROWTH = 1.5  # The most in one update, so that one wild reward cannot throw the critic.
_SMALL_CHUNK = 2048  # Steps that any device holds at once. With fewer, a pass costs mostly its calls.
_GPU_CHUNK, _GPU_CHUNK_NUMBERS = 2**16, 2**24  # The same on a GPU: the most steps, and observed numbers in all.


def chunk_size(minibatch: int, obs_size: int, device: str) -> int:
    """Return how many steps to put through a model at once, where no gradient is kept."""
    roomy = 0 if torch.device(device).type == "cpu" else min(_GPU_CHUNK, _GPU_CHUNK_NUMBERS // obs_size)
    return max(minibatch, _SMALL_CHUNK, roomy)


class Targets:
    """Writes a buffer's `TARGETS` fields.

    Args:
        ppo: Holds the models, the discount and the sizes of an update.
        buffer: Holds the steps.
        settings: Choose the estimator.
        score: Maps whole columns' flat indices to the present policy's "old_log_probs" and distribution parameters.
        critic_groups: The observation groups that the critic reads.
        return_normalizer: The scale of the critic's output, under `normalize_returns`.
        num_choices: How many discrete actions there are. None for continuous ones.
        chunk: The most steps to put through a model at once.
    """

    def __init__(
        self,
        ppo: PPO,
        buffer: RolloutBuffer,
        settings: Settings,
        score: Callable[[Tensor], Tensors],
        critic_groups: list[str],
        return_normalizer: EmpiricalNormalization,
        num_choices: int | None,
        chunk: int,
    ) -> None:
        self._ppo = ppo
        self._buffer = buffer
        self._settings = settings
        self._score_rows = score
        self._critic_groups = critic_groups
        self._normalizer = return_normalizer
        self._num_choices = num_choices
        self._chunk = chunk
        self.on_host = torch.device(ppo.device).type == "cpu"
        self.spread = 1.0  # Of the critic's targets under `scale_critic`, and never below 1.
        self.horizon = Horizon(buffer.num_envs, ppo.device)

    @torch.inference_mode(False)
    @torch.no_grad()
    def start_update(self, newest_is_fresh: bool) -> Tensors:
        """Centre the update on the present policy, write its targets, and return statistics of the data."""
        buffer, settings, fields = self._buffer, self._settings, self._buffer.fields
        # Later epochs repeat these columns, and no epoch reads any others.
        planned, ages = buffer.plan(min(self._ppo.num_learning_epochs, buffer.kept))
        newest = buffer.columns_of(0)
        fields["old_log_probs"][:, newest] = fields["log_probs"][:, newest]
        stats = {"Policy/non_finite_rewards": (~fields["rewards"][:, newest].isfinite()).sum().float()}
        if settings.horizon_stretch != 1:
            self.horizon.follow(fields["dones"][:, newest], fields["time_outs"][:, newest], self._ppo.is_multi_gpu)
            stats["Policy/gamma"] = torch.tensor(self._gamma, device=buffer.device)
        for age in ages.unique().tolist():
            columns = buffer.sent(planned[ages == age])
            if age > 0 or not newest_is_fresh:
                scatter(fields, buffer.rows_of(columns), self._score(columns))
            log_rhos = fields["old_log_probs"][:, columns] - fields["log_probs"][:, columns]
            stats |= estimators.staleness(log_rhos, age, settings.c_bar)

        columns = buffer.sent(planned.flatten())
        log_rhos = fields["old_log_probs"][:, columns] - fields["log_probs"][:, columns]
        usable = estimators.usable_steps(fields["dones"][:, columns], settings)
        usable = usable & fields["rewards"][:, columns].isfinite()
        fields["weights"][:, columns] = log_rhos.clamp(max=math.log(settings.weight_cap)).exp() * usable
        fields["values"][:, columns] = self._write(columns, log_rhos, update_scale=True)
        if settings.scale_critic:
            self._measure_spread(fields["returns"][:, columns])
        if settings.estimator != "vtrace":
            stats["Policy/usable_steps"] = usable.float().mean()
        return stats

    @torch.no_grad()
    def refresh(self, columns: Tensor) -> None:
        """Redo these columns' targets in mid-update. The centres of both clips stay where the update began."""
        behaviour = self._buffer.fields["log_probs"][:, columns]
        present = self._score(columns)["old_log_probs"] if self._settings.vtrace_correction else behaviour
        self._write(columns, present - behaviour, update_scale=False)

    @property
    def _gamma(self) -> float:
        return self.horizon.discount(self._ppo.gamma, self._settings.horizon_stretch or 1)

    def _score(self, columns: Tensor) -> Tensors:
        """Return the log-probabilities and distribution parameters [T, n, ...] of the present policy, in float32."""
        buffer, steps = self._buffer, self._buffer.num_transitions_per_env
        parts = []
        for part in columns.split(max(1, self._chunk // steps)):
            scores = self._score_rows(buffer.rows_of(part))
            shapes = {name: (steps, len(part), *buffer.fields[name].shape[2:]) for name in scores}
            parts.append({name: score.reshape(shapes[name]) for name, score in scores.items()})
        return {name: torch.cat([part[name] for part in parts], dim=1) for name in parts[0]}

    def _write(self, columns: Tensor, log_rhos: Tensor, update_scale: bool) -> Tensor:
        """Write returns and advantages, and return the critic's output."""
        ppo, settings, fields, scale = self._ppo, self._settings, self._buffer.fields, self._normalizer
        rewards, dones, time_outs = (fields[name][:, columns] for name in ("rewards", "dones", "time_outs"))
        output = values = next_values = torch.zeros_like(rewards)
        if settings.use_critic:
            output, next_values = state_values(
                ppo.critic, self._buffer, columns, self._critic_groups, self._chunk, self.on_host
            )
            values = output
        if settings.normalize_returns:
            values, next_values = scale.inverse(values), scale.inverse(next_values)
        steps = estimators.Steps(rewards, values, next_values, dones & ~time_outs, time_outs, log_rhos)
        returns, advantages = estimators.estimate(steps, settings, self._gamma, ppo.lam)
        if settings.estimator == "group":
            features = self._diversity_features()[:, columns] if settings.diversity_power > 0 else None
            usable = estimators.usable_steps(dones, settings)
            advantages = estimators.group_advantages(returns, features, usable, settings)
        if settings.normalize_returns:
            if update_scale:
                scale.update(torch.where(returns.isfinite(), returns, scale.mean).reshape(-1, 1))
            returns = scale(returns)
        if not ppo.normalize_advantage_per_mini_batch:
            advantages = estimators.weigh_advantages(advantages, fields["weights"][:, columns])
        fields["returns"][:, columns] = returns
        fields["advantages"][:, columns] = advantages
        return output

    def _measure_spread(self, returns: Tensor) -> None:
        spread = returns.std(correction=0).nan_to_num(1.0, 1.0)
        if self._ppo.is_multi_gpu:  # It scales a step, which must be the same on every rank.
            torch.distributed.all_reduce(spread)
            spread /= self._ppo.gpu_world_size
        self.spread = min(max(spread.item(), 1.0), self.spread * _SPREAD_GROWTH)

    def _diversity_features(self) -> Tensor:
        """Return what tells a group's members apart, [T, N, Z]."""
        buffer = self._buffer
        if self._settings.diversity_obs is not None:
            features = buffer.obs[self._settings.diversity_obs][:-1]
        else:
            features = buffer.fields.get("embeddings", buffer.fields["actions"])
            if self._num_choices:  # Choices have no order, so the difference of two indices is no distance.
                features = features == torch.arange(self._num_choices, device=buffer.device)
        return features.reshape(*features.shape[:2], -1).float()
