"""The update loop: epochs, minibatches, gradients and their statistics."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext.algorithms import targets
from rl_ext.algorithms.buffer import Tensors

if TYPE_CHECKING:
    from rl_ext.algorithms.ppo_vtrace import PPOVtrace


class Learner:
    """Takes an algorithm's gradient steps. Only the adaptive rate and recurrent models wait for the GPU in a step."""

    def __init__(self, alg: "PPOVtrace") -> None:
        self.alg = alg
        self.generator: torch.Generator | None = None  # Shuffles the steps. None is the global one.
        self.normalizer_steps = alg.storage.num_transitions_per_env  # The normalisers see a rollout's last so many.
        self.critic_rate_factor = 1.0  # Of the learning rate. An encoder that the actor shares is left out.
        # A captured CUDA graph of `compute_gradients` can be put here.
        self.gradient_fn: Callable[[Tensor], Tensors] = self.compute_gradients
        self.entropy_coef = torch.zeros((), device=alg.device)  # A tensor, so that such a graph sees it change.
        self._clipped = [list(alg.actor.parameters()), list(alg.critic.parameters())]
        shared = set(alg.actor.parameters())
        self._critic_only: list[Tensor] = [p for p in alg.critic.parameters() if p not in shared]
        self._rnd_parameters = list(alg.rnd.predictor.parameters()) if alg.rnd else []
        self._optimizers = [alg.optimizer, *([alg.rnd.optimizer] if alg.rnd else [])]

    def run(self) -> Tensors:
        """Take one update's steps. Return each metric's mean over the finite ones, and how many were not."""
        alg, history = self.alg, []
        self.entropy_coef.fill_(alg.entropy_coef)
        for rows in self._minibatches():
            metrics = self.gradient_fn(rows)
            history.append(torch.stack(list(metrics.values())))
            if alg._adapts_rate:
                self._adapt_rate(metrics["Policy/kl"])
            if not alg._on_host or metrics["finite"]:
                self._step()
        table = torch.stack(history)
        finite = table[:, list(metrics).index("finite"), None].bool()
        means = dict(zip(metrics, table.where(finite, 0.0).sum(0) / finite.sum().clamp(min=1), strict=True))
        del means["finite"]
        return {**means, "Optimizer/skipped_steps": (~finite).sum().float()}

    def compute_gradients(self, rows: Tensor) -> Tensors:
        """Gather the steps at these flat indices, and leave clipped gradients on the parameters. Return metrics."""
        alg = self.alg
        batch = alg.storage.batch(rows, alg._loss_fields(), alg._is_recurrent)
        device_type = torch.device(alg.device).type
        with torch.autocast(device_type, torch.bfloat16, enabled=alg.use_mixed_precision, cache_enabled=False):
            loss, metrics = alg._loss(batch)
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        loss.backward()
        if alg.is_multi_gpu:
            alg.reduce_parameters()
        metrics["finite"] = self._clip_gradients()
        return {name: value.detach().float() for name, value in metrics.items()}

    @torch.no_grad()
    def _step(self) -> None:
        """Step the optimisers. The critic's step is stretched afterwards, so their state keeps stock PPO's layout."""
        before = [p.clone() for p in self._critic_only] if self.critic_rate_factor != 1 else []
        for optimizer in self._optimizers:
            optimizer.step()
        if before:
            torch._foreach_lerp_(self._critic_only, before, 1 - self.critic_rate_factor)

    def _minibatches(self) -> Iterator[Tensor]:
        """Yield flat indices: shuffled steps, or whole columns for recurrent models."""
        alg, buffer = self.alg, self.alg.storage
        size = buffer.num_envs * (1 if alg._is_recurrent else buffer.num_transitions_per_env)
        bounds = [i * size // alg.num_mini_batches for i in range(alg.num_mini_batches + 1)]
        order = None if alg._is_recurrent else torch.randperm(size, generator=self.generator, device=alg.device)
        for epoch, columns in enumerate(buffer.plan(alg.num_learning_epochs)[0].to(alg.device)):
            if epoch > 0 and alg.refresh_targets:
                targets.refresh(alg, columns)
            if order is None:
                yield from (buffer.rows_of(columns[start:stop]) for start, stop in pairwise(bounds))
            else:
                rows = buffer.rows_of(columns)[order]
                yield from (rows[start:stop] for start, stop in pairwise(bounds))

    def _clip_gradients(self) -> Tensor:
        """Clip the actor's and the critic's gradients apart, and return whether all gradients were finite."""
        groups = [[p for p in group if p.grad is not None] for group in self._clipped]
        norms = [nn.utils.clip_grad_norm_(group, self.alg.max_grad_norm, foreach=True) for group in groups if group]
        if self._rnd_parameters:
            norms.append(nn.utils.get_total_norm([p.grad for p in self._rnd_parameters if p.grad is not None]))
        finite = torch.stack(norms).isfinite().all()
        if not self.alg._on_host:
            # The host cannot know to skip the step without waiting, so the optimiser steps on zeros.
            broken = ~finite
            for parameter in (p for group in (*groups, self._rnd_parameters) for p in group):
                if parameter.grad is not None:
                    parameter.grad.masked_fill_(broken, 0.0)
        return finite

    def _adapt_rate(self, kl: Tensor) -> None:
        """Apply rsl_rl's rule. Every rank sees the same mean, so all reach the same rate."""
        alg = self.alg
        if alg.is_multi_gpu:
            kl = kl / alg.gpu_world_size
            torch.distributed.all_reduce(kl)
        divergence = kl.item()
        if divergence > 2 * alg.desired_kl:
            alg.set_learning_rate(max(alg.learning_rate / 1.5, 1e-5))
        elif 0 < divergence < alg.desired_kl / 2:
            alg.set_learning_rate(min(alg.learning_rate * 1.5, 1e-2))

    @torch.no_grad()
    def update_normalizers(self) -> None:
        """Show the normalisers the newest rollout, less any step that holds a non-finite observation."""
        alg, buffer = self.alg, self.alg.storage
        steps = slice(-1 - self.normalizer_steps, -1)
        groups = {name: stored[steps, buffer.columns_of(0)].flatten(0, 1) for name, stored in buffer.obs.items()}
        finite = torch.stack([obs.reshape(len(obs), -1).sum(1).isfinite() for obs in groups.values()]).all(0)
        obs, count = TensorDict(groups, batch_size=finite.shape), finite.sum()
        if alg.is_multi_gpu:  # The normalisers talk to each other, so all ranks update or none does.
            torch.distributed.all_reduce(count, torch.distributed.ReduceOp.MIN)
        usable = int(count)
        if usable > 0:
            obs = obs if usable == len(finite) else obs[finite]
            alg.actor.update_normalization(obs)
            alg.critic.update_normalization(obs)
            if alg.rnd:
                alg.rnd.update_normalization(obs)
