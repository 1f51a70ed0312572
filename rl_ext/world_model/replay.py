"""A perceptron's pass over a whole rollout, made once, through which gradients go back a step at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def traced(mlp: nn.Sequential, inputs: Tensor) -> list[Tensor]:
    """Return `inputs`, and then what each linear layer gives."""
    trace = [inputs]
    for layer in mlp:
        inputs = layer(inputs)
        if isinstance(layer, nn.Linear):
            trace.append(inputs)
    return trace


class Replay:
    """`trace` is what `traced` gave, each [T, N, K]. One product over all the steps gives each weight's gradient."""

    def __init__(self, mlp: nn.Sequential, trace: Sequence[Tensor]) -> None:
        layers = [layer for layer in mlp if isinstance(layer, nn.Linear)]
        inputs, *hidden, self.outputs = trace
        dtype = self.outputs.dtype
        self._weights = [layer.weight.detach().to(dtype) for layer in layers]
        with torch.enable_grad():
            hidden = [value.detach().requires_grad_() for value in hidden]
            active = [mlp[1](value) for value in hidden]
        self._slopes = torch.autograd.grad(active, hidden, [value.new_ones(()).expand_as(value) for value in active])
        self._learns = layers[0].weight.requires_grad
        self._inputs = [value.detach().to(dtype) for value in (inputs, *active)]
        self._gradients = [torch.zeros_like(value) for value in trace[1:]] if self._learns else []
        self._token = _ToWeights.apply(self._inputs, self._gradients, *mlp.parameters())

    def at(self, t: int, inputs: Tensor) -> Tensor:
        """Return the outputs of step `t`, whose gradient goes to `inputs` and to the weights."""
        return _Step.apply(inputs, self._token, self, t)

    def back(self, t: int, gradient: Tensor) -> Tensor:
        """Return the gradient of step `t`'s inputs, from that of its outputs."""
        gradient = gradient.to(self.outputs.dtype)
        for layer in reversed(range(len(self._weights))):
            if self._learns:
                self._gradients[layer][t] = gradient
            gradient = gradient @ self._weights[layer]
            if layer:
                gradient *= self._slopes[layer - 1][t]
        return gradient.float()


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, token: Tensor, replay: Replay, t: int) -> Tensor:
        context.replay = replay
        context.t = t
        return replay.outputs[t].to(torch.float32, copy=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        return context.replay.back(context.t, gradient), gradient.new_zeros(()), None, None


class _ToWeights(torch.autograd.Function):
    """Every step depends on its result, so its turn to go back comes once they have all left their gradients."""

    @staticmethod
    def forward(context: Any, inputs: list[Tensor], gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        context.layers = list(zip(inputs, gradients, strict=False))
        return parameters[0].new_zeros(())

    @staticmethod
    def backward(context: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        of_parameters = []
        for inputs, gradient in context.layers:
            rows = gradient.flatten(0, 1)
            of_parameters += [(rows.T @ inputs.flatten(0, 1)).float(), rows.sum(0).float()]
        return None, None, *of_parameters
