import pytest
import torch
from torch.distributions import Categorical, kl_divergence
from toy_envs import REPLAY, ChoiceEnv, collect, make_runner, mirror, train

from rl_ext import CategoricalDistribution
from rl_ext.models.categorical import mask_logits

PLAIN = {"distribution_cfg": {"class_name": "rl_ext:CategoricalDistribution"}}
MASKED = {"class_name": "rl_ext:CategoricalActor", "action_mask": "mask", "distribution_cfg": None}
RECURRENT = {**MASKED, "class_name": "rl_ext:RecurrentCategoricalActor", "rnn_hidden_dim": 16}
QUICK = {"learning_rate": 0.01, "schedule": "fixed", "gamma": 0.9}


def test_the_distribution_agrees_with_torch_under_a_mask():
    torch.manual_seed(0)
    old, new = torch.randn(2, 6, 4, requires_grad=True)
    allowed = torch.tensor([True, False, True, True])
    ours, params = CategoricalDistribution(4), []
    for logits in (old, new):
        ours.update(mask_logits(logits, allowed))
        params.append(ours.params)
    oracle = Categorical(logits=new[:, allowed])
    torch.testing.assert_close(ours.entropy, oracle.entropy())
    torch.testing.assert_close(ours.log_prob(torch.full((6, 1), 2)), oracle.log_prob(torch.tensor(1)))
    torch.testing.assert_close(ours.kl_divergence(*params), kl_divergence(Categorical(logits=old[:, allowed]), oracle))
    assert torch.autograd.grad(ours.entropy.sum(), new)[0].isfinite().all()

    ours.update(mask_logits(new[:1], allowed).expand(40_000, 4))
    counts = ours.sample().flatten().bincount()
    assert counts[1] == 0
    torch.testing.assert_close(counts[allowed] / 40_000, oracle.probs[0], atol=0.01, rtol=0)


@pytest.mark.parametrize("steps", [1, 7])
@pytest.mark.parametrize("actor", [MASKED, RECURRENT], ids=["feed_forward", "recurrent"])
def test_the_ratio_is_one_across_masks_resets_and_rollouts(actor, steps):
    actor = {**actor, "obs_normalization": False}
    runner = make_runner(ChoiceEnv("masked"), actor=actor, steps=steps, learning_rate=0.0, schedule="fixed", **REPLAY)
    for parameter in runner.alg.actor.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    stats = train(runner, 4)[1]
    assert max(stats[name] for name in ("Replay/kl_age2", "Policy/kl", "Policy/clip_fraction")) < 1e-9
    assert 0 < abs(stats["entropy"]) < torch.tensor(2.0).log()


def test_the_recurrent_actor_remembers_its_action_until_the_episode_ends():
    runner = make_runner(ChoiceEnv("match"), actor=RECURRENT, steps=1)
    (step,) = collect(runner)
    state, ended = runner.alg.actor.get_hidden_state()[0], step["dones"]
    assert ended.any() and (state[ended] == 0).all()
    assert torch.equal(state[~ended, -3:], torch.eye(3)[step["actions"][~ended, 0]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "actor", "options", "solved"),
    [
        ("match", PLAIN, {}, True),
        ("match", PLAIN, {"class_name": "PPO"}, True),
        ("masked", MASKED, {"estimator": "monte_carlo", "normalize_returns": True}, True),
        ("masked", MASKED, {"estimator": "monte_carlo", "use_critic": False}, True),
        ("recall", RECURRENT, {}, True),
        ("recall", MASKED, {}, False),
        ("echo", RECURRENT, {}, True),
        ("echo", MASKED, {}, False),
    ],
)
def test_what_each_actor_learns(task, actor, options, solved):
    rewards, _ = train(make_runner(ChoiceEnv(task), actor=actor, **QUICK, **options), 25)
    late = sum(rewards[-3:]) / 3
    assert late > 0.93 if solved else late < 0.6


def trained_policy_and_episode(actor):
    runner = make_runner(ChoiceEnv("masked"), actor=actor)
    train(runner, 1)
    policy = runner.get_inference_policy()
    for parameter in policy.parameters():
        torch.nn.init.normal_(parameter)
    episode = [runner.env.get_observations()[i : i + 1] for i in range(30)]
    policy.reset()
    with torch.no_grad():
        expected = torch.cat([policy(obs) for obs in episode])
    assert len(expected.unique()) > 1
    return runner, [torch.cat([obs["policy"], obs["mask"]], 1) for obs in episode], expected


@pytest.mark.parametrize("actor", [MASKED, RECURRENT], ids=["feed_forward", "recurrent"])
def test_torchscript_export_chooses_as_the_policy(actor, tmp_path):
    runner, inputs, expected = trained_policy_and_episode(actor)
    runner.export_policy_to_jit(str(tmp_path))
    exported = torch.jit.load(tmp_path / "policy.pt")
    for _ in range(2):
        assert torch.equal(torch.cat([exported(obs) for obs in inputs]), expected)
        exported.reset()


@pytest.mark.slow
@pytest.mark.parametrize("actor", [MASKED, RECURRENT], ids=["feed_forward", "recurrent"])
def test_onnx_export_chooses_as_the_policy(actor, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    runner, inputs, expected = trained_policy_and_episode(actor)
    runner.export_policy_to_onnx(str(tmp_path))
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state = {"h_in": torch.zeros(1, 1, 19).numpy()} if actor is RECURRENT else {}
    for obs, action in zip(inputs, expected, strict=True):
        chosen, *next_state = session.run(None, {"obs": obs.numpy(), **state})
        state = dict(zip(state, next_state, strict=True))
        assert chosen.item() == action.item()


def test_symmetry_augments_discrete_actions():
    def swap_ends(env, obs, actions):
        image = obs.clone()
        image["policy"] = obs["policy"][:, [2, 1, 0, 3]]
        return torch.cat([obs, image]), torch.cat([actions, 2 - actions])

    symmetry = {"data_augmentation_func": swap_ends, "use_data_augmentation": True}
    rewards, _ = train(make_runner(ChoiceEnv("match"), actor=PLAIN, symmetry_cfg=symmetry, **QUICK), 8)
    assert rewards[-1] > 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actor": {**MASKED, "action_mask": "legal"}}, "policy, mask"),
        ({"actor": {**MASKED, "action_mask": "policy"}}, r"must be \[N, 3\]"),
        ({"actor": {"class_name": "rl_ext:CategoricalActor"}}, "cannot use a GaussianDistribution"),
        ({"actor": PLAIN, "symmetry_cfg": {"data_augmentation_func": mirror, "use_mirror_loss": True}}, "mirror loss"),
    ],
)
def test_mistakes_are_refused_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        make_runner(ChoiceEnv("masked"), **options)
