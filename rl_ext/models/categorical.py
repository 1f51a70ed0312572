"""A distribution over discrete actions, for any of rsl_rl's models."""

import torch
from rsl_rl.modules.distribution import Distribution
from torch import Tensor, nn


class CategoricalDistribution(Distribution):
    """One choice among `output_dim`. An action is its int64 index, [..., 1]."""

    _log_probs: Tensor

    def update(self, mlp_output: Tensor) -> None:
        self._log_probs = mlp_output.float().log_softmax(-1)

    def sample(self) -> Tensor:
        # A race of exponential clocks: unlike torch.multinomial, it takes any shape and checks nothing on the host.
        probs = self.mean.detach()
        return (probs / torch.empty_like(probs).exponential_().clamp_(min=1e-20)).argmax(-1, keepdim=True)

    def deterministic_output(self, mlp_output: Tensor) -> Tensor:
        return mlp_output.argmax(-1, keepdim=True)

    def as_deterministic_output_module(self) -> nn.Module:
        return _Greedy()

    @property
    def input_dim(self) -> int:
        return self.output_dim

    @property
    def mean(self) -> Tensor:
        """The probabilities, which are the mean of the one-hot action."""
        return self._log_probs.exp()

    @property
    def std(self) -> Tensor:
        """The deviation of the one-hot action, which rsl_rl logs."""
        return (self.mean * (1 - self.mean)).sqrt()

    @property
    def entropy(self) -> Tensor:
        return -(self.mean * self._log_probs).sum(-1)

    @property
    def params(self) -> tuple[Tensor, ...]:
        return (self._log_probs,)

    def log_prob(self, outputs: Tensor) -> Tensor:
        # Stock PPO stores the index as a float, repeated once per choice.
        return self._log_probs.gather(-1, outputs[..., :1].long()).squeeze(-1)

    def kl_divergence(self, old_params: tuple[Tensor, ...], new_params: tuple[Tensor, ...]) -> Tensor:
        (old,), (new,) = old_params, new_params
        return (old.exp() * (old - new)).sum(-1)

    @torch.no_grad()
    def init_mlp_weights(self, mlp: nn.Module) -> None:
        """Start close to uniform, so that every choice is tried."""
        for layer in [module for module in mlp.modules() if isinstance(module, nn.Linear)][-1:]:
            for parameter in layer.parameters():
                parameter.mul_(0.01)


class _Greedy(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits.argmax(-1, keepdim=True)


def mask_logits(logits: Tensor, allowed: Tensor) -> Tensor:
    """Give probability 0 to the choices where `allowed` is zero. With none allowed, all are equally likely."""
    # Finite, so that entropy and KL get 0 * log(0) = 0 and not NaN.
    return logits.float().masked_fill(allowed == 0, -1e9)
