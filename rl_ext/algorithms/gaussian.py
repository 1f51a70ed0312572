"""Gaussian sampling that does not wait for the GPU."""

from functools import partial

import torch
from rsl_rl.modules.distribution import Distribution, GaussianDistribution
from torch import Tensor


def sample_without_waiting(distribution: Distribution) -> None:
    """Replace stock Gaussian sampling by one that draws the same numbers.

    `torch.normal` reads the smallest deviation back to the host to check its sign, which also bars graph capture.
    """
    if type(distribution).sample is GaussianDistribution.sample:
        vars(distribution)["sample"] = partial(_sample, distribution)


def _sample(distribution: Distribution) -> Tensor:
    mean, std = distribution.mean.detach(), distribution.std.detach()
    return torch.randn(mean.shape, dtype=std.dtype, device=mean.device).mul_(std).add_(mean)
