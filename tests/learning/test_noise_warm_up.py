"""The exploration noise, which starts low where the reward is dense and nothing fails."""

import math

import pytest
import torch
from toy_envs import GAUSSIAN, ChoiceEnv, PointEnv, collect, flat_weights, make_runner, train, update

from rl_ext.algorithms.noise import is_dense
from rl_ext.envs.gym_env import make_gym_env
from rl_ext.errors import UsageError

FROZEN = {"schedule": "fixed", "learning_rate": 0.0, "steps": 32}  # Only the warm-up moves the deviation.
LONG = {"steps": 128, "entropy_coef": 0.0}


class DriftEnv(PointEnv):
    """The point drifts, so its reward changes smoothly. With `fails_at`, one episode fails at that step."""

    def __init__(self, fails_at=None, pays_for_effort=False):
        super().__init__(box=math.inf)
        self.fails_at, self.pays_for_effort, self.steps = fails_at, pays_for_effort, 0

    def step(self, actions):
        obs, rewards, dones, extras = super().step(0.5 + 0.05 * actions)
        self.steps += 1
        if self.steps == self.fails_at:
            dones[0], extras["time_outs"][0] = 1, False
        return obs, -actions.square().sum(1) if self.pays_for_effort else rewards, dones, extras


def deviations(runner, rollouts):
    """Return the deviation that each of the next rollouts is collected with."""
    found = []
    for _ in range(rollouts):
        runner.alg.actor(runner.env.get_observations(), stochastic_output=True)
        found.append(runner.alg.actor.output_std.mean().item())
        train(runner, 1)
    return found


@pytest.mark.parametrize("std_type", ["scalar", "log"])
def test_the_noise_drops_to_a_fifth_and_returns_to_the_configured_one(std_type):
    actor = {"distribution_cfg": GAUSSIAN | {"std_type": std_type}}
    runner = make_runner(DriftEnv(), actor=actor, noise_warm_up=2, **FROZEN)
    assert deviations(runner, 6) == pytest.approx([0.7, 0.14, 0.7 * 0.2**0.5, 0.7, 0.7, 0.7])


def test_its_length_counts_whole_rollouts():
    runner = make_runner(DriftEnv(), noise_warm_up=2, updates_per_rollout=2, **FROZEN)
    assert deviations(runner, 4) == pytest.approx([0.7, 0.7 * 0.2**0.75, 0.7 * 0.2**0.25, 0.7])


def test_quiet_steps_are_scored_under_the_noise_that_took_them():
    runner = make_runner(DriftEnv(), noise_warm_up=2, replay_rollouts=1, **FROZEN)
    assert train(runner, 1)[1]["Policy/noise_share"] == pytest.approx(0.2)
    steps = collect(runner)
    with torch.no_grad():
        noise = torch.stack([step["actions"] - runner.alg.actor(step["obs"]) for step in steps])
    assert noise.std() == pytest.approx(0.14, rel=0.1)
    assert update(runner)["Policy/kl"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("task", "is_same"),
    [({"fails_at": 20}, True), ({"pays_for_effort": True}, True), ({}, False), ({"fails_at": 40}, False)],
)
def test_an_early_failure_or_a_sparse_reward_leaves_the_run_as_it_was(task, is_same):
    ends = []
    for rollouts in (0, 5):
        runner = make_runner(DriftEnv(**task), steps=32, noise_warm_up=rollouts)
        train(runner, 3)
        ends.append(flat_weights(runner))
    assert torch.equal(*ends) == is_same


@pytest.mark.parametrize(
    ("task", "expected"), [("HalfCheetah-v5", True), ("Pendulum-v1", True), ("MountainCarContinuous-v0", False)]
)
def test_real_rewards_are_told_apart_also_while_their_scale_drifts(task, expected):
    env = make_gym_env(task, 8, seed=0)
    actions = torch.randn(128, 8, env.num_actions, generator=torch.Generator().manual_seed(0))
    rewards = torch.stack([env.step(action)[1] for action in actions])
    assert is_dense(rewards) == expected
    assert is_dense(rewards / torch.arange(1, 129)[:, None]) == expected


def test_constant_rare_and_broken_rewards_are_not_dense():
    rare = (torch.rand(128, 8, generator=torch.Generator().manual_seed(0)) < 0.02).float()
    assert not any(map(is_dense, [torch.zeros(128, 8), torch.ones(128, 8), rare, torch.full((128, 8), math.nan)]))


@pytest.mark.parametrize(
    ("arguments", "rollouts"),
    [
        (LONG, 50),
        (LONG | {"steps": 24}, 0),
        (LONG | {"entropy_coef": 0.005}, 0),
        (LONG | {"replay_rollouts": 1}, 0),
        (LONG | {"noise_warm_up": 0}, 0),
        (LONG | {"actor": {"distribution_cfg": GAUSSIAN | {"learn_std": False}}}, 0),
        (LONG | {"actor": {"distribution_cfg": {"class_name": "HeteroscedasticGaussianDistribution"}}}, 0),
    ],
)
def test_the_default_needs_replay_long_rollouts_and_a_freely_learned_deviation(arguments, rollouts):
    assert make_runner(**arguments).alg.settings.noise_warm_up == rollouts


@pytest.mark.parametrize("load_cfg", [None, {"actor": True}])
def test_an_actor_saved_in_mid_warm_up_finishes_it(load_cfg):
    first, resumed = (make_runner(DriftEnv(), noise_warm_up=2, **FROZEN) for _ in range(2))
    train(first, 2)
    resumed.alg.load(first.alg.save(), load_cfg, strict=True)
    assert deviations(resumed, 3) == pytest.approx([0.7 * 0.2**0.5, 0.7, 0.7])


@pytest.mark.parametrize("source", [{"class_name": "PPO"}, {"noise_warm_up": 0}])
def test_a_trained_actor_keeps_its_noise(source):
    first = make_runner(DriftEnv(), **source, **FROZEN)
    train(first, 1)
    tuned = make_runner(DriftEnv(), noise_warm_up=2, **FROZEN)
    tuned.alg.load(first.alg.save(), {"actor": True}, strict=True)
    assert deviations(tuned, 3) == pytest.approx([0.7] * 3)


def test_an_actor_without_such_a_deviation_is_refused():
    actor = {"distribution_cfg": {"class_name": "rl_ext:CategoricalDistribution"}}
    with pytest.raises(UsageError, match="noise_warm_up needs a Gaussian"):
        make_runner(ChoiceEnv("match"), actor=actor, noise_warm_up=5)


@pytest.mark.parametrize("rollouts", [-1, 2.5, math.nan])
def test_an_impossible_length_is_refused(rollouts):
    with pytest.raises(UsageError, match="noise_warm_up must be a whole number from 0"):
        make_runner(noise_warm_up=rollouts)
