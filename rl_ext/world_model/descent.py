"""One network's first weights, and its optimiser."""

from typing import Any

import torch
from torch import distributed, nn

from rl_ext.algorithms.optimizers import Soap
from rl_ext.algorithms.ranks import average_gradients

_WARM_UP_STEPS = 30
_USUAL_DECAY = 0.95
_MOST_NORM = 2.0  # Times the usual one.


class Descent:
    """SOAP, on gradients that are averaged over the ranks and cut to twice their usual norm."""

    def __init__(self, network: nn.Module, learning_rate: float, mixed_precision: bool) -> None:
        self._parameters = list(network.parameters())
        self.optimizer = Soap(self._parameters, learning_rate, mixed_precision, _WARM_UP_STEPS)
        self._usual_norm = self._parameters[0].new_tensor(torch.inf)

    def step(self, learning_rate: float) -> torch.Tensor:
        """Use up the gradients. Return whether they were not finite, and so counted as zero."""
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        if distributed.is_initialized():
            average_gradients(gradients)
        norm = nn.utils.get_total_norm(gradients)
        is_usable = norm.isfinite() & (norm > 0)
        kept = norm.minimum(_MOST_NORM * self._usual_norm)
        for gradient in gradients:
            gradient.mul_(kept / norm).masked_fill_(~is_usable, 0.0)
        usual = torch.where(self._usual_norm.isfinite(), kept.lerp(self._usual_norm, _USUAL_DECAY), kept)
        self._usual_norm = usual.where(is_usable, self._usual_norm)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return ~norm.isfinite()

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict() | {"usual_norm": self._usual_norm}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict({name: state[name] for name in ("state", "param_groups")})
        self._usual_norm = state["usual_norm"].to(self._usual_norm)


def initialize(mlp: nn.Sequential, strong: bool) -> None:
    """Silence the last layer. `strong` gives the others He's scale, in place of torch's smaller one."""
    *hidden, last = (layer for layer in mlp if isinstance(layer, nn.Linear))
    for layer in hidden if strong else ():
        nn.init.kaiming_normal_(layer.weight, nonlinearity="linear" if layer is hidden[0] else "relu")
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
