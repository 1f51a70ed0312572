"""The rules for the learning rate, from a plain config under rsl_rl's stock runner."""

import pytest
import torch
from toy_envs import STOCK, PointEnv, collect, flat_weights, make_runner, train, update

CNN = {"class_name": "CNNModel", "cnn_cfg": {"output_channels": [3], "kernel_size": 3}}
FIXED = {"schedule": "fixed", "learning_rate": 0.01}


def rates(runner, updates):
    return [train(runner, 1)[1]["Optimizer/learning_rate"] for _ in range(updates)]


def give_own_rate(runner, parameters, rate):
    """Move parameters to a group of their own. rsl_rl 5.4 lists a shared encoder twice, so `parameters` is a set."""
    group = runner.alg.optimizer.param_groups[0]
    moved = [p for p in group["params"] if p in parameters]
    group["params"] = [p for p in group["params"] if p not in parameters]
    runner.alg.optimizer.add_param_group({"params": moved, "lr": rate})


@pytest.mark.parametrize("length", [{"anneal_iterations": 4}, {"top": {"max_iterations": 4}}])
def test_the_rate_falls_over_the_second_half_and_then_stays(length):
    runner = make_runner(final_rate=0.2, **length, **FIXED)
    assert rates(runner, 6) == pytest.approx([0.01, 0.01, 0.01, 0.006, 0.002, 0.002])


def test_annealing_without_a_length_is_refused():
    with pytest.raises(ValueError, match="Set anneal_iterations"):
        train(make_runner(final_rate=0.2, **FIXED), 1)


def test_the_kl_limit_lowers_the_rate_and_lets_it_recover_up_to_the_configured_one():
    runner = make_runner(max_kl=1e-12, **FIXED)
    assert rates(runner, 3) == pytest.approx([0.01, 0.01 / 1.03, 0.01 / 1.03**2])
    runner.alg.settings.max_kl = 1e6
    assert rates(runner, 3) == pytest.approx([0.01 / 1.03, 0.01, 0.01])


def test_the_rules_go_on_after_a_resume_under_the_new_config():
    rules = {"max_kl": 1e-12, "anneal_iterations": 4, **FIXED}
    first = make_runner(final_rate=0.9, **rules)
    train(first, 3)
    second = make_runner(final_rate=0.2, **rules)
    second.alg.load(first.alg.save(), None, strict=True)
    assert rates(second, 1) == pytest.approx([0.006 / 1.03**3])


@pytest.mark.parametrize("models", [{}, {"actor": CNN, "critic": CNN, "share_cnn_encoders": True}], ids=["mlp", "cnn"])
def test_the_critics_boost_equals_a_parameter_group_at_a_fading_rate(models):
    ours, oracle = (
        make_runner(PointEnv(image=bool(models)), critic_boost=boost, schedule="fixed", **STOCK, **models)
        for boost in (3.0, 1.0)
    )
    give_own_rate(oracle, set(oracle.alg.critic.parameters()) - set(oracle.alg.actor.parameters()), 0.0)
    for factor in (3, 3 ** (129 / 130)):
        oracle.alg.optimizer.param_groups[1]["lr"] = factor * 1e-3
        for runner in (ours, oracle):
            torch.manual_seed(1)
            train(runner, 1)
    torch.testing.assert_close(flat_weights(ours), flat_weights(oracle))


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_guard_slows_the_actor_alone_and_keeps_a_rate_that_the_host_sets(optimizer):
    outrun = {"clip_param": 1e-5, "optimizer": optimizer, **FIXED}
    ours, oracle = make_runner(**outrun), make_runner(guard_kl=False, **outrun)
    give_own_rate(oracle, set(oracle.alg.actor.parameters()), 0.0)
    for done, rate in enumerate((0.01, 0.02, 0.005)):
        ours.alg.optimizer.param_groups[0]["lr"] = oracle.alg.optimizer.param_groups[0]["lr"] = rate
        oracle.alg.optimizer.param_groups[1]["lr"] = rate / 1.03**done
        for runner in (oracle, ours):
            torch.manual_seed(1)
            stats = train(runner, 1)[1]
        assert stats["Optimizer/actor_share"] == pytest.approx(1.03**-done)
    torch.testing.assert_close(flat_weights(ours), flat_weights(oracle))


@pytest.mark.parametrize(("parts", "limit"), [(1, 0.06), (2, 0.02)])
@pytest.mark.parametrize(("times_the_limit", "share"), [(0.99, 1), (1.01, 1 / 1.03)])
def test_the_guard_begins_at_a_kl_that_follows_the_clip(parts, limit, times_the_limit, share):
    runner = make_runner(steps=64, updates_per_rollout=parts, clip_param=0.2, **FIXED)
    runner.alg.rates.last_kl = limit * times_the_limit
    assert train(runner, 1)[1]["Optimizer/actor_share"] == pytest.approx(share)


@pytest.mark.parametrize("other_rule", [{"schedule": "adaptive"}, {"schedule": "fixed", "max_kl": 1.0}])
def test_the_guard_gives_way_to_another_rule(other_rule):
    with pytest.warns(UserWarning, match="guard_kl has no effect"):
        runner = make_runner(guard_kl=True, **other_rule)
    assert "Optimizer/actor_share" not in train(runner, 1)[1]


def test_under_replay_the_adaptive_rate_aims_at_three_times_desired_kl():
    scaled = make_runner(desired_kl=0.001)
    scaled_rates = rates(scaled, 4)
    assert scaled_rates == rates(make_runner(desired_kl=0.003, kl_scale=1.0), 4)
    assert scaled_rates != rates(make_runner(desired_kl=0.001, kl_scale=1.0), 4)


def test_the_critic_keeps_the_configured_rate_while_the_adaptive_rule_lowers_the_actors():
    runners = [make_runner(desired_kl=1e-12), make_runner(schedule="fixed")]
    for runner in runners:
        torch.manual_seed(1)
        train(runner, 1)
    assert runners[0].alg.learning_rate < 2e-4
    torch.testing.assert_close(*(runner.alg.critic.state_dict() for runner in runners))


def test_large_returns_widen_the_value_clip_and_speed_up_the_critics_last_layer():
    ours = make_runner(PointEnv(pay=100), schedule="fixed")
    oracle = make_runner(PointEnv(pay=100), schedule="fixed", scale_critic=False)
    give_own_rate(oracle, set(oracle.alg.critic.mlp[-1].parameters()), 1.5e-3)  # The most that one update allows.
    for runner in (ours, oracle):
        torch.manual_seed(1)
        train(runner, 1)
    torch.testing.assert_close(flat_weights(ours), flat_weights(oracle))
    train(ours, 15)
    collect(ours)
    spread = ours.alg.storage.fields["returns"].std(correction=0)
    update(ours)
    assert spread > 20 and ours.alg.learner.value_clip == pytest.approx(0.2 * spread.item(), rel=1e-4)


def test_the_adaptive_rate_does_not_rise_while_soap_warms_up():
    runner = make_runner(optimizer="soap", desired_kl=100.0, num_learning_epochs=8, num_mini_batches=4)
    assert rates(runner, 4) == [1e-3, 1e-3, 1e-3, 1e-2]
