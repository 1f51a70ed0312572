"""Finite scalar quantisation (Mentzer et al. 2023), with the scalars grouped into tokens."""

import torch
from torch import Tensor, nn

from rl_ext.errors import require

_MAX_VOCABULARY = 4096


class Quantizer(nn.Module):
    """Rounds K x G scalars to `levels` codes from -1 to 1. G of them make a token, the first as its lowest digit."""

    codebook: Tensor  # [K, V, G]. Saved, so that a checkpoint with another vocabulary does not load.
    _place_values: Tensor

    def __init__(self, num_tokens: int, levels: int, scalars_per_token: int) -> None:
        super().__init__()
        require(min(num_tokens, scalars_per_token) >= 1, "num_tokens and scalars_per_token must be at least 1.")
        require(levels >= 2, f"levels must be at least 2, got {levels}.")
        self.num_tokens, self.levels, self.scalars_per_token = num_tokens, levels, scalars_per_token
        self.vocabulary_size, self.size = levels**scalars_per_token, num_tokens * scalars_per_token
        require(
            self.vocabulary_size <= _MAX_VOCABULARY,
            f"{levels} levels and {scalars_per_token} scalars make {self.vocabulary_size} choices a token, over the "
            f"limit of {_MAX_VOCABULARY}. Use more tokens of fewer scalars.",
        )
        place_values = levels ** torch.arange(scalars_per_token)
        digits = torch.arange(self.vocabulary_size)[:, None] // place_values % levels
        self.register_buffer("codebook", self._code_of(digits).repeat(num_tokens, 1, 1))
        self.register_buffer("_place_values", place_values, persistent=False)

    def forward(self, scalars: Tensor) -> Tensor:
        """Return the codes [N, K * G] of unbounded scalars. The gradient skips the rounding."""
        digits = self._unrounded(scalars)
        return self._code_of(digits.detach().round() + (digits - digits.detach()))

    def tokens(self, scalars: Tensor) -> Tensor:
        """Return the tokens [N, K] of unbounded scalars [N, K * G]."""
        digits = self._unrounded(scalars).round().long().reshape(-1, self.num_tokens, self.scalars_per_token)
        return (digits * self._place_values).sum(-1)

    def codes(self, tokens: Tensor) -> Tensor:
        """Return the codes [..., k * G] of any number of tokens [..., k]."""
        return nn.functional.embedding(tokens, self.codebook[0]).flatten(tokens.ndim - 1)

    def _unrounded(self, scalars: Tensor) -> Tensor:
        return (self.levels - 1) / 2 + (1 - 1e-4) * self.levels / 2 * scalars.tanh()

    def _code_of(self, digits: Tensor) -> Tensor:
        return digits * (2 / (self.levels - 1)) - 1
