"""Stale data and time-outs. The oracles use the models step by step, on what the environment really gave."""

import copy
from collections import Counter

import pytest
import torch
from torch.distributions import Normal
from toy_envs import GRU, LSTM, REPLAY, STOCK, PointEnv, collect, make_runner, set_on_host, train, update

from rl_ext.functional import vtrace

FAST = {"learning_rate": 0.02, "schedule": "fixed"}


def stack(steps, name):
    return torch.stack([step[name] for step in steps]).clone()


def stored(alg, name, age=0):
    return alg.storage.fields[name][:, alg.storage.columns_of(age)].clone()


@torch.no_grad()
def log_probs(actor, steps):
    return Normal(actor(stack(steps, "obs")), actor.distribution.std_param).log_prob(stack(steps, "actions")).sum(-1)


@torch.no_grad()
def expected_targets(alg, steps, log_rhos, **caps):
    critic, values, next_values = alg.critic, [], []
    critic.reset()
    for step in steps:
        values.append(critic(step["obs"])[:, 0])
        state = critic.get_hidden_state()
        following = critic(step.get("final_obs", step["next"]))[:, 0]
        next_values.append(following if "final_obs" in step else following.where(~step["time_outs"], values[-1]))
        critic.reset(hidden_state=state)
        critic.reset(step["dones"])
    time_outs = stack(steps, "time_outs")
    flags = stack(steps, "dones").bool() & ~time_outs, time_outs
    assert flags[0].any() and flags[1].any()
    values = torch.stack(values), torch.stack(next_values)
    return vtrace(stack(steps, "rewards"), *values, *flags, log_rhos, gamma=alg.gamma, lam=alg.lam, **caps)


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("final_obs", [True, False])
@pytest.mark.parametrize("critic", [None, GRU, LSTM], ids=["mlp", "gru", "lstm"])
def test_a_time_out_is_bootstrapped_once_under_the_present_critic(critic, final_obs, on_host):
    runner = make_runner(PointEnv(final_obs=final_obs), critic=critic, vtrace_correction=False, **REPLAY, **FAST)
    alg = runner.alg
    set_on_host(runner, on_host)
    first = collect(runner)
    update(runner)
    collect(runner)
    assert torch.equal(stored(alg, "rewards", age=1), stack(first, "rewards"))
    torch.testing.assert_close(stored(alg, "returns", age=1), expected_targets(alg, first, torch.zeros(8, 12))[0])


def test_an_exhausted_episode_is_bootstrapped_from_the_mean_value_whatever_the_critic_guesses():
    class Clips(PointEnv):
        def step(self, actions):
            *outcome, extras = super().step(actions)
            return *outcome, {**extras, "exhausted": extras["time_outs"], "final_obs": extras["final_obs"] * 1000}

    runner = make_runner(Clips(final_obs=True), **STOCK)
    collect(runner)
    returns, rewards, values, ends = (stored(runner.alg, n) for n in ("returns", "rewards", "values", "time_outs"))
    assert ends.any()
    torch.testing.assert_close(returns[ends], rewards[ends] + runner.alg.gamma * values.mean())


def test_final_obs_may_be_a_dict_that_comes_only_with_resets_and_holds_junk_elsewhere():
    class Sparse(PointEnv):
        def step(self, actions):
            obs, rewards, dones, extras = super().step(actions)
            final = extras.pop("final_obs")
            if dones.any():
                extras["final_obs"] = {k: v.masked_fill(dones[:, None] == 0, torch.nan) for k, v in final.items()}
            return obs, rewards, dones, extras

    returns = []
    for env in (PointEnv, Sparse):
        runner = make_runner(env(num_envs=2, final_obs=True), steps=16, **STOCK)
        set_on_host(runner, False)
        collect(runner)
        returns.append(stored(runner.alg, "returns"))
    torch.testing.assert_close(*returns)


@pytest.mark.parametrize("correct_advantages", [True, None])
def test_stale_steps_get_vtrace_targets_and_their_weight_once(correct_advantages):
    caps = {"rho_bar": 1.2, "c_bar": 0.9}
    actors = {"lam_power": 1, "correct_advantages": correct_advantages}
    runner = make_runner(PointEnv(final_obs=True), weight_cap=1.5, clip_param=0.01, **actors, **caps, **REPLAY, **FAST)
    alg = runner.alg
    old = collect(runner)
    behaviour = log_probs(alg.actor, old)
    update(runner)
    new = collect(runner)
    log_rhos = torch.cat([log_probs(alg.actor, old) - behaviour, torch.zeros(8, 12)], dim=1)
    assert log_rhos.exp().max() > 1.5 and log_rhos.exp().min() < 0.8
    both = [expected_targets(alg, steps, x, **caps) for steps, x in zip((old, new), log_rhos.chunk(2, 1), strict=True)]
    returns, advantages = (torch.cat(part, dim=1) for part in zip(*both, strict=True))
    torch.testing.assert_close(alg.storage.fields["returns"][:, :24], returns)
    if not correct_advantages:
        advantages = torch.cat([expected_targets(alg, steps, torch.zeros(8, 12))[1] for steps in (old, new)], dim=1)

    # At the start of the update nothing is clipped, however stale, and the gradient is importance-weighted REINFORCE.
    weights = log_rhos.exp().clamp(max=1.5)
    weighted = weights * (advantages - (weights * advantages).sum() / weights.sum())
    obs, actions = (torch.cat([stack(old, name), stack(new, name)], dim=1) for name in ("obs", "actions"))
    scores = Normal(alg.actor(obs), alg.actor.distribution.std_param).log_prob(actions).sum(-1)
    expected = torch.autograd.grad(-(weighted / weighted.std() * scores).mean(), list(alg.actor.parameters()))
    alg.max_grad_norm, alg.schedule = 1e9, "adaptive"
    alg.learner.entropy_coef.zero_()
    metrics = alg.learner.compute_gradients(alg.storage.rows_of(torch.arange(24)))
    torch.testing.assert_close([p.grad for p in alg.actor.parameters()], list(expected))
    assert metrics["Policy/clip_fraction"] == 0 and metrics["Policy/kl"] < 1e-6

    stats, stale = update(runner), log_rhos[:, :12].exp()
    assert stats["Replay/trace_weight_age1"] == pytest.approx(stale.clamp(max=0.9).mean().item(), rel=1e-4)
    assert stats["Replay/ess_age1"] == pytest.approx((stale.sum() ** 2 / stale.square().sum() / 96).item(), rel=1e-4)
    assert stats["Replay/kl_age1"] > stats["Replay/kl_age0"] == 0


def test_under_replay_the_advantages_have_lam_cubed_and_the_returns_have_lam():
    runner = make_runner(lam=0.8)
    alg, steps = runner.alg, collect(runner)
    torch.testing.assert_close(stored(alg, "returns"), expected_targets(alg, steps, torch.zeros(8, 12))[0])
    alg.lam = 0.512
    advantages = expected_targets(alg, steps, torch.zeros(8, 12))[1]
    torch.testing.assert_close(stored(alg, "advantages"), (advantages - advantages.mean()) / advantages.std())


def test_refresh_redoes_targets_under_the_moving_policy_but_keeps_the_clip_centres():
    runner = make_runner(replay_rollouts=1, refresh_targets=True, num_learning_epochs=2, num_mini_batches=1, **FAST)
    alg, seen = runner.alg, []
    steps = collect(runner)
    behaviour, values = log_probs(alg.actor, steps), stored(alg, "values")

    def check(rows):
        seen.append(stored(alg, "returns"))
        torch.testing.assert_close(seen[-1], expected_targets(alg, steps, log_probs(alg.actor, steps) - behaviour)[0])
        torch.testing.assert_close((stored(alg, "old_log_probs"), stored(alg, "values")), (behaviour, values))
        return alg.learner.compute_gradients(rows)

    alg.learner.gradient_fn = check
    update(runner)
    assert not torch.allclose(*seen, atol=0.01)


@pytest.mark.parametrize("actor", [GRU, LSTM], ids=["gru", "lstm"])
def test_an_unchanged_recurrent_policy_scores_old_rollouts_as_it_took_them(actor):
    runner = make_runner(actor={**actor, "obs_normalization": False}, learning_rate=0.0, schedule="fixed", **REPLAY)
    stats = train(runner, 5)[1]
    assert max(stats[name] for name in ("Replay/kl_age1", "Replay/kl_age2", "Policy/kl")) < 1e-9


@pytest.mark.parametrize("epochs", [2, 5])
def test_replay_takes_ppos_steps_and_uses_each_sample_as_often(epochs):
    runner = make_runner(PointEnv(box=100), num_learning_epochs=epochs, **REPLAY)
    alg, uses, sizes = runner.alg, Counter(), []

    def count(rows):
        sizes.append(len(rows))
        uses.update(map(tuple, alg.storage.fields["actions"].flatten(0, 1)[rows].tolist()))
        return alg.learner.compute_gradients(rows)

    alg.learner.gradient_fn = count
    train(runner, 2)
    watched = stack(collect(runner), "actions").flatten(0, 1).tolist()
    update(runner)
    train(runner, 3)
    assert sizes == [48] * (6 * epochs * 2)
    assert {uses[tuple(action)] for action in watched} == {epochs}


def test_no_step_goes_through_a_model_twice_before_learning():
    runner = make_runner(PointEnv(final_obs=True), **REPLAY)
    rows = Counter()
    for role in ("actor", "critic"):
        getattr(runner.alg, role).mlp.register_forward_hook(lambda m, x, y, role=role: rows.update({role: len(y)}))
    time_outs = stack(collect(runner), "time_outs").sum().item()
    assert rows == {"actor": 8 * 12, "critic": 9 * 12 + time_outs}


def test_memory_is_proportional_to_the_rollouts_kept_and_never_moves():
    def tensors(buffer):
        return [t for store in (buffer.obs, buffer.final_obs, buffer.states, buffer.fields) for t in store.values()]

    sizes = []
    for kept in (1, 3):
        runner = make_runner(PointEnv(final_obs=True), actor=GRU, replay_rollouts=kept)
        train(runner, 1)
        addresses = [t.data_ptr() for t in tensors(runner.alg.storage)]
        train(runner, 4)
        assert addresses == [t.data_ptr() for t in tensors(runner.alg.storage)]
        sizes.append(sum(t.nbytes for t in tensors(runner.alg.storage)))
    assert sizes[1] == 3 * sizes[0]


def test_a_rollout_from_an_older_copy_keeps_its_behaviour_log_probs():
    collector, learner = (make_runner(PointEnv(final_obs=True), **STOCK, **FAST) for _ in range(2))
    train(learner, 1)
    steps = collect(collector, finish=False)
    collector.alg.storage.finish(steps[-1]["next"])
    behaviour = log_probs(collector.alg.actor, steps)
    learner.alg.add_rollout(collector.alg.storage)
    expected = expected_targets(learner.alg, steps, log_probs(learner.alg.actor, steps) - behaviour)[0]
    torch.testing.assert_close(stored(learner.alg, "returns"), expected)
    assert update(learner)["Replay/kl_age0"] > 0.01
    torch.testing.assert_close(stored(learner.alg, "log_probs"), behaviour)


def test_normalisers_see_each_step_once_and_only_after_the_update():
    runner, seen = make_runner(**REPLAY), []
    normalizer = runner.alg.actor.obs_normalizer
    for _ in range(3):
        before = copy.deepcopy(normalizer.state_dict())
        seen.append(stack(collect(runner), "obs")["policy"])
        torch.testing.assert_close(normalizer.state_dict(), before)
        update(runner)
    torch.testing.assert_close(normalizer.mean, torch.cat(seen).mean((0, 1)))
    assert normalizer.count == 3 * 96


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, REPLAY, {"replay_rollouts": 3, "refresh_targets": True}])
def test_it_learns(options):
    rewards, _ = train(make_runner(PointEnv(64, final_obs=True), **options), 30)
    assert rewards[0] < 0.3 and rewards[-1] > 0.9
