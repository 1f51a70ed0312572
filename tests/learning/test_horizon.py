"""The discount's horizon, which late failures lengthen."""

import math

import pytest
import torch
from toy_envs import PointEnv, collect, flat_weights, make_runner, train, update

from rl_ext.algorithms.horizon import Horizon
from rl_ext.errors import UsageError


class LifespanEnv(PointEnv):
    """Pays 1 a step. Every episode ends after `lifespan` steps, by a failure or by the clock."""

    def __init__(self, lifespan, fails=True):
        super().__init__(final_obs=True)
        self.lifespan, self.fails = lifespan, fails
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)

    def step(self, actions):
        self.episode_length_buf = (self.episode_length_buf + 1) % self.lifespan
        dones = self.episode_length_buf == 0
        return self.get_observations(), torch.ones(self.num_envs), dones, {"time_outs": dones & (not self.fails)}


@pytest.mark.parametrize("seed", range(5))
def test_the_latest_failure_is_that_of_counting_step_by_step(seed):
    draws = torch.rand(2, 30, 4, 3, generator=torch.Generator().manual_seed(seed))  # [2, rollouts, T, N]
    horizon, ages, latest = Horizon(3, "cpu"), [0, 0, 0], 0
    for dones, is_clock in zip(draws[0] < 0.1, draws[1] < 0.5, strict=True):
        horizon.follow(dones, dones & is_clock)
        for step in range(4):
            for env in range(3):
                ages[env] += 1
                if dones[step, env]:
                    latest = latest if is_clock[step, env] else max(latest, ages[env])
                    ages[env] = 0
        assert horizon.latest_failure == latest
    assert latest > 8  # Some episode spanned three rollouts.


@pytest.mark.parametrize(
    ("gamma", "lifespan", "expected"),
    [(0.9, 6, 0.9), (0.9, 15, 0.9 ** (1 / 1.5)), (0.9, 24, 0.9**0.5), (0.0, 24, 0.0), (1.0, 24, 1.0)],
)
def test_targets_and_the_log_have_the_discount_that_reaches_the_failure(gamma, lifespan, expected):
    options = {"gamma": gamma, "lam": 1.0, "replay_rollouts": 1, "horizon_stretch": 2.0}
    runner = make_runner(LifespanEnv(lifespan), steps=lifespan, **options)
    collect(runner)
    first_returns = runner.alg.storage.fields["returns"][0]
    torch.testing.assert_close(first_returns, torch.full((12,), sum(expected**step for step in range(lifespan))))
    assert update(runner)["Policy/gamma"] == pytest.approx(expected)
    assert runner.alg.gamma == gamma


@pytest.mark.parametrize(("fails", "is_same"), [(False, True), (True, False)])
def test_it_changes_nothing_where_only_the_clock_ends_episodes(fails, is_same):
    ends = []
    for stretch in (1.0, 2.0):
        runner = make_runner(LifespanEnv(20, fails), gamma=0.9, horizon_stretch=stretch)
        train(runner, 4)
        ends.append(flat_weights(runner))
    assert torch.equal(*ends) == is_same


def test_an_episode_is_followed_through_the_parts_of_rollouts():
    runner = make_runner(LifespanEnv(15), gamma=0.9, horizon_stretch=2.0, updates_per_rollout=2)
    gammas = [train(runner, 1)[1]["Policy/gamma"] for _ in range(3)]
    stretched = 0.9 ** (1 / 1.5)
    assert gammas == pytest.approx([0.9, (0.9 + stretched) / 2, stretched])


@pytest.mark.parametrize(("load_cfg", "expected"), [(None, 0.9**0.5), ({"actor": True}, 0.9)])
def test_the_discount_comes_back_with_the_critic_that_learned_under_it(load_cfg, expected):
    first, resumed = (make_runner(LifespanEnv(24), gamma=0.9, horizon_stretch=2.0) for _ in range(2))
    train(first, 3)
    resumed.alg.load(first.alg.save(), load_cfg, strict=True)
    assert train(resumed, 1)[1]["Policy/gamma"] == pytest.approx(expected)


@pytest.mark.parametrize("stretch", [0.5, math.inf, math.nan])
def test_an_impossible_stretch_is_refused(stretch):
    with pytest.raises(UsageError, match="horizon_stretch must be finite and from 1"):
        make_runner(horizon_stretch=stretch)
