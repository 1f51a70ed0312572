"""Low-rank adapters (Hu et al. 2021)."""

from torch import Tensor, nn

from rl_ext.errors import require


class AdaptedLinear(nn.Module):
    """A linear layer, whose parameters keep their names, plus a low-rank term that starts at zero."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = base.weight, base.bias
        down, up = nn.Linear(base.in_features, rank, bias=False), nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(up.weight)
        self.adapter = nn.Sequential(down, up)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias) + self.adapter(x)


def add_adapters(network: nn.Module, rank: int) -> None:
    """Freeze `network`, and give each of its linear layers an adapter. Rank 0 changes nothing."""
    require(rank >= 0, f"adapter_rank must not be negative, got {rank}.")
    if rank == 0:
        return
    network.requires_grad_(False)
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                setattr(parent, name, AdaptedLinear(child, rank))
