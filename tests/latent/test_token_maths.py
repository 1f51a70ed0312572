"""Sampling and the token loss, against plain Python and torch.distributions."""

import math

import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence

from rl_ext.functional import (
    compute_discrete_latent_ppo_loss,
    gaussians,
    prior_constrained_sampling_log_probs,
    sampling_log_probs,
    tokens,
    vocabulary_use,
)


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def nucleus_by_loop(probs, p):
    kept, mass = [False] * len(probs), 0.0
    for index in sorted(range(len(probs)), key=lambda i: -probs[i]):
        kept[index] = mass <= p
        mass += probs[index]
    return kept


def renormalised(probs, rank_by, p):
    kept = probs * torch.tensor([nucleus_by_loop(row, p) for row in rank_by.tolist()])
    return kept / kept.sum(-1, keepdim=True)


@pytest.mark.parametrize("p", [0.0, 0.37, 0.9])
@pytest.mark.parametrize("ties", [False, True])
def test_both_samplers_match_a_loop(p, ties):
    logits, prior = (2 * normal(2, 40, 11)).round(decimals=0 if ties else 9)
    probs = (logits / 0.7).softmax(-1)
    torch.testing.assert_close(sampling_log_probs(logits, p, 0.7).exp(), renormalised(probs, probs, p))
    constrained = prior_constrained_sampling_log_probs(logits, prior, p, 0.7)
    torch.testing.assert_close(constrained.exp(), renormalised(probs, prior.softmax(-1), p))


@pytest.mark.parametrize(("p", "kept"), [(0.5, [0, 1, 0, 1]), (0.75, [1, 1, 0, 1])])
def test_a_token_stays_at_exact_equality(p, kept):
    assert sampling_log_probs(torch.tensor([0.125, 0.5, 0.125, 0.25]).log(), p).isfinite().tolist() == kept


def test_top_p_of_one_loses_nothing_to_rounding():
    assert sampling_log_probs(4 * normal(200, 729).float(), 1.0).isfinite().all()


def test_a_policy_far_from_the_prior_keeps_its_own_odds():
    log_probs = prior_constrained_sampling_log_probs(torch.tensor([1.0, 0, 200]), torch.tensor([0.0, 1, -50]), 0.9)
    torch.testing.assert_close(log_probs[:2], torch.tensor([1.0, 0]).log_softmax(0))


@pytest.mark.parametrize("traced", [False, True])
def test_draws_follow_the_distribution_and_avoid_excluded_tokens(traced):
    probs = torch.tensor([0, 0.2, 0, 0.5, 0.3, 0])
    draw = torch.jit.trace(tokens.draw, (torch.zeros(2, 6), torch.zeros(2))) if traced else tokens.draw
    drawn = draw(probs.log().expand(1000, -1), (torch.arange(1000) + 0.5) / 1000)
    assert drawn.bincount(minlength=6).tolist() == [0, 200, 0, 500, 300, 0]
    short = (0.9999 * probs).log().expand(2, -1)
    assert (probs[draw(short, torch.tensor([0.0, 1 - 2**-24]))] > 0).all()
    assert 0 <= draw(torch.full((1, 6), math.nan), torch.tensor([0.5])) < 6


def test_vocabulary_use_by_hand():
    share, perplexity = vocabulary_use(torch.tensor([[0, 3], [1, 3], [2, 3], [4, 3]]), 5)
    assert (share.item(), perplexity.item()) == pytest.approx(((4 + 1) / 10, (4 + 1) / 2))


def test_the_loss_matches_a_loop_over_categoricals():
    logits, advantages, old = normal(9, 2, 5), normal(9, seed=1), 1.2 + 0.2 * normal(9, 2, seed=2)
    support = normal(9, 2, 5, seed=3) > 0
    support[..., 1] = True
    ratios, entropies = [], []
    for n in range(9):
        parts = [Categorical(probs=(logits[n, k] / 0.8).exp() * support[n, k]) for k in range(2)]
        ratios.append(math.prod(part.probs[1].item() * math.exp(old[n, k]) for k, part in enumerate(parts)))
        entropies += [part.entropy().item() for part in parts]
    surrogate = (
        -sum(min(r * a, min(max(r, 0.8), 1.2) * a) for r, a in zip(ratios, advantages.tolist(), strict=True)) / 9
    )
    loss, metrics = compute_discrete_latent_ppo_loss(
        logits=logits.requires_grad_(),
        selected=torch.ones(9, 2, dtype=torch.long),
        old_neglogp=old,
        advantages=advantages,
        e_clip=0.2,
        entropy_coef=0.1,
        temperature=0.8,
        support=support,
        log_prefix="x",
    )
    expected = {
        "x/ppo_loss": surrogate,
        "x/entropy": sum(entropies) / 18,
        "x/ratio": sum(ratios) / 9,
        "x/clip_frac": sum(abs(r - 1) > 0.2 for r in ratios) / 9,
        "x/kl": -sum(map(math.log, ratios)) / 9,
        "x/loss": surrogate - 0.1 * sum(entropies) / 18,
    }
    assert {name: value.item() for name, value in metrics.items()} == pytest.approx(expected)
    assert loss.item() == pytest.approx(expected["x/loss"])
    assert loss.requires_grad and not any(value.requires_grad for value in metrics.values())


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("gap", [5.0, 500.0])
def test_a_token_that_leaves_the_nucleus(stored, gap):
    logits = torch.tensor([[[0.0, gap, 0.0]]], requires_grad=True)
    loss, metrics = compute_discrete_latent_ppo_loss(
        logits=logits,
        selected=torch.tensor([[0]]),
        old_neglogp=torch.tensor([[0.7]]),
        advantages=torch.ones(1),
        e_clip=0.2,
        entropy_coef=0.01,
        top_p=0.9,
        support=torch.tensor([[[True, True, False]]]) if stored else None,
    )
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all()
    assert all(value.isfinite() for value in metrics.values()) == stored
    assert (logits.grad[0, 0, 0] < 0) == (stored and gap == 5)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="temperature"):
        sampling_log_probs(torch.zeros(3), temperature=0)
    with pytest.raises(ValueError, match=r"advantages must be \(4,\)"):
        zeros = torch.zeros(4, 2)
        compute_discrete_latent_ppo_loss(
            logits=torch.zeros(4, 2, 3), selected=zeros.long(), old_neglogp=zeros, advantages=zeros[:, :1], e_clip=0.2
        )


def test_divergences_and_densities_match_torch():
    mu_p, logvar_p, mu_q, logvar_q = normal(4, 6, 3)
    p, q = Normal(mu_p, (logvar_p / 2).exp()), Normal(mu_q, (logvar_q / 2).exp())
    torch.testing.assert_close(gaussians.gaussian_kl(mu_p, logvar_p, mu_q, logvar_q), kl_divergence(p, q).sum(-1))
    torch.testing.assert_close(gaussians.gaussian_log_prob(mu_q, mu_p, logvar_p), p.log_prob(mu_q).sum(-1))
    torch.testing.assert_close(gaussians.gaussian_entropy(logvar_p), p.entropy().sum(-1))
    both = [tokens.restricted_log_probs(logits, torch.tensor([True, False, True])) for logits in (mu_p, mu_q)]
    expected = kl_divergence(Categorical(logits=mu_p[:, ::2]), Categorical(logits=mu_q[:, ::2]))
    torch.testing.assert_close(tokens.token_kl(*both), expected)


def test_uniform_noise_becomes_independent_normals():
    draws = gaussians.normal_from_uniform(torch.rand(20000, 4, generator=torch.Generator().manual_seed(0)))
    quantiles = Normal(0, 1).cdf(draws).sort(0).values
    assert (quantiles - torch.linspace(0, 1, 20000)[:, None]).abs().max() < 0.015
    assert (draws.T.corrcoef() - torch.eye(4)).abs().max() < 0.03
    assert gaussians.normal_from_uniform(torch.tensor([0, 0, 1 - 2**-24, 0.5])).isfinite().all()
