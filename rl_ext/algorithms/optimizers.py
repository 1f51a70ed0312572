"""Optimisers that rsl_rl lacks, by the name that `optimizer` takes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rl_ext.cuda_graph import Graphed

_MOMENTUM, _VARIANCE, _COVARIANCE = 0.9, 0.99, 0.99  # Decay per step of each running mean.
# Steps between two turns of the bases. A turn costs a few steps on a CPU, and far more on a GPU.
_TURN_EVERY, _TURN_EVERY_ON_GPU = 32, 128
# Steps between two gradients that the covariances see. They change slowly, and cost a third of a step.
_SAMPLE_EVERY = 4
# Until the bases and variances settle, full steps would ruin a trained policy.
_WARM_UP_STEPS = 100
_MAX_SIDE = 2048  # A wider matrix is left to plain Adam.


class Soap(torch.optim.Optimizer):
    """Adam in the eigenbasis of each weight matrix's gradient covariances (Vyas et al. 2024, arXiv 2409.11321).

    A robot's observations are strongly correlated, which slows Adam; in this basis they are not. Parameters that
    are not matrices get plain Adam. With `mixed_precision`, the changes of basis are bfloat16 products.
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float, mixed_precision: bool = False, warm_up: int = _WARM_UP_STEPS
    ) -> None:
        super().__init__(params, {"lr": lr, "steps": 0})
        self._dtype = torch.bfloat16 if mixed_precision else torch.float32
        self._warm_up = warm_up
        self._forget_graph()

    @property
    def is_warming_up(self) -> bool:
        """Whether steps are still shorter than the rate asks for."""
        return self.param_groups[0]["steps"] < self._warm_up

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._forget_graph()

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        active = [p for p in group["params"] if p.grad is not None]
        if list(map(id, active)) != list(map(id, self._active)):
            self._activate(active)
        if not active:
            return
        torch._foreach_copy_(self._grads, [p.grad for p in active])
        group["steps"] = steps = group["steps"] + 1
        rate = group["lr"] * min(1, steps / self._warm_up)
        self._step_size.fill_(-rate * (1 - _VARIANCE**steps) ** 0.5 / (1 - _MOMENTUM**steps))
        self._descend()
        if steps <= 16:
            self._update_covariances(1)
        elif steps % _SAMPLE_EVERY == 0:
            self._sample_covariances()
        if steps % (_TURN_EVERY_ON_GPU if active[0].is_cuda else _TURN_EVERY) == 0 or steps in (1, 4, 16, 64):
            for parameter in active:
                _turn_bases(self.state[parameter])

    def _forget_graph(self) -> None:
        self._active: list[Tensor] = []

    def _activate(self, active: list[Tensor]) -> None:
        self._active, self._grads = active, [torch.zeros_like(p) for p in active]
        if not all(self.state[p] for p in active):  # All share one step count, so all start over when one joins.
            self.state.clear()
            self.param_groups[0]["steps"] = 0
        for parameter in (p for p in active if not self.state[p]):
            state = self.state[parameter]
            state.update(momentum=torch.zeros_like(parameter), variance=torch.zeros_like(parameter))
            if parameter.ndim == 2 and max(parameter.shape) <= _MAX_SIDE:
                for side, size in zip(("left", "right"), parameter.shape, strict=True):
                    state[f"{side}_basis"] = torch.eye(size, device=parameter.device)
                    state[f"{side}_covariance"] = parameter.new_zeros(size, size)
        if active:
            self._step_size = active[0].new_zeros(())
            self._descend = Graphed(self._update_parameters, active[0].device)
            self._sample_covariances = Graphed(lambda: self._update_covariances(_SAMPLE_EVERY), active[0].device)

    def _update_covariances(self, steps: int) -> None:
        """Let the present gradients stand for those of this many steps."""
        for parameter, grad in zip(self._active, self._grads, strict=True):
            state = self.state[parameter]
            if "left_basis" in state:
                rows = grad.to(self._dtype)
                state["left_covariance"].mul_(_COVARIANCE**steps).add_(rows @ rows.T, alpha=steps)
                state["right_covariance"].mul_(_COVARIANCE**steps).add_(rows.T @ rows, alpha=steps)

    def _update_parameters(self) -> None:
        states = [self.state[p] for p in self._active]
        grads, bases = list(self._grads), {}
        for i, state in enumerate(states):
            if "left_basis" in state:
                grad, left, right = (x.to(self._dtype) for x in (grads[i], state["left_basis"], state["right_basis"]))
                grads[i], bases[i] = (left.T @ grad @ right).float(), (left, right)
        momenta, variances = [s["momentum"] for s in states], [s["variance"] for s in states]
        torch._foreach_lerp_(momenta, grads, 1 - _MOMENTUM)
        torch._foreach_mul_(variances, _VARIANCE)
        torch._foreach_addcmul_(variances, grads, grads, 1 - _VARIANCE)
        scales = torch._foreach_sqrt(variances)
        torch._foreach_add_(scales, 1e-10)
        for i, move in enumerate(torch._foreach_div(momenta, scales)):
            if i in bases:
                left, right = bases[i]
                move = (left @ move.to(self._dtype) @ right.T).float()
            self._active[i].addcmul_(move, self._step_size)


def _turn_bases(state: dict[str, Tensor]) -> None:
    """Bring both bases one power iteration nearer to the eigenvectors, and carry Adam's means along."""
    if "left_basis" not in state:
        return
    for side, view in (("left", lambda x: x), ("right", torch.t)):
        basis, covariance = state[f"{side}_basis"], state[f"{side}_covariance"]
        image = covariance @ basis
        strengths = (image * basis).sum(0)
        # The small multiple of the old basis keeps the directions that no gradient has touched.
        image = (image / (strengths.max() + 1e-30) + 1e-7 * basis)[:, strengths.argsort(descending=True)]
        turned = torch.linalg.qr(image).Q
        change = turned.T @ basis
        momentum, variance = view(state["momentum"]), view(state["variance"])
        momentum.copy_(change @ momentum)
        variance.copy_(change.square() @ variance)
        basis.copy_(turned)


def _soap(models: Sequence[nn.Module], learning_rate: float, mixed_precision: bool) -> Soap:
    return Soap(nn.ModuleList(models).parameters(), learning_rate, mixed_precision)  # The list drops duplicates.


OPTIMIZERS: dict[str, Callable[[Sequence[nn.Module], float, bool], torch.optim.Optimizer]] = {"soap": _soap}
