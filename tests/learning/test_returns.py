import pytest
import torch

from rl_ext.functional import discounted_returns, vtrace


def random_steps(seed=0):
    rng = torch.Generator().manual_seed(seed)
    rewards, values, final_values, log_rhos = torch.randn(4, 7, 5, generator=rng, dtype=torch.float64)
    terminated, truncated = torch.zeros(2, 7, 5, dtype=torch.bool)
    terminated[2, 0] = terminated[6, 1] = terminated[0, 4] = True
    truncated[3, 2] = truncated[6, 3] = truncated[1, 4] = True
    next_values = torch.where(truncated, final_values, torch.cat([values[1:], final_values[-1:]]))
    return rewards, values, next_values, terminated, truncated, log_rhos


@pytest.mark.parametrize(("lam", "rho_bar", "c_bar"), [(1.0, 1.0, 1.0), (0.9, 2.0, 0.7), (0.0, 1.0, 1.0)])
def test_vtrace_matches_the_papers_forward_sum(lam, rho_bar, c_bar):
    rewards, values, next_values, terminated, truncated, log_rhos = steps = random_steps()
    errors = rewards + 0.9 * next_values * ~terminated - values
    expected = values.clone()
    for n in range(5):
        for s in range(7):
            for t in range(s, 7):
                trace = (0.9 * lam * log_rhos[s:t, n].exp().clamp(max=c_bar)).prod()
                expected[s, n] += trace * log_rhos[t, n].exp().clamp(max=rho_bar) * errors[t, n]
                if terminated[t, n] or truncated[t, n]:
                    break
    targets, advantages = vtrace(*steps, gamma=0.9, lam=lam, rho_bar=rho_bar, c_bar=c_bar)
    torch.testing.assert_close(targets, expected)

    # The advantage backs up a mix of the next target and the next value, and has no weight of its own.
    successor = next_values.clone()
    goes_on = ~(terminated | truncated)[:-1]
    successor[:-1][goes_on] = (lam * expected + (1 - lam) * values)[1:][goes_on]
    torch.testing.assert_close(advantages, rewards + 0.9 * successor * ~terminated - values)


def test_on_fresh_data_it_is_the_weighted_mean_of_n_step_advantages():
    rewards, values, next_values, terminated, truncated, log_rhos = (x[:, 3:4] for x in random_steps())
    gamma, lam = 0.9, 0.8
    n_step = [sum(gamma**k * rewards[k] for k in range(n)) + gamma**n * next_values[n - 1] for n in range(1, 8)]
    mix = sum((1 - lam) * lam**i * g for i, g in enumerate(n_step[:-1])) + lam**6 * n_step[-1]
    targets, advantages = vtrace(
        rewards, values, next_values, terminated, truncated, 0 * log_rhos, gamma=gamma, lam=lam
    )
    torch.testing.assert_close(advantages[0], mix - values[0])
    torch.testing.assert_close(targets, values + advantages)


@pytest.mark.parametrize("next_episode", [50.0, float("nan")])
def test_nothing_leaks_through_a_terminal(next_episode):
    one, yes = torch.ones(1, 1), torch.ones(1, 1, dtype=torch.bool)
    targets, advantages = vtrace(one, one, one * next_episode, yes, ~yes, 0 * one, gamma=0.99)
    assert (targets.item(), advantages.item()) == (1.0, 0.0)


def test_extreme_ratios_stay_finite_and_inputs_are_untouched():
    steps = [x.float() if x.is_floating_point() else x for x in random_steps()]
    steps[5] = steps[5] * 1e4
    steps[1].requires_grad_()
    before = [x.clone() for x in steps]
    for result in vtrace(*steps, gamma=0.99):
        assert result.isfinite().all() and not result.requires_grad
    torch.testing.assert_close(steps, before)


def test_bad_arguments_are_named():
    steps = random_steps()
    with pytest.raises(ValueError, match=r"values must have the shape of rewards, \[7, 5\], got \[7, 5, 1\]"):
        vtrace(steps[0], steps[1][..., None], *steps[2:], gamma=0.9)
    with pytest.raises(ValueError, match="c_bar <= rho_bar"):
        vtrace(*steps, gamma=0.9, c_bar=2.0)


def test_discounted_returns_stop_at_dones_and_take_integers():
    returns = discounted_returns(torch.tensor([[1], [2], [4], [8]]), torch.tensor([[0], [1], [0], [0]]), gamma=0.5)
    assert returns.flatten().tolist() == [1 + 2 / 2, 2, 4 + 8 / 2, 8]
