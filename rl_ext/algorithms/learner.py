"""One gradient step: from a minibatch's loss to new weights."""

import warnings
from collections.abc import Callable

import torch
from rsl_rl.algorithms import PPO
from torch import Tensor, nn

from rl_ext.algorithms.buffer import Tensors

# Each is a count, with its warning. The texts hold no number, so that Python shows each only once.
_FAULTS = {
    "Policy/non_finite_rewards": "The environment gave NaN or infinite rewards. Those steps are left out.",
    "Optimizer/skipped_steps": "Minibatches with non-finite gradients were skipped. Check the observations.",
}


class Learner:
    """Takes gradient steps on a `PPO`'s models. `loss` maps a minibatch's flat indices to its loss and metrics."""

    def __init__(self, ppo: PPO, loss: Callable[[Tensor], tuple[Tensor, Tensors]]) -> None:
        self._ppo, self._loss = ppo, loss
        self.on_host = torch.device(ppo.device).type == "cpu"  # Reading a number from a GPU waits for it.
        self.generator: torch.Generator | None = None  # Shuffles the steps. None is the global one.
        self.normalizer_steps = ppo.storage.num_transitions_per_env  # The normalisers see a rollout's last so many.
        # A captured CUDA graph of `compute_gradients` can be put here.
        self.gradient_fn: Callable[[Tensor], Tensors] = self.compute_gradients
        # Tensors, so that such a graph sees them change.
        self.entropy_coef = torch.zeros((), device=ppo.device)
        self.value_clip = torch.zeros((), device=ppo.device)
        self._actor: list[Tensor] = list(ppo.actor.parameters())
        self._clipped: list[list[Tensor]] = [self._actor, list(ppo.critic.parameters())]
        self._critic_body, self._critic_head = _own_parameters(ppo.critic, ppo.actor)
        self._rnd_parameters: list[Tensor] = list(ppo.rnd.predictor.parameters()) if ppo.rnd else []
        self._optimizers = [ppo.optimizer, *([ppo.rnd.optimizer] if ppo.rnd else [])]

    def compute_gradients(self, rows: Tensor) -> Tensors:
        """Leave the clipped gradients of the steps at these flat indices on the parameters. Return metrics."""
        ppo = self._ppo
        device_type = torch.device(ppo.device).type
        with torch.autocast(device_type, torch.bfloat16, enabled=ppo.use_mixed_precision, cache_enabled=False):
            loss, metrics = self._loss(rows)
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        loss.backward()
        if ppo.is_multi_gpu:
            ppo.reduce_parameters()
        metrics["finite"] = self._clip_gradients()
        return {name: value.detach().float() for name, value in metrics.items()}

    @torch.no_grad()
    def step(self, actor_factor: float, critic_factor: float, head_factor: float, actor_decay: float) -> None:
        """Step the optimisers, with each model at a multiple of the rate, and the critic's last layer at one of that.

        Those steps are stretched afterwards, so the optimiser's state keeps stock PPO's layout.
        """
        parts = (
            (self._actor, actor_factor),
            (self._critic_body, critic_factor),
            (self._critic_head, critic_factor * head_factor),
        )
        stretched = [(part, _copies(part), factor) for part, factor in parts if part and factor != 1]
        if actor_decay:
            self._decay_actor(actor_decay)
        for optimizer in self._optimizers:
            optimizer.step()
        for part, before, factor in stretched:
            torch._foreach_lerp_(part, before, 1 - factor)

    def _decay_actor(self, decay: float) -> None:
        """Biases and the exploration's deviation are no matrices, and stay."""
        matrices = [p for p in self._actor if p.ndim == 2 and p.grad is not None]
        if matrices:
            torch._foreach_mul_(matrices, 1 - decay * self._ppo.optimizer.param_groups[0]["lr"])

    def _clip_gradients(self) -> Tensor:
        """Clip the actor's and the critic's gradients apart, and return whether all gradients were finite."""
        groups = [[p for p in group if p.grad is not None] for group in self._clipped]
        norms = [nn.utils.clip_grad_norm_(group, self._ppo.max_grad_norm, foreach=True) for group in groups if group]
        if self._rnd_parameters:
            norms.append(nn.utils.get_total_norm([p.grad for p in self._rnd_parameters if p.grad is not None]))
        finite = torch.stack(norms).isfinite().all()
        if not self.on_host:
            # The host cannot know to skip the step without waiting, so the optimiser steps on zeros.
            broken = ~finite
            for parameter in (p for group in (*groups, self._rnd_parameters) for p in group):
                if parameter.grad is not None:
                    parameter.grad.masked_fill_(broken, 0.0)
        return finite


def _copies(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return torch._foreach_mul(tensors, 1.0)  # One kernel for all.


def mean_of_finite(history: list[Tensor], names: list[str]) -> Tensors:
    """Average each metric over the minibatches whose gradients were finite, and count the others."""
    table = torch.stack(history)  # [minibatches, metrics]
    finite = table[:, names.index("finite"), None].bool()
    means = dict(zip(names, table.where(finite, 0.0).sum(0) / finite.sum().clamp(min=1), strict=True))
    del means["finite"]
    return {**means, "Optimizer/skipped_steps": (~finite).sum().float()}


def over_parts(parts: list[Tensors]) -> dict[str, float]:
    """Average each metric over the parts of a rollout that have it, but sum the faults, and warn of them.

    Only here does the host wait for them.
    """
    names = dict.fromkeys(name for part in parts for name in part)
    means = [torch.stack([part[name] for part in parts if name in part]).mean() for name in names]
    numbers = dict(zip(names, torch.stack(means).tolist(), strict=True))
    for name, warning in _FAULTS.items():
        numbers[name] *= len(parts)
        if numbers[name]:
            warnings.warn(warning, stacklevel=3)
    return numbers


def _own_parameters(critic: nn.Module, actor: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Return the critic's parameters that the actor does not share: those before its output layer, and that layer's."""
    shared = set(actor.parameters())
    outputs = [module for module in critic.modules() if isinstance(module, nn.Linear) and module.out_features == 1]
    head = set(outputs[-1].parameters()) if outputs else set()
    own = [p for p in critic.parameters() if p not in shared]
    return [p for p in own if p not in head], [p for p in own if p in head]
