"""What each kind of student learns from its teacher: the labels, how it drives, and its loss."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext import keys
from rl_ext.algorithms.buffer import Tensors
from rl_ext.errors import require
from rl_ext.functional.gaussians import gaussian_kl
from rl_ext.functional.tokens import token_kl, vocabulary_use
from rl_ext.models.guide import Guide
from rl_ext.models.token_actor import TokenActor
from rl_ext.models.token_tracker import TokenTracker
from rl_ext.models.vae_actor import VAEActor

TARGET_ACTIONS = "target_actions"
_GUESS_WEIGHT = 0.3


class Lesson:
    """One pairing of a student and a teacher. Metrics with a slash are statistics; the others are losses."""

    shares_decoder = False
    """Whether the student takes the teacher's decoder, and learns only which latent to give it."""

    action_units: Tensor | float = 1.0
    """What each action's error is multiplied by."""

    def __init__(self, student: Any, teacher: Any) -> None:
        self.student, self.teacher = student, teacher
        self.guide = next((part for part in student.modules() if isinstance(part, Guide)), None)

    def action_error(self, actions: Tensor, batch: TensorDict) -> Tensor:
        return (self.action_units * (actions - batch[TARGET_ACTIONS])).square().mean()

    def guess_errors(self, batch: TensorDict) -> Tensors:
        """A guided decoder also learns to guess the action with no latent, which leaves less to encode."""
        return {"guess": self.action_error(self.student.decoder.unprompted(batch), batch)} if self.guide else {}

    def label(self, obs: TensorDict) -> tuple[Tensor, Tensors]:
        """Return the teacher's actions, and its labels beyond those."""
        return self.teacher(obs), {}

    def drive(self, obs: TensorDict) -> Tensor:
        """Return the student's actions."""
        return self.student(obs, stochastic_output=True)

    def loss(self, batch: TensorDict, kl_coef: float) -> tuple[Tensor, Tensors]:
        raise NotImplementedError

    def report(self, rollout: TensorDict) -> Tensors:
        """Return statistics that need more steps than a minibatch has."""
        return {}


class TrackerLesson(Lesson):
    """Regress the teacher's actions through the quantiser."""

    def drive(self, obs: TensorDict) -> Tensor:
        return self.student(obs)

    def loss(self, batch: TensorDict, kl_coef: float) -> tuple[Tensor, Tensors]:
        errors = {"action": self.action_error(self.student(batch), batch), **self.guess_errors(batch)}
        return _total(errors), errors

    def report(self, rollout: TensorDict) -> Tensors:
        tokens = self.student.sample(rollout)[keys.LATENT_KEY]
        share, perplexity = vocabulary_use(tokens, self.student.quantizer.vocabulary_size)
        return {"Tokens/vocabulary_use": share, "Tokens/perplexity": perplexity}


class TokenPriorLesson(Lesson):
    """Predict a tracker's tokens, or match the logits of another prior."""

    shares_decoder = True

    def label(self, obs: TensorDict) -> tuple[Tensor, Tensors]:
        latents = self.teacher.sample(obs)
        labels = {keys.TARGET_LATENT_KEY: latents[keys.LATENT_KEY]}
        if keys.LATENT_LOGITS_KEY in latents:
            labels[keys.TARGET_LATENT_LOGITS_KEY] = latents[keys.LATENT_LOGITS_KEY]
        return self.teacher.decode(obs, latents[keys.LATENT_KEY]), labels

    def loss(self, batch: TensorDict, kl_coef: float) -> tuple[Tensor, Tensors]:
        tokens = batch[keys.TARGET_LATENT_KEY]
        log_probs = self.student.logits(batch, tokens).log_softmax(-1)
        if keys.TARGET_LATENT_LOGITS_KEY in batch:
            loss = token_kl(batch[keys.TARGET_LATENT_LOGITS_KEY].log_softmax(-1), log_probs).mean()
        else:
            loss = nn.functional.nll_loss(log_probs.flatten(0, 1), tokens.flatten())
        return loss, {"token": loss}

    def report(self, rollout: TensorDict) -> Tensors:
        tokens = rollout[keys.TARGET_LATENT_KEY]
        share, perplexity = vocabulary_use(tokens, self.student.quantizer.vocabulary_size)
        accuracy = (self.student.logits(rollout, tokens).argmax(-1) == tokens).float().mean()
        return {"Tokens/vocabulary_use": share, "Tokens/perplexity": perplexity, "Tokens/accuracy": accuracy}


class VAELesson(Lesson):
    """Regress the teacher's actions through the posterior, and pull it and the prior together."""

    def drive(self, obs: TensorDict) -> Tensor:
        return self.student.decode(obs, self._infer(obs)[keys.PRIVILEGED_LATENT_KEY])

    def loss(self, batch: TensorDict, kl_coef: float) -> tuple[Tensor, Tensors]:
        latents = self._infer(batch)
        actions = self.student.decode(batch, latents[keys.PRIVILEGED_LATENT_KEY])
        errors = {"action": self.action_error(actions, batch), **self.guess_errors(batch)}
        posterior = latents[keys.PRIVILEGED_LATENT_MU_KEY], latents[keys.PRIVILEGED_LATENT_LOGVAR_KEY]
        kl = gaussian_kl(*posterior, latents[keys.LATENT_MU_KEY], latents[keys.LATENT_LOGVAR_KEY]).mean()
        return _total(errors) + kl_coef * kl, {**errors, "kl": kl}

    def report(self, rollout: TensorDict) -> Tensors:
        actions = self.student.decode(rollout, self.student.prior.moments(rollout)[0])
        return {"Distillation/prior_action_error": self.action_error(actions, rollout)}

    def _infer(self, obs: TensorDict) -> Tensors:
        normal = torch.randn(len(obs), self.student.latent_dim, device=self.student.decoder.scale.device)
        return self.student.infer(obs, normal, posterior=True)


class VAEPriorLesson(Lesson):
    """Match the latent distribution of another VAE: its posterior's if it has one."""

    shares_decoder = True

    def label(self, obs: TensorDict) -> tuple[Tensor, Tensors]:
        latents = self.teacher.infer(obs, None, posterior=self.teacher.posterior is not None)
        mu = latents[keys.VAE_LATENT_KEY]
        logvar = latents.get(keys.PRIVILEGED_LATENT_LOGVAR_KEY, latents[keys.LATENT_LOGVAR_KEY])
        return self.teacher.decode(obs, mu), {keys.TARGET_LATENT_MU_KEY: mu, keys.TARGET_LATENT_LOGVAR_KEY: logvar}

    def loss(self, batch: TensorDict, kl_coef: float) -> tuple[Tensor, Tensors]:
        target = batch[keys.TARGET_LATENT_MU_KEY], batch[keys.TARGET_LATENT_LOGVAR_KEY]
        kl = gaussian_kl(*target, *self.student.prior.moments(batch)).mean()
        return kl, {"kl": kl}


def _total(errors: Tensors) -> Tensor:
    return errors["action"] + _GUESS_WEIGHT * errors.get("guess", 0.0)


def lesson_for(student: nn.Module, teacher: nn.Module) -> Lesson:
    """Return the lesson of this pair, or raise `UsageError`."""
    require(
        isinstance(student, TokenTracker | TokenActor | VAEActor),
        "LatentDistillation needs the actor 'rl_ext:TokenTracker', 'rl_ext:TokenActor' or 'rl_ext:VAEActor'.",
    )
    require(not student.is_recurrent, "Distil a feed-forward prior, and set rnn_hidden_dim in the PPO stage.")
    if isinstance(student, TokenTracker):
        return TrackerLesson(student, teacher)
    if isinstance(student, TokenActor):
        require(isinstance(teacher, TokenTracker | TokenActor), "A token prior needs a TokenTracker as its teacher.")
        return TokenPriorLesson(student, teacher)
    if student.posterior is not None:
        return VAELesson(student, teacher)
    require(isinstance(teacher, VAEActor), "A VAEActor needs posterior_groups, unless its teacher is a VAEActor.")
    return VAEPriorLesson(student, teacher)
