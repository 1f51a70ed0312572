"""Updates within a host's long rollout."""

import math

import pytest
import torch
from toy_envs import PointEnv, collect, flat_weights, make_runner, train, update

from rl_ext.algorithms import rates
from rl_ext.errors import UsageError


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_four_parts_learn_as_four_short_rollouts_do_at_half_the_clip_and_with_a_faster_critic(optimizer, monkeypatch):
    monkeypatch.setattr(rates, "_BOOST_UPDATES", math.inf)  # critic_boost then lasts.

    def trained(iterations, **changes):
        changes |= {"schedule": "fixed", "optimizer": optimizer, "use_clipped_value_loss": False, "guard_kl": False}
        runner = make_runner(PointEnv(final_obs=True), **changes)
        train(runner, iterations)
        return flat_weights(runner)

    whole = trained(3, steps=128, num_mini_batches=8, clip_param=0.04, updates_per_rollout=4)
    short = trained(12, steps=32, num_mini_batches=2, clip_param=0.02, replay_rollouts=5, lam_power=1, critic_boost=4)
    torch.testing.assert_close(whole, short, atol=1e-4, rtol=0)


def test_two_parts_learn_as_two_short_rollouts_do_with_the_critic_at_its_own_rate():
    def trained(iterations, **changes):
        runner = make_runner(PointEnv(final_obs=True), schedule="fixed", guard_kl=False, kl_penalty=0.7, **changes)
        train(runner, iterations)
        return flat_weights(runner)

    whole = trained(3, steps=64, num_mini_batches=4, updates_per_rollout=2)
    torch.testing.assert_close(whole, trained(6, steps=32, num_mini_batches=2, replay_rollouts=3), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("parts", "given", "power"), [(1, None, 3), (2, None, 3), (4, None, 1), (4, 2, 2)])
def test_short_parts_keep_the_whole_lam_and_all_the_whole_value_clip(parts, given, power):
    cut = {"steps": 64, "num_mini_batches": 4, "updates_per_rollout": parts}
    runner = make_runner(lam_power=given, clip_param=0.3, scale_critic=False, **cut)
    train(runner, 1)
    assert runner.alg.settings.lam_power == power and runner.alg.learner.value_clip == pytest.approx(0.3)


def test_the_stock_runner_takes_as_many_gradient_steps_as_with_ppo(tmp_path):
    runner = make_runner(steps=64, num_mini_batches=4, updates_per_rollout=2, log_dir=str(tmp_path))
    runner.learn(2)
    assert runner.alg.storage.finished == 4 and runner.alg.rates.updates == 2
    assert {int(state["step"]) for state in runner.alg.optimizer.state.values()} == {2 * 3 * 4}


@pytest.mark.parametrize("replay", [1, None])
def test_by_default_a_long_rollout_waits_for_its_update(replay):
    runner = make_runner(steps=128, num_mini_batches=4, replay_rollouts=replay)
    before = flat_weights(runner)
    collect(runner)
    assert torch.equal(flat_weights(runner), before)


@pytest.mark.parametrize("parts", [1, 2])
def test_a_learner_takes_all_of_a_collectors_rollout(parts):
    collector, learner = (make_runner(steps=64, updates_per_rollout=parts) for _ in range(2))
    steps = collect(collector, finish=False)
    collector.alg.storage.finish(steps[-1]["next"])
    learner.alg.add_rollout(collector.alg.storage)
    update(learner)
    storage = learner.alg.storage
    rewards = [storage.fields["rewards"][:, storage.columns_of(age)] for age in reversed(range(parts))]
    assert torch.equal(torch.cat(rewards), torch.stack([step["rewards"] for step in steps]))


def test_a_learner_keeps_its_rollouts_when_a_collector_cuts_them_otherwise():
    collector, learner = make_runner(steps=64), make_runner(steps=64, updates_per_rollout=2)
    train(learner, 1)
    collect(collector)
    with pytest.raises(UsageError, match="Give it updates_per_rollout=2"):
        learner.alg.add_rollout(collector.alg.storage)
    assert learner.alg.storage.kept == 2


@pytest.mark.parametrize(
    ("parts", "cause"),
    [(3, "divide both the 8 steps"), (4, "and its 2 minibatches"), (0, "whole number"), (1.5, "whole number")],
)
def test_parts_that_do_not_fit_are_refused(parts, cause):
    with pytest.raises(UsageError, match=cause):
        make_runner(updates_per_rollout=parts)
