"""Values from the simulator, with gradients from a model."""

from typing import Any

import torch
from torch import Tensor


def anchored(modelled: Tensor, recorded: Tensor) -> Tensor:
    """Return `recorded`, whose gradient goes to `modelled`."""
    return recorded + (modelled - modelled.detach())


def carried(modelled: Tensor, recorded: Tensor, discounts: Tensor, most: float) -> Tensor:
    """As `anchored`, for N worlds' next states. Row i of the gradient is scaled by `discounts[i]`.

    Contacts make a few worlds' gradients explode, so each row's norm is first cut to `most` times the median.
    """
    return _Carried.apply(modelled, recorded, discounts, most)


class _Carried(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, modelled: Tensor, recorded: Tensor, discounts: Tensor, most: float) -> Tensor:
        context.discounts = discounts
        context.most = most
        return recorded.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        norms = gradient.norm(dim=1) + 1e-20
        scales = (context.most * norms.median() / norms).clamp(max=1)
        return gradient * (scales * context.discounts)[:, None], None, None, None
