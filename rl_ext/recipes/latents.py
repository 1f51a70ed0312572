"""Sizes of the latent actors."""

from dataclasses import asdict, dataclass
from typing import Any

from rl_ext.errors import require
from rl_ext.recipes.learning import NetworkCfg
from rl_ext.schema import Checked


@dataclass(frozen=True, kw_only=True)
class TokensCfg(Checked):
    """The encoder, the vocabulary and the decoder."""

    num_tokens: int = 4
    """Tokens in each step."""
    levels: int = 5
    """Values of each scalar. An odd number."""
    scalars_per_token: int = 3
    """A token takes one of levels ** scalars_per_token values."""
    encoder_dims: tuple[int, ...] = (384, 256)
    decoder_dims: tuple[int, ...] = (512, 256)
    guide: NetworkCfg | None = None
    """The teacher's network, if the encoder is to hold a frozen copy of it, and read what the decoder misses."""

    def __post_init__(self) -> None:
        _require_widths(self.encoder_dims, self.decoder_dims)

    def as_tracker(self) -> dict[str, Any]:
        options = asdict(self)
        return {"class_name": "rl_ext:TokenTracker", "hidden_dims": options.pop("encoder_dims"), **options}


@dataclass(frozen=True, kw_only=True)
class PriorCfg(Checked):
    """The network that chooses tokens."""

    hidden_dims: tuple[int, ...] = (256, 256)
    transformer_layers: int = 0
    """0 is a small perceptron. More is a transformer, for large runs."""
    transformer_heads: int = 4
    temperature: float = 1.0
    top_p: float = 0.9
    """Mass of the nucleus that tokens are drawn from."""
    intent_size: int = 0
    """Width of the observation group "intent", which the prior learns to follow. 0 is none."""

    def __post_init__(self) -> None:
        _require_widths(self.hidden_dims)

    def as_actor(self, tokens: TokensCfg) -> dict[str, Any]:
        shared = {name: value for name, value in tokens.as_tracker().items() if name != "guide"}
        return shared | {"class_name": "rl_ext:TokenActor", **asdict(self)}


@dataclass(frozen=True, kw_only=True)
class VAECfg(Checked):
    """The prior, the posterior and the decoder."""

    latent_dim: int = 16
    hidden_dims: tuple[int, ...] = (256, 256)
    """Of the prior."""
    posterior_dims: tuple[int, ...] = (384, 256)
    decoder_dims: tuple[int, ...] = (512, 256)
    temperature: float = 1.0
    """Scales the prior's deviation."""
    intent_size: int = 0
    """Width of the observation group "intent", which the prior learns to follow. 0 is none."""
    guide: NetworkCfg | None = None
    """The teacher's network, if the posterior is to hold a frozen copy of it, and read what the decoder misses."""

    def __post_init__(self) -> None:
        _require_widths(self.hidden_dims, self.posterior_dims, self.decoder_dims)

    def as_actor(self) -> dict[str, Any]:
        return {"class_name": "rl_ext:VAEActor", **asdict(self)}


def _require_widths(*networks: tuple[int, ...]) -> None:
    require(
        all(dims and min(dims) >= 1 for dims in networks), "Each of the dims needs one or more widths of 1 or more."
    )
