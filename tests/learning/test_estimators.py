"""The Monte-Carlo and group estimators, inside the algorithm."""

import pytest
import torch
from toy_envs import GRU, ChoiceEnv, PointEnv, collect, make_runner, train, weights

from rl_ext.functional import diversity_baseline

GROUP = {"estimator": "group", "group_size": 4, "use_critic": False}
# Leaves the stored advantages as the estimator gave them.
RAW = {"normalize_advantage_per_mini_batch": True, "gamma": 0.9}


def episode_from(steps, start, env):
    """Return the steps up to the end of the episode or the rollout, and their discounted reward."""
    ends = [t for t in range(start, len(steps)) if steps[t]["dones"][env]]
    episode = steps[start : ends[0] + 1 if ends else None]
    return episode, sum(0.9**k * step["rewards"][env] for k, step in enumerate(episode))


@pytest.mark.parametrize("use_critic", [False, True])
def test_monte_carlo_bootstraps_a_cut_episode_or_leaves_it_out(use_critic):
    runner = make_runner(PointEnv(final_obs=True), estimator="monte_carlo", use_critic=use_critic, **RAW)
    steps, fields = collect(runner), runner.alg.storage.fields
    for t in range(8):
        for env in range(12):
            episode, expected = episode_from(steps, t, env)
            last = episode[-1]
            if use_critic and (last["time_outs"][env] or not last["dones"][env]):
                expected = expected + 0.9 ** len(episode) * runner.alg.critic(last["final_obs"])[env, 0]
            assert fields["returns"][t, env].item() == pytest.approx(expected.item(), abs=1e-5)
            assert fields["weights"][t, env] == (use_critic or last["dones"][env])


def test_normalised_returns_have_one_scale_whatever_the_rewards():
    class Rich(PointEnv):
        def step(self, actions):
            obs, rewards, dones, extras = super().step(actions)
            return obs, 1000 * rewards, dones, extras

    runner = make_runner(Rich(64), estimator="monte_carlo", normalize_returns=True, **RAW)
    train(runner, 3)
    steps, alg = collect(runner), runner.alg
    returns = alg.storage.fields["returns"]
    assert abs(returns.mean()) < 1 and 0.5 < returns.std() < 2
    fell = steps[-1]["dones"].bool() & ~steps[-1]["time_outs"]
    assert fell.any()
    torch.testing.assert_close(alg.return_normalizer.inverse(returns)[-1, fell], steps[-1]["rewards"][fell])


@pytest.mark.parametrize(("power", "diversity_obs"), [(0.0, None), (2.0, None), (1.0, "extra")])
def test_group_advantages_compare_first_episodes_from_one_state(power, diversity_obs):
    runner = make_runner(diversity_power=power, diversity_obs=diversity_obs, **GROUP, **RAW)
    steps, buffer = collect(runner), runner.alg.storage
    starts = buffer.obs["policy"][0].view(3, 4, 2)
    assert (starts == starts[:, :1]).all() and len(starts[:, 0].unique(dim=0)) == 3
    features = buffer.obs["extra"] if diversity_obs else torch.stack([step["actions"] for step in steps])
    for group in torch.arange(12).view(3, 4).tolist():
        episodes, scores = zip(*(episode_from(steps, 0, env) for env in group), strict=True)
        embeddings = [features[: len(episode), env].mean(0) for env, episode in zip(group, episodes, strict=True)]
        expected = diversity_baseline(-torch.stack(scores), torch.stack(embeddings), p=power)[1]
        torch.testing.assert_close(buffer.fields["advantages"][:, group], expected.expand(8, 4))
        assert buffer.fields["weights"][:, group].sum(0).tolist() == [len(episode) for episode in episodes]


def test_a_group_shares_its_leaders_recurrent_state():
    runner = make_runner(actor=GRU, critic=GRU, steps=3, **{**GROUP, "use_critic": True})
    train(runner, 2)
    assert len(runner.alg.storage.states) == 2
    for states in runner.alg.storage.states.values():
        first = states[0].view(3, 4, -1)
        assert first.any() and (first == first[:, :1]).all()


def test_an_environment_without_the_hook_is_refused():
    env = PointEnv()
    env.clone_states = None
    with pytest.raises(ValueError, match="clone_states"):
        make_runner(env, **GROUP)


@pytest.mark.slow
@pytest.mark.parametrize("power", [0.0, 1.0])
@pytest.mark.parametrize("discrete", [False, True])
def test_each_group_baseline_learns_with_no_critic(discrete, power):
    env = ChoiceEnv("match", stagger=False) if discrete else PointEnv(64)
    actor = {"distribution_cfg": {"class_name": "rl_ext:CategoricalDistribution"}} if discrete else None
    raw = {"obs_normalization": False}
    runner = make_runner(env, actor=actor, critic=raw, steps=4, diversity_power=power, **GROUP)
    critic = weights(runner)["critic_state_dict"]
    rewards, metrics = train(runner, 40)
    assert rewards[0] < 0.5 and rewards[-1] > 0.85 and "value" not in metrics
    torch.testing.assert_close(weights(runner)["critic_state_dict"], critic)
