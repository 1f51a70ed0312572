"""Value targets and advantages. Every tensor is [T, N]: time first, then environments."""

import math

import torch
from torch import Tensor

from rl_ext.errors import require


@torch.no_grad()
def vtrace(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    log_rhos: Tensor,
    *,
    gamma: float,
    lam: float = 1.0,
    rho_bar: float = 1.0,
    c_bar: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Return V-trace value targets and advantages (Espeholt et al. 2018, eq. 1, with the lambda of remark 2).

    The advantage leaves out the importance weight of its own step, which the policy loss applies. With
    `log_rhos` zero it is GAE(lam).

    Args:
        rewards: As the environment gave them, with no bootstrap added.
        values: The value of the state that each step starts in.
        next_values: The value of the state that each step leads to, before any reset. Ignored where `terminated`.
        terminated: True where the episode ended and nothing more could be earned.
        truncated: True where the episode was cut short.
        log_rhos: Log-probability of the action under the target policy, minus that under the policy that took it.
        gamma: The discount.
        lam: Decay of the trace.
        rho_bar: Cap on the weight of each TD error.
        c_bar: Cap on the weight with which the trace passes through a step.
    """
    _check_shapes(
        rewards, values=values, next_values=next_values, terminated=terminated, truncated=truncated, log_rhos=log_rhos
    )
    require(0 < c_bar <= rho_bar, f"Need 0 < c_bar <= rho_bar, got c_bar={c_bar} and rho_bar={rho_bar}.")
    log_rhos = log_rhos.to(torch.promote_types(log_rhos.dtype, torch.float32))
    rhos = log_rhos.clamp(max=math.log(rho_bar)).exp()
    traces = log_rhos.clamp(max=math.log(c_bar)).exp()
    errors = rewards + gamma * next_values.masked_fill(terminated.bool(), 0.0) - values
    decays = (~torch.logical_or(terminated, truncated)).to(torch.result_type(errors, rhos)) * (gamma * lam)
    corrections = _backward_sums(rhos * errors, decays * traces)
    return values + corrections[:-1], errors + decays * corrections[1:]


@torch.no_grad()
def discounted_returns(rewards: Tensor, dones: Tensor, *, gamma: float) -> Tensor:
    """Return each step's discounted sum of rewards, up to the end of its episode or of the tensor."""
    _check_shapes(rewards, dones=dones)
    rewards = rewards.to(torch.promote_types(rewards.dtype, torch.float32))
    return _backward_sums(rewards, torch.logical_not(dones).to(rewards.dtype) * gamma)[:-1]


def _backward_sums(terms: Tensor, decays: Tensor) -> Tensor:
    """Solve x[t] = terms[t] + decays[t] * x[t + 1] with x[T] = 0, and return x as [T + 1, N]."""
    sums = torch.cat([terms, terms.new_zeros(1, terms.shape[1])])
    rows, decay_rows = sums.unbind(), decays.unbind()
    for t in reversed(range(len(terms))):
        rows[t].addcmul_(decay_rows[t], rows[t + 1])
    return sums


def _check_shapes(rewards: Tensor, **others: Tensor) -> None:
    # A stray trailing axis would broadcast into a wrong answer.
    require(rewards.ndim == 2, f"rewards must be [T, N], got {list(rewards.shape)}.")
    for name, tensor in others.items():
        require(
            tensor.shape == rewards.shape,
            f"{name} must have the shape of rewards, {list(rewards.shape)}, got {list(tensor.shape)}.",
        )
