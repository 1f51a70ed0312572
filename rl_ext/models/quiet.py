"""A Gaussian policy that starts out doing nothing."""

import torch
from rsl_rl.modules.distribution import GaussianDistribution
from torch import nn


class QuietGaussian(GaussianDistribution):
    """Starts with a mean near zero, so that an action on top of a good default does not spoil it."""

    @torch.no_grad()
    def init_mlp_weights(self, mlp: nn.Module) -> None:
        *_, last = (module for module in mlp.modules() if isinstance(module, nn.Linear))
        last.weight *= 0.05
        last.bias.zero_()
