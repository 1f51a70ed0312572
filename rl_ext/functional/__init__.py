"""Pure maths on tensors."""

from rl_ext.functional.baselines import diversity_baseline, diversity_loss, effective_count, uniform_loo
from rl_ext.functional.returns import discounted_returns, vtrace
from rl_ext.functional.token_loss import compute_discrete_latent_ppo_loss
from rl_ext.functional.tokens import prior_constrained_sampling_log_probs, sampling_log_probs, vocabulary_use

__all__ = [
    "compute_discrete_latent_ppo_loss",
    "discounted_returns",
    "diversity_baseline",
    "diversity_loss",
    "effective_count",
    "prior_constrained_sampling_log_probs",
    "sampling_log_probs",
    "uniform_loo",
    "vocabulary_use",
    "vtrace",
]
