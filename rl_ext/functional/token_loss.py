"""PPO's loss where an action is a sequence of tokens."""

import torch
from torch import Tensor

from rl_ext.functional import tokens

MAX_LOG_RATIO = 20.0  # Far outside any clip, and far from overflow.


def compute_discrete_latent_ppo_loss(
    *,
    logits: Tensor,
    selected: Tensor,
    old_neglogp: Tensor,
    advantages: Tensor,
    e_clip: float,
    entropy_coef: float | Tensor = 0.0,
    temperature: float = 1.0,
    top_p: float = 1.0,
    prior_logits: Tensor | None = None,
    support: Tensor | None = None,
    log_prefix: str = "actor",
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the clipped surrogate less `entropy_coef` times the mean entropy of a token, and detached metrics.

    Args:
        logits: [N, K, V], each token's given the selected ones before it.
        selected: [N, K], the tokens that were drawn.
        old_neglogp: [N, K], minus their log-probabilities then. The ratio is that of the whole sequence.
        advantages: [N].
        e_clip: The ratio is clipped to 1 +- this.
        entropy_coef: Weight of the entropy bonus.
        temperature: As when the tokens were drawn.
        top_p: Without `support`, the mass of the nucleus that is recomputed.
        prior_logits: [N, K, V]. Without `support`, the nucleus is taken from these instead of `logits`.
        support: Bool [N, K, V], the tokens that could be drawn. Without it, a selected token that has left the
            nucleus has ratio 0 and no gradient, and makes the "kl" metric infinite.
        log_prefix: Metrics are this, a slash, and ppo_loss, entropy, ratio, clip_frac, kl or loss.
    """
    _check_shapes(logits, selected, old_neglogp, advantages, support)
    if support is not None:
        log_probs = tokens.restricted_log_probs(logits, support, temperature)
    elif prior_logits is not None:
        log_probs = tokens.prior_constrained_sampling_log_probs(logits, prior_logits, top_p, temperature)
    else:
        log_probs = tokens.sampling_log_probs(logits, top_p, temperature)
    log_ratios = (log_probs.gather(-1, selected.long()[..., None]).squeeze(-1) + old_neglogp).sum(-1)
    log_ratios = log_ratios.clamp(max=MAX_LOG_RATIO)
    ratios = log_ratios.exp()
    clipped = ratios.clamp(1 - e_clip, 1 + e_clip)
    surrogate = -torch.min(advantages * ratios, advantages * clipped).mean()
    entropy = tokens.entropy(log_probs).mean()
    loss = surrogate - entropy_coef * entropy
    metrics = {
        "ppo_loss": surrogate,
        "entropy": entropy,
        "ratio": ratios.mean(),
        "clip_frac": (clipped != ratios).to(ratios.dtype).mean(),
        "kl": -log_ratios.mean(),
        "loss": loss,
    }
    return loss, {f"{log_prefix}/{name}": value.detach() for name, value in metrics.items()}


def _check_shapes(
    logits: Tensor, selected: Tensor, old_neglogp: Tensor, advantages: Tensor, support: Tensor | None
) -> None:
    if logits.ndim != 3:
        raise ValueError(f"logits must be [N, K, V], got {tuple(logits.shape)}.")
    given = {"selected": (selected, 2), "old_neglogp": (old_neglogp, 2), "advantages": (advantages, 1)}
    for name, (tensor, rank) in {**given, "support": (support, 3)}.items():
        if tensor is not None and tensor.shape != logits.shape[:rank]:
            raise ValueError(f"{name} must be {tuple(logits.shape[:rank])} to match logits, got {tuple(tensor.shape)}.")
