"""Autoregressive networks over the tokens of one control step."""

import math
from collections.abc import Sequence

import torch
from rsl_rl.utils import resolve_nn_activation
from torch import Tensor, nn

from rl_ext.errors import require
from rl_ext.models.parts import Inputs, Obs, make_mlp
from rl_ext.models.quantizer import Quantizer

Cache = dict[int, tuple[Tensor, Tensor]]  # Each transformer layer's keys and values so far.


class TokenPrior(nn.Module):
    """Reads the observation once, into a context. Each token's head then sees that and the earlier tokens' codes."""

    _earlier: Tensor

    def __init__(
        self, inputs: Inputs, quantizer: Quantizer, hidden_dims: Sequence[int], activation: str, layers: int, heads: int
    ) -> None:
        super().__init__()
        require(len(hidden_dims) >= 2, f"A token prior needs at least two hidden_dims, got {hidden_dims}.")
        require(layers >= 0, f"transformer_layers must not be negative, got {layers}.")
        self.inputs, self.width = inputs, hidden_dims[-1]
        self.trunk = make_mlp(inputs.size, self.width, hidden_dims[:-1], activation)
        self.embedding = nn.Linear(quantizer.size, self.width, bias=False)
        self.positions = nn.Parameter(0.5 * torch.randn(quantizer.num_tokens, self.width))
        self.blocks = nn.ModuleList(_Block(self.width, heads, activation) for _ in range(layers))
        narrow = max(1, self.width // 2)
        squash = nn.LayerNorm(self.width) if layers else resolve_nn_activation(activation)
        self.neck = nn.Sequential(squash, nn.Linear(self.width, narrow), resolve_nn_activation(activation))
        self.heads = nn.ModuleList(nn.Linear(narrow, quantizer.vocabulary_size) for _ in self.positions)
        owners = torch.arange(quantizer.size) // quantizer.scalars_per_token
        earlier = owners < torch.arange(quantizer.num_tokens)[:, None]
        self.register_buffer("_earlier", earlier.float(), persistent=False)

    def context(self, obs: Obs) -> Tensor:
        """Return [N, width]."""
        return self.trunk(self.inputs(obs))

    def forward(self, context: Tensor, codes: Tensor) -> Tensor:
        """Return all logits [N, K, V] at once, for tokens whose codes [N, K * G] are known."""
        x = context[:, None] + self.positions + self.embedding(codes[:, None] * self._earlier)
        for block in self.blocks:
            x, _ = block(x, None)
        return torch.stack(
            [head(part) for head, part in zip(self.heads, self.neck(x).unbind(1), strict=True)], 1
        ).float()

    def step(self, context: Tensor, codes: list[Tensor], cache: Cache) -> Tensor:
        """Return the logits [N, V] of the token after those with `codes`, each [N, G], and extend `cache`."""
        x = context + self.positions[len(codes)]
        if codes:
            unknown = [torch.zeros_like(codes[0])] * (len(self.heads) - len(codes))
            x = x + self.embedding(torch.cat(codes + unknown, -1))
        for index, block in enumerate(self.blocks):
            x, cache[index] = block(x[:, None], cache.get(index))
            x = x[:, 0]
        return self.heads[len(codes)](self.neck(x)).float()


class _Block(nn.Module):
    """A causal pre-norm transformer layer."""

    def __init__(self, width: int, heads: int, activation: str) -> None:
        super().__init__()
        require(heads >= 1 and width % heads == 0, f"transformer_heads={heads} must divide the width, {width}.")
        self._heads, self._head_size = heads, width // heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), make_mlp(width, width, [4 * width], activation))

    def forward(self, x: Tensor, past: tuple[Tensor, Tensor] | None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Take a whole sequence [N, K, width], or one position [N, 1, width] and the keys and values before it."""
        length = int(x.shape[1])
        projected = self.project(x).reshape(-1, length, 3, self._heads, self._head_size)
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).unbind(0)
        if past is not None:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        scores = queries @ keys.transpose(2, 3) / math.sqrt(self._head_size)
        if length > 1:
            scores = scores + scores.new_full((length, length), -math.inf).triu(1)
        x = x + self.merge((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))
        return x + self.feed_forward(x), (keys, values)
