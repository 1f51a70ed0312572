"""Diagonal Gaussians, given by means and log-variances [..., Z]. Results are summed over Z."""

import math

import torch
from torch import Tensor

_LOG_2PI = math.log(2 * math.pi)


def gaussian_log_prob(sample: Tensor, mu: Tensor, logvar: Tensor) -> Tensor:
    return -0.5 * ((sample - mu).square() * (-logvar).exp() + logvar + _LOG_2PI).sum(-1)


def gaussian_entropy(logvar: Tensor) -> Tensor:
    return 0.5 * (logvar + 1 + _LOG_2PI).sum(-1)


def gaussian_kl(mu_p: Tensor, logvar_p: Tensor, mu_q: Tensor, logvar_q: Tensor) -> Tensor:
    """Return KL(p, q)."""
    gap = logvar_p - logvar_q
    return 0.5 * (gap.expm1() - gap + (mu_p - mu_q).square() * (-logvar_q).exp()).sum(-1)


def normal_from_uniform(uniform: Tensor) -> Tensor:
    """Turn an even number of draws from [0, 1) into as many standard normal ones (Box-Muller; ONNX has no erfinv)."""
    radius, angle = (-2 * (1 - uniform[..., ::2]).clamp(min=1e-12).log()).sqrt(), 2 * math.pi * uniform[..., 1::2]
    return torch.cat([radius * angle.cos(), radius * angle.sin()], -1)
