import itertools

import pytest
import torch

from rl_ext.functional import diversity_baseline, diversity_loss, effective_count, uniform_loo


def group(size=5, dims=3):
    rng = torch.Generator().manual_seed(0)
    return torch.randn(size, generator=rng), torch.randn(size, dims, generator=rng)


def test_weights_follow_the_definition():
    costs, z = group()
    baseline, advantage, weights, distances = diversity_baseline(costs, z, p=1.5, eps=0.1)
    for i in range(5):
        raw = torch.tensor([0.0 if j == i else (torch.dist(z[i], z[j]) ** 2 + 0.1) ** 1.5 for j in range(5)])
        torch.testing.assert_close(weights[i], raw / raw.sum())
        torch.testing.assert_close(baseline[i], raw @ costs / raw.sum())
    torch.testing.assert_close(advantage, baseline - costs)
    torch.testing.assert_close(distances, torch.cdist(z, z) ** 2)


def test_power_zero_is_uniform_leave_one_out():
    costs, z = group()
    others = torch.stack([torch.cat([costs[:i], costs[i + 1 :]]).mean() for i in range(5)])
    baseline, _, weights, _ = diversity_baseline(costs, z, p=0)
    torch.testing.assert_close(uniform_loo(costs), others)
    torch.testing.assert_close(baseline, others)
    torch.testing.assert_close(effective_count(weights), torch.full((5,), 4.0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_large_power_picks_the_farthest_peer(dtype):
    costs, z = group(dims=512)
    z = (20 * z).to(dtype)
    baseline, _, weights, _ = diversity_baseline(costs, z, p=1e5)
    torch.testing.assert_close(baseline, costs[torch.cdist(z.float(), z.float()).argmax(1)])
    torch.testing.assert_close(effective_count(weights), torch.ones(5))
    torch.testing.assert_close(diversity_baseline(costs, 0 * z, p=1000)[0], uniform_loo(costs))


@pytest.mark.parametrize(("size", "p", "biased"), [(3, 0.0, False), (2, 1.0, False), (3, 1.0, True)])
def test_bias_by_exact_enumeration(size, p, biased):
    costs, z = (x.double() for x in group(size=4))
    logits = torch.tensor([0.3, -0.2, 0.5, 0.0], dtype=torch.float64, requires_grad=True)
    (true,) = torch.autograd.grad(logits.softmax(0) @ costs, logits)
    mean = torch.zeros_like(true)
    for drawn in map(list, itertools.product(range(4), repeat=size)):
        log_probs = logits.log_softmax(0)[drawn]
        loss = diversity_loss(log_probs, costs[drawn], z[drawn], p=p)
        mean += log_probs.sum().exp().item() * torch.autograd.grad(loss, logits)[0]
    error = (mean - true).norm() / true.norm()
    assert error > 0.1 if biased else error < 1e-12


def test_only_log_probs_get_a_gradient():
    costs, z = (x.requires_grad_() for x in group())
    log_probs = torch.zeros(5, requires_grad=True)
    diversity_loss(log_probs, costs, z, p=0, normalize_advantage=True).backward()
    assert costs.grad is None and z.grad is None
    torch.testing.assert_close(log_probs.grad, (costs - uniform_loo(costs)) / costs.std() / 5)
    assert diversity_loss(-torch.arange(5.0), torch.full((5,), 0.3), z, normalize_advantage=True) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_probs": torch.zeros(1), "costs": torch.zeros(1)}, "B >= 2"),
        ({"log_probs": torch.zeros(5, 1)}, "log_probs must"),
        ({"embeddings": torch.zeros(4, 3)}, "embeddings must"),
        ({"embeddings": torch.zeros(5)}, "embeddings must"),
        ({"p": -1}, "p must"),
        ({"eps": 0}, "eps must"),
    ],
)
def test_bad_arguments_are_named(change, message):
    costs, z = group()
    with pytest.raises(ValueError, match=message):
        diversity_loss(**{"log_probs": torch.zeros(5), "costs": costs, "embeddings": z, **change})
