"""An actor that chooses tokens, for a frozen decoder to act on."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rl_ext.errors import require
from rl_ext.functional.tokens import draw, nucleus, restricted_log_probs
from rl_ext.keys import LATENT_KEY, LATENT_LOGITS_KEY, LATENT_LOGPROB_KEY
from rl_ext.models import TAKEN_ACTIONS
from rl_ext.models.adapters import add_adapters
from rl_ext.models.intent import Planner, prior_inputs
from rl_ext.models.latent_actor import LatentActor, Latents, LatentSpread
from rl_ext.models.parts import Decoder, Obs
from rl_ext.models.quantizer import Quantizer
from rl_ext.models.token_memory import TokenMemory
from rl_ext.models.token_prior import Cache, TokenPrior

SUPPORT = "latent_support"
"""Bool [N, K, V] in a sample, if top_p < 1: the tokens that could have been drawn."""

_MIN_KEEP = 2  # A nucleus of one token has no gradient, so a policy could never leave it.


class TokenActor(LatentActor):
    """An autoregressive prior and a frozen decoder. `anchor` is a frozen copy of the prior that it started from."""

    latent_key = LATENT_KEY

    def __init__(
        self,
        obs: Obs,
        obs_groups: dict[str, list[str]],
        obs_set: str,
        output_dim: int,
        *,
        hidden_dims: Sequence[int] = (256, 256),
        transformer_layers: int = 0,
        transformer_heads: int = 4,
        decoder_dims: Sequence[int] = (512, 256),
        decoder_groups: list[str] | None = None,
        num_tokens: int = 4,
        levels: int = 5,
        scalars_per_token: int = 3,
        temperature: float = 1.0,
        top_p: float = 0.9,
        nucleus: str = "policy",
        keep_anchor: bool = False,
        adapter_rank: int = 0,
        rnn_hidden_dim: int = 0,
        activation: str = "elu",
        obs_normalization: bool = True,
        intent_size: int = 0,
        planner_dims: Sequence[int] = (),
    ) -> None:
        super().__init__(obs_groups, obs_set)
        require(nucleus in ("policy", "prior"), f"Unknown nucleus {nucleus!r}. Choose policy or prior.")
        require(temperature >= 0 and 0 <= top_p <= 1, "Need temperature >= 0 and top_p from 0 to 1.")
        require(rnn_hidden_dim >= 0, f"rnn_hidden_dim must not be negative, got {rnn_hidden_dim}.")
        self.temperature, self.top_p, self.nucleus, self.noise_size = temperature, top_p, nucleus, num_tokens
        self.quantizer = Quantizer(num_tokens, levels, scalars_per_token)
        size = self.quantizer.size
        inputs = prior_inputs(obs, self.obs_groups, obs_normalization, intent_size, bool(planner_dims))
        self.prior = TokenPrior(inputs, self.quantizer, hidden_dims, activation, transformer_layers, transformer_heads)
        self.prior.requires_grad_(not planner_dims)
        add_adapters(self.prior, adapter_rank)
        if planner_dims:
            inputs.planner = Planner(obs, self.obs_groups, intent_size, planner_dims, activation)
        self.anchor = copy.deepcopy(self.prior).requires_grad_(False) if keep_anchor or nucleus == "prior" else None
        state = self._decoder_inputs(obs, decoder_groups, obs_normalization)
        self.decoder = Decoder(state, size, output_dim, decoder_dims, activation).requires_grad_(False)
        self.is_recurrent = rnn_hidden_dim > 0
        self.memory = TokenMemory(inputs.size, size, rnn_hidden_dim, self.prior.width) if self.is_recurrent else None
        self._state: Tensor | None = None
        self.distribution = LatentSpread(size, "rl_ext:LatentTokenPPO")

    def embed(self, latent: Tensor) -> Tensor:
        return self.quantizer.codes(latent)

    def logits(self, obs: Obs, tokens: Tensor, recalled: Tensor | None = None) -> Tensor:
        """Return the logits [N, K, V] along known tokens [N, K]. A recurrent actor needs the result of `recall`."""
        context = self.prior.context(obs)
        return self.prior(context if recalled is None else context + recalled, self.embed(tokens))

    def recall(self, padded: Obs, masks: Tensor, state: Tensor) -> Tensor:
        """Run the memory over padded episodes, and return its outputs [T * n, width], time first."""
        assert self.memory is not None
        return self.memory.replay(self.prior.inputs(padded), self.embed(padded[TAKEN_ACTIONS]), masks, state)

    def advance(self, obs: Obs, noise: Tensor | None, state: Tensor | None) -> tuple[Latents, Tensor | None]:
        """Choose one step's tokens, and return them with the memory's next state."""
        context = self.prior.context(obs)
        if self.memory is None:
            return self._choose(obs, context, noise), None
        if state is None:
            state = context.new_zeros(1, len(context), self.memory.state_size)
        recalled, hidden = self.memory.step(self.prior.inputs(obs), state)
        latents = self._choose(obs, context + recalled, noise)
        return latents, torch.cat([hidden, self.embed(latents[LATENT_KEY])[None]], -1).detach()

    def get_hidden_state(self) -> Tensor | None:
        return self._state

    def reset(self, dones: Tensor | None = None, hidden_state: Any = None) -> None:
        if dones is None:
            self._state = hidden_state
        elif self._state is not None:
            self._state = self._state.masked_fill(dones.reshape(1, -1, 1).bool(), 0.0)

    def _latents(self, obs: Obs, noise: Tensor | None) -> Latents:
        latents, self._state = self.advance(obs, noise, self._state)
        return latents

    def _choose(self, obs: Obs, context: Tensor, noise: Tensor | None) -> Latents:
        noise = noise if self.temperature > 0 else None
        temperature = 1.0 if noise is None else self.temperature
        anchor = self.anchor if self.nucleus == "prior" and self.top_p < 1 else None
        anchor_context = anchor.context(obs) if anchor else context
        caches: tuple[Cache, Cache] = {}, {}
        codes: list[Tensor] = []
        steps = []
        for index in range(self.quantizer.num_tokens):
            logits, support = self.prior.step(context, codes, caches[0]), None
            if anchor:
                support = nucleus(anchor.step(anchor_context, codes, caches[1]), self.top_p, _MIN_KEEP)
            elif noise is not None:  # The likeliest token is always in the policy's own nucleus.
                support = nucleus(logits / temperature, self.top_p, _MIN_KEEP)
            log_probs = restricted_log_probs(logits, support, temperature)
            token = (log_probs.argmax(-1) if noise is None else draw(log_probs, noise[:, index]))[:, None]
            codes.append(self.embed(token))
            step = {
                LATENT_KEY: token,
                LATENT_LOGPROB_KEY: log_probs.gather(1, token),
                LATENT_LOGITS_KEY: logits[:, None],
            }
            steps.append(step if support is None else {**step, SUPPORT: support[:, None]})
        return {name: torch.cat([step[name] for step in steps], 1) for name in steps[0]}
