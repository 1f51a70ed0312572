"""What the ranks of one run share."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, distributed, nn


def average_gradients(gradients: Sequence[Tensor]) -> None:
    """Replace each of `gradients` by its mean over the ranks, in one exchange."""
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / distributed.get_world_size()
    distributed.all_reduce(flat)
    for gradient, part in zip(gradients, flat.split([gradient.numel() for gradient in gradients]), strict=True):
        gradient.copy_(part.view_as(gradient))


def broadcast_weights(networks: Iterable[nn.Module]) -> None:
    """Give every rank the first one's weights and buffers."""
    for network in networks:
        for tensor in network.state_dict().values():
            distributed.broadcast(tensor, src=0)
