"""Pure maths on tensors."""

from rl_ext.functional.baselines import diversity_baseline, diversity_loss, effective_count, uniform_loo
from rl_ext.functional.returns import discounted_returns, vtrace

__all__ = ["discounted_returns", "diversity_baseline", "diversity_loss", "effective_count", "uniform_loo", "vtrace"]
