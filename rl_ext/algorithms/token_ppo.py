"""PPO with tokens as the action."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext.algorithms.buffer import Batch, Tensors
from rl_ext.algorithms.latent_ppo import LatentPPO
from rl_ext.functional.token_loss import compute_discrete_latent_ppo_loss
from rl_ext.functional.tokens import restricted_log_probs, token_kl
from rl_ext.keys import LATENT_KEY, LATENT_LOGPROB_KEY
from rl_ext.models.token_actor import SUPPORT, TokenActor


class LatentTokenPPO(LatentPPO):
    """Trains a `TokenActor`. A token is always scored on the support that it was drawn from, stored as bits."""

    _actor_class = TokenActor
    _statistics = ("Tokens/support_size",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._action_fields = ("actions", SUPPORT) if self.actor.top_p < 1 else ("actions",)
        self._bits = (2 ** torch.arange(8, device=self.device)).to(torch.uint8)

    def _sample(self, obs: TensorDict) -> tuple[Tensor, Tensors]:
        latents = self.actor.sample(obs)
        record = {"actions": latents[LATENT_KEY], "log_probs": latents[LATENT_LOGPROB_KEY].sum(-1)}
        if SUPPORT in self._action_fields:
            support = latents[SUPPORT].view(torch.uint8)
            octets = nn.functional.pad(support, (0, -support.shape[-1] % 8)).unflatten(-1, (-1, 8))
            record[SUPPORT] = (octets * self._bits).sum(-1, dtype=torch.uint8)
        if self.settings.diversity_power > 0:  # Token indices have no order, but their codes do.
            record["embeddings"] = self.actor.embed(latents[LATENT_KEY])
        return self.actor.decode(obs, latents[LATENT_KEY]), record

    def _support(self, batch: Batch) -> Tensor | None:
        if SUPPORT not in batch.fields:
            return None
        octets = batch.fields[SUPPORT][..., None] & self._bits
        return octets.flatten(-2)[..., : self.actor.quantizer.vocabulary_size].bool()

    def _logits(self, batch: Batch) -> Tensor:
        recalled = None
        if batch.sequences and self.actor.is_recurrent:
            recalled = self.actor.recall(*batch.sequences.padded(), batch.sequences.first_state("actor"))
        return self.actor.logits(batch.observations, batch.fields["actions"], recalled)

    def _log_probs(self, batch: Batch) -> Tensor:
        log_probs = restricted_log_probs(self._logits(batch), self._support(batch), self.actor.temperature)
        return log_probs.gather(-1, batch.fields["actions"][..., None]).sum((1, 2))

    def _latent_loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        actor, tokens = self.actor, batch.fields["actions"]
        logits, support = self._logits(batch), self._support(batch)
        loss, parts = compute_discrete_latent_ppo_loss(
            logits=logits,
            selected=tokens,
            # Only their sum matters, and replay has moved that to the policy that this update began with.
            old_neglogp=(-batch.fields["old_log_probs"] / tokens.shape[1])[:, None].expand_as(tokens),
            advantages=batch.fields["advantages"],
            e_clip=self._clip,
            entropy_coef=self.learner.entropy_coef,
            temperature=actor.temperature,
            top_p=actor.top_p,
            support=support,
        )
        size = loss.new_full((), logits.shape[-1]) if support is None else support.count_nonzero() / tokens.numel()
        metrics = {
            "surrogate": parts["actor/ppo_loss"],
            "entropy": -parts["actor/entropy"],
            # The mean of r - 1 - log r. The exact KL would need every old probability to be stored.
            "Policy/kl": (parts["actor/ratio"] - 1 + parts["actor/kl"]).clamp(min=0),
            "Policy/clip_fraction": parts["actor/clip_frac"],
            "Tokens/support_size": size,
        }
        if self.prior_kl_coef:
            anchored = actor.anchor(actor.anchor.context(batch.observations), actor.embed(tokens))
            both = (restricted_log_probs(each, support, actor.temperature) for each in (logits, anchored))
            metrics["prior_kl"] = token_kl(*both).sum(-1).mean()
            loss = loss + self.prior_kl_coef * metrics["prior_kl"]
        return loss, metrics
