"""Distributions over tokens. The last axis is the vocabulary, V."""

import math

import numpy as np
import torch
from torch import Tensor

_NEGLIGIBLE = -60.0  # A log-probability. Below it `exp` takes a slow path on CPUs, and adds nothing to a sum.
_ABOVE_NEGLIGIBLE = 1e-12  # A probability that no sum of negligible ones reaches.
_FINITE = -1e4  # Stands in for -inf in a product with a probability of zero.


def sampling_log_probs(logits: Tensor, p: float = 0.9, temperature: float = 1.0) -> Tensor:
    """Return log-probabilities [..., V] after temperature and then top-p. They are -inf outside the nucleus."""
    _check_temperature(temperature)
    return restricted_log_probs(logits, nucleus(_widened(logits) / temperature, p), temperature)


def prior_constrained_sampling_log_probs(
    logits: Tensor, prior_logits: Tensor, p: float = 0.99, temperature: float = 1.0
) -> Tensor:
    """Return log-probabilities [..., V] of `logits` on the nucleus of `prior_logits`, which gets no temperature."""
    if prior_logits.shape != logits.shape:
        raise ValueError(f"prior_logits must be {tuple(logits.shape)} like logits, got {tuple(prior_logits.shape)}.")
    return restricted_log_probs(logits, nucleus(prior_logits, p), temperature)


def restricted_log_probs(logits: Tensor, support: Tensor | None, temperature: float = 1.0) -> Tensor:
    """Return log-probabilities [..., V] renormalised on the bool mask `support`. None keeps every token."""
    _check_temperature(temperature)
    logits = _widened(logits) if temperature == 1 else _widened(logits) / temperature
    return (logits if support is None else torch.where(support, logits, -math.inf)).log_softmax(-1)


def nucleus(logits: Tensor, p: float, min_keep: int = 1) -> Tensor | None:
    """Mark each token whose likelier rivals hold at most `p` of the mass. Of equals, the lower index comes first.

    Returns:
        A bool mask [..., V], or None for all tokens, which takes no sort.
    """
    if not p >= 0:
        raise ValueError(f"top-p must not be negative, got {p}.")
    if p >= 1:
        return None
    # Ranked by logit, since the probabilities of far apart tokens can both round to zero.
    logits = _widened(logits.detach())
    ranked = _descending(logits)
    last = (ranked.softmax(-1).cumsum(-1)[..., :-1] <= p).sum(-1, keepdim=True)
    if min_keep > 1:
        last = last.clamp(min=min_keep - 1)
    edge = ranked.gather(-1, last)
    if _is_eager_on_host(logits) and (kept := logits >= edge).count_nonzero() == (last + 1).sum():
        return kept  # No tie straddles the edge.
    above, level = logits > edge, logits == edge
    return above | (level & (level.long().cumsum(-1) <= last + 1 - above.sum(-1, keepdim=True)))


def draw(log_probs: Tensor, uniform: Tensor) -> Tensor:
    """Return the tokens [...] at the quantiles `uniform` [...], which lie in [0, 1)."""
    probs = log_probs.clamp(min=_NEGLIGIBLE).exp()
    if _is_eager_on_host(probs):  # Sums in order stand still at an excluded token, so bisection cannot find one.
        sums = probs.cumsum(-1)
        found = torch.searchsorted(sums, uniform[..., None].clamp(min=_ABOVE_NEGLIGIBLE) * sums[..., -1:])
        return found[..., 0].clamp_(max=sums.shape[-1] - 1)  # NaN lies past the end.
    # Rounding can leave the sum short of 1, or move it at an excluded token. Neither may select such a token.
    reached = (probs.cumsum(-1) > uniform[..., None]) & (log_probs > _NEGLIGIBLE)
    return torch.where(reached, 2.0, probs).argmax(-1)


def entropy(log_probs: Tensor) -> Tensor:
    """Return the entropy [...], with a finite gradient where `log_probs` is -inf."""
    log_probs = log_probs.clamp(min=_NEGLIGIBLE)
    return -(log_probs.exp() * log_probs).sum(-1)


def token_kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    """Return KL(p, q) [...] of two distributions on one support."""
    return (log_p.clamp(min=_NEGLIGIBLE).exp() * (log_p.clamp(min=_FINITE) - log_q.clamp(min=_FINITE))).sum(-1)


def vocabulary_use(tokens: Tensor, vocabulary_size: int) -> tuple[Tensor, Tensor]:
    """Return the share of the vocabulary that occurs in `tokens` [N, K], and its perplexity, as means over K."""
    counts = torch.zeros(vocabulary_size, tokens.shape[1], device=tokens.device)
    counts.scatter_add_(0, tokens, torch.ones_like(tokens, dtype=counts.dtype))
    return (counts > 0).float().mean(), entropy((counts.T / len(tokens)).log()).exp().mean()


def _is_traced() -> bool:
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def _is_eager_on_host(values: Tensor) -> bool:
    """Whether code may read the values, and use operations that ONNX lacks."""
    return values.device.type == "cpu" and not _is_traced()


def _descending(values: Tensor) -> Tensor:
    if _is_eager_on_host(values):
        return torch.from_numpy(np.sort(values.neg().numpy())).neg_()  # Uses SIMD, and moves no indices.
    if values.is_cuda and not _is_traced():
        return values.sort(dim=-1, descending=True).values
    return values.topk(values.shape[-1]).values  # Both ONNX exporters know this one.


def _widened(logits: Tensor) -> Tensor:
    return logits if logits.dtype == torch.float64 else logits.float()


def _check_temperature(temperature: float) -> None:
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be finite and above 0, got {temperature}.")
