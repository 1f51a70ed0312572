"""PPO with a latent as the action."""

import math

import pytest
import torch
from latent_toys import CRITIC, PRIOR, VAE, VAE_PRIOR, ServoEnv, collect, steerer, train, trained, weights
from tensordict import TensorDict

from rl_ext.errors import UsageError

MODES = {
    "all tokens": {**PRIOR, "top_p": 1.0},
    "own nucleus": {**PRIOR, "temperature": 0.7, "top_p": 0.8},
    "prior's nucleus": {**PRIOR, "nucleus": "prior", "temperature": 1.3, "adapter_rank": 2},
    "recurrent": {**PRIOR, "rnn_hidden_dim": 8},
    "recurrent, prior's nucleus": {**PRIOR, "rnn_hidden_dim": 8, "nucleus": "prior"},
    "vae": {**VAE_PRIOR, "temperature": 0.6},
    "vae adapters": {**VAE_PRIOR, "adapter_rank": 2},
}


def steer(actor, **options):
    return steerer(actor, trained("vae" if "latent_dim" in actor else "prior")[0], **options)


def moved(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize("mode", MODES)
def test_the_ratio_is_one_before_the_first_step(mode):
    runner = steer(MODES[mode], replay_rollouts=1, num_mini_batches=1, learning_rate=0.01)
    train(runner, 2)  # Gives adapters and memory some weight, and the rollout a state to start from.
    collect(runner)
    alg, rows = runner.alg, torch.arange(8 * 64)
    batch = alg.storage.batch(rows, [*alg._action_fields, "log_probs"], alg.actor.is_recurrent)
    torch.testing.assert_close(alg._log_probs(batch), batch.fields["log_probs"], atol=1e-4, rtol=0)
    metrics = alg.learner.compute_gradients(rows)
    assert metrics["Policy/kl"] < 1e-6 and metrics["Policy/clip_fraction"] == 0


@pytest.mark.parametrize("mode", MODES)
def test_only_the_prior_learns_and_all_stays_finite_under_large_steps(mode):
    options = {"replay_rollouts": 3, "refresh_targets": True, "schedule": "fixed", "learning_rate": 0.03}
    runner = steer({**MODES[mode], "keep_anchor": True}, prior_kl_coef=0.01, entropy_coef=0.01, **options)
    before, history = weights(runner), train(runner, 4)
    assert all(math.isfinite(value) for metrics in history for value in metrics.values())
    assert not any(metrics["Optimizer/skipped_steps"] for metrics in history)
    changed = moved(before, weights(runner))
    assert changed and all(name.startswith(("prior.", "memory.")) and "normalizer" not in name for name in changed)
    assert all(".adapter." in name for name in changed) == ("adapter_rank" in MODES[mode])


def test_tokens_stay_in_the_frozen_priors_nucleus():
    runner = steer({**PRIOR, "nucleus": "prior", "top_p": 0.7}, learning_rate=0.03, schedule="fixed")
    train(runner, 4)
    prior, obs = steer(PRIOR).alg.actor, runner.env.get_observations()
    tokens = runner.alg.actor.sample(obs)["latent"]
    probs = prior.logits(obs, tokens).softmax(-1)
    likelier = probs > probs.gather(-1, tokens[..., None])
    assert (((probs * likelier).sum(-1) <= 0.7) | (likelier.sum(-1) < 2)).all()


@pytest.mark.parametrize("actor", [PRIOR, VAE_PRIOR])
def test_the_warm_up_trains_only_the_critic_and_survives_a_resume(actor):
    first = steer(actor, critic_warmup=3)
    before, history = weights(first), train(first, 2)
    second = steerer(actor, None, critic_warmup=3)
    second.alg.load(first.alg.save(), None, True)
    critic = second.alg.critic.mlp[0].weight.clone()
    history += train(second, 1)
    assert not moved(before, weights(second)) and not torch.equal(critic, second.alg.critic.mlp[0].weight)
    assert second.alg.learning_rate == 1e-3
    assert train(second, 1)[0].keys() == history[1].keys() and moved(before, weights(second))


@pytest.mark.parametrize("actor", [PRIOR, VAE_PRIOR])
def test_the_kl_penalty_holds_the_policy_near_the_prior(actor):
    runs = [steer({**actor, "keep_anchor": True}, prior_kl_coef=coef, schedule="fixed") for coef in (1e-6, 10.0)]
    free, held = (train(runner, 6)[-1]["prior_kl"] for runner in runs)
    assert 0 < held < free / 4


def test_groups_are_told_apart_by_their_codes():
    options = {"estimator": "group", "group_size": 4, "diversity_power": 1.0, "use_critic": False}
    runner = steer(PRIOR, env=ServoEnv(steer=True, length=1000), normalize_advantage_per_mini_batch=True, **options)
    collect(runner)
    fields = runner.alg.storage.fields
    digits = torch.cat([fields["actions"] % 5, fields["actions"] // 5], -1).float().mean(0)[:4]
    scores = (0.5 ** torch.arange(8.0)) @ fields["rewards"][:, :4]
    distances = (digits - digits[0]).square().sum(1)
    expected = scores[0] - distances @ scores / distances.sum()
    torch.testing.assert_close(fields["advantages"][0, 0], expected, atol=1e-4, rtol=1e-3)


def test_storage_at_4096_by_24_is_under_a_gigabyte():
    runner = steerer({"class_name": "rl_ext:TokenActor"}, None, env=G1Sized(2), critic=CRITIC)
    collect(runner)
    buffer = runner.alg.storage
    size = sum(t.nbytes for store in (buffer.obs, buffer.final_obs, buffer.fields) for t in store.values())
    assert buffer.fields["latent_support"].shape[2:] == (4, 16)
    assert size * (4096 * 24) / (2 * 8) < 0.5e9


class G1Sized(ServoEnv):
    def get_observations(self):
        widths = {"state": 97, "goal": 3, "privileged": 50}
        return TensorDict({name: torch.zeros(self.num_envs, width) for name, width in widths.items()}, [self.num_envs])

    def step(self, actions):
        obs, rewards, dones, extras = super().step(actions)
        return obs, rewards, dones, {**extras, "final_obs": obs}


@pytest.mark.parametrize(
    ("actor", "options", "message"),
    [
        (PRIOR, {"prior_kl_coef": 0.1}, "keep_anchor=True"),
        ({**PRIOR, "temperature": 0}, {}, "temperature 0"),
        (VAE_PRIOR, {"class_name": "rl_ext:LatentTokenPPO"}, "rl_ext:TokenActor"),
        (PRIOR, {"class_name": "rl_ext:PPOVtrace"}, "rl_ext:LatentTokenPPO"),
        (VAE, {}, "posterior_groups"),
        (PRIOR, {"kl_penalty": 0.7}, "Remove kl_penalty"),
        (PRIOR, {"init_checkpoint": "missing.pt"}, "no checkpoint file"),
    ],
)
def test_mistakes_name_their_fix(actor, options, message):
    with pytest.raises(UsageError, match=message):
        collect(steerer(actor, None, **options))


def test_an_untrained_decoder_is_warned_of():
    with pytest.warns(UserWarning, match="decoder was never trained"):
        train(steerer(PRIOR, None), 1)


@pytest.mark.slow
@pytest.mark.parametrize("actor", [PRIOR, VAE_PRIOR, {**VAE_PRIOR, "adapter_rank": 4}])
def test_steering_learns_a_task_that_the_prior_gets_wrong(actor):
    history = train(steer(actor, critic_warmup=2), 40)
    assert history[0]["reward"] < -0.4 and history[-1]["reward"] > -0.15


@pytest.mark.slow
def test_only_a_recurrent_actor_recalls_a_hidden_goal():
    rewards = []
    for actor in (PRIOR, {**PRIOR, "rnn_hidden_dim": 16}):
        rewards.append(train(steer(actor, env=ServoEnv(steer=True, hide=True)), 80)[-1]["reward"])
    assert rewards[0] < -0.18 and rewards[1] > -0.12  # Without memory the best is -0.2.
