import copy
from functools import partial

import pytest
import torch
from torch import nn

from rl_ext.algorithms.optimizers import Soap


def problem():
    """Return a linear model, and a regression whose inputs are strongly correlated."""
    torch.manual_seed(0)
    mixing = torch.logspace(0, -2, 12)[:, None] * torch.linalg.qr(torch.randn(12, 12)).Q
    inputs = torch.randn(256, 12) @ mixing
    return nn.Linear(12, 3), inputs, inputs @ torch.randn(12, 3)


def descend(model, optimizer, inputs, targets, steps):
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.05 * min(1, 2 * (1 - step / steps))
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_it_fits_correlated_inputs_far_better_than_adam(mixed_precision):
    losses = []
    for kind in (partial(Soap, mixed_precision=mixed_precision), torch.optim.Adam):
        model, inputs, targets = problem()
        descend(model, kind(model.parameters(), lr=0.05), inputs, targets, 800)
        losses.append(nn.functional.mse_loss(model(inputs), targets))
    assert losses[0] < 0.25 * losses[1]


def test_its_basis_becomes_the_eigenvectors_of_the_gradients_covariance():
    torch.manual_seed(0)
    eigenvectors, weight = torch.linalg.qr(torch.randn(4, 4)).Q, nn.Parameter(torch.zeros(20, 4))
    optimizer = Soap([weight], 0.0)
    for _ in range(200):
        weight.grad = torch.randn(20, 4) * torch.tensor([8.0, 4, 2, 1]) @ eigenvectors.T
        optimizer.step()
    overlap = eigenvectors.T @ optimizer.state[weight]["right_basis"]
    torch.testing.assert_close(overlap.abs(), torch.eye(4), atol=0.06, rtol=0)


def test_on_a_vector_it_is_adam_with_a_warm_up():
    ours, theirs = (nn.Parameter(torch.arange(1.0, 4.0)) for _ in range(2))
    for vector, optimizer in ((ours, Soap([ours], 0.01)), (theirs, torch.optim.Adam([theirs], 0.01, (0.9, 0.99)))):
        for step in range(1, 121):
            if vector is theirs:
                optimizer.param_groups[0]["lr"] = 0.01 * min(1, step / 100)
            optimizer.zero_grad()
            vector.pow(4).sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_a_parameter_that_joins_late_starts_as_gently_as_any():
    model, inputs, targets = problem()
    twin = copy.deepcopy(model)
    other = nn.Parameter(torch.zeros(3))
    optimizer = Soap([other, *model.parameters()], 0.05)
    for _ in range(150):
        other.grad = torch.ones(3)
        optimizer.step()
    descend(model, optimizer, inputs, targets, 10)
    descend(twin, Soap(twin.parameters(), 0.05), inputs, targets, 10)
    assert torch.equal(model.weight, twin.weight)


def test_a_loaded_state_goes_on_exactly_and_frozen_parameters_stay():
    model, inputs, targets = problem()
    bias = model.bias.requires_grad_(False).clone()
    optimizer = Soap(model.parameters(), 0.05)
    descend(model, optimizer, inputs, targets, 20)
    twin = copy.deepcopy(model)
    loaded = Soap(twin.parameters(), 1.0)
    loaded.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    descend(model, optimizer, inputs, targets, 20)
    descend(twin, loaded, inputs, targets, 20)
    assert torch.equal(model.weight, twin.weight) and torch.equal(model.bias, bias)
