"""Baselines that compare B rollouts from one start state. Lower cost is better.

`costs` is [B] and `embeddings` is [B, Z]. The `grouped_` functions take any leading axes, and check nothing.
"""

import math

import torch
from torch import Tensor

from rl_ext.errors import require


def uniform_loo(costs: Tensor) -> Tensor:
    """Return the mean cost of the other members of the group, [B]. As a baseline it is unbiased."""
    _check_costs(costs)
    return grouped_uniform_loo(_floating(costs))


def diversity_baseline(
    costs: Tensor, embeddings: Tensor, p: float = 1.0, eps: float = 1e-8
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Weigh each member's peers by (squared distance + eps) ** p, so that unlike peers count more.

    With p > 0 and B > 2 the policy gradient is biased, as a member's own embedding shapes its baseline.

    Returns:
        The baseline [B]; the advantage [B], which is baseline minus cost; the weights [B, B], whose rows sum to
        one and whose diagonal is zero; and the squared distances [B, B].
    """
    _check_costs(costs)
    require(
        embeddings.ndim == 2 and len(embeddings) == len(costs),
        f"embeddings must be [{len(costs)}, Z] to match costs, got {list(embeddings.shape)}.",
    )
    require(0 <= p < math.inf, f"p must be finite and at least 0, got {p}.")
    require(0 < eps < math.inf, f"eps must be finite and above 0, got {eps}.")
    costs = _floating(costs)
    weights, squared_distances = grouped_diversity_weights(_floating(embeddings), p, eps)
    baseline = (weights * costs).sum(-1)
    return baseline, baseline - costs, weights, squared_distances


def effective_count(weights: Tensor) -> Tensor:
    """Return how many peers each row of `weights` [B, B] amounts to, from 1 to B - 1."""
    require(weights.ndim == 2, f"weights must be [B, B], got {list(weights.shape)}.")
    return weights.square().sum(-1).reciprocal()


def diversity_loss(
    log_probs: Tensor,
    costs: Tensor,
    embeddings: Tensor,
    p: float = 1.0,
    eps: float = 1e-8,
    normalize_advantage: bool = False,
) -> Tensor:
    """Return the REINFORCE loss under `diversity_baseline`. Only `log_probs` [B] receives a gradient.

    `normalize_advantage` divides the advantage by the costs' sample standard deviation.
    """
    require(
        log_probs.shape == costs.shape,
        f"log_probs must have the shape of costs, {list(costs.shape)}, got {list(log_probs.shape)}.",
    )
    with torch.no_grad():
        advantage = diversity_baseline(costs, embeddings, p, eps)[1]
        if normalize_advantage:
            spread = _floating(costs).std()
            # Equal costs leave only rounding error in the advantage, which must not be scaled up.
            advantage = torch.where(spread > 0, advantage / (spread + eps), 0.0)
    return -(advantage * log_probs).mean()


def grouped_uniform_loo(costs: Tensor) -> Tensor:
    """Return the mean of the other entries along the last axis."""
    return (costs.sum(-1, keepdim=True) - costs) / (costs.shape[-1] - 1)


def grouped_diversity_weights(embeddings: Tensor, p: float, eps: float = 1e-8) -> tuple[Tensor, Tensor]:
    """Return the peer weights and squared distances, both [..., B, B], of `embeddings` [..., B, Z]."""
    squared_distances = (embeddings.unsqueeze(-2) - embeddings.unsqueeze(-3)).square().sum(-1)
    own = torch.eye(embeddings.shape[-2], dtype=torch.bool, device=embeddings.device)
    # In log space, because the power itself leaves float32's range at a modest p.
    log_weights = p * (squared_distances + eps).log()
    return log_weights.masked_fill(own, -math.inf).softmax(-1), squared_distances


def _floating(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _check_costs(costs: Tensor) -> None:
    require(costs.ndim == 1 and len(costs) >= 2, f"costs must be [B] with B >= 2, got {list(costs.shape)}.")
