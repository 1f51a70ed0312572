"""The KL penalty that replaces the clip in SOAP's long updates."""

import math

import pytest
import torch
from rsl_rl.modules.distribution import Distribution, GaussianDistribution
from toy_envs import GRU, ChoiceEnv, collect, make_runner, mirror, train

from rl_ext.errors import UsageError

LONG = {"optimizer": "soap", "schedule": "fixed", "num_learning_epochs": 25, "num_mini_batches": 4, "steps": 128}
MIRRORED = {"symmetry_cfg": {"use_data_augmentation": True, "use_mirror_loss": False, "data_augmentation_func": mirror}}
CHOICES = {"distribution_cfg": {"class_name": "rl_ext:CategoricalDistribution"}}
ON, OFF = (0.7, 0.25, 2, 2), (0, 1, 1, 1)


def switched(runner):
    settings = runner.alg.settings
    return settings.kl_penalty, settings.critic_lam_power, settings.horizon_stretch, settings.updates_per_rollout


def test_the_gradient_is_that_of_the_capped_surrogate_and_the_closed_form_kl():
    runner = make_runner(kl_penalty=0.4, schedule="fixed", entropy_coef=0.0, max_grad_norm=math.inf)
    alg, obs = runner.alg, torch.cat([step["obs"] for step in collect(runner)])
    rows = alg.storage.rows_of(torch.arange(12))
    fields = alg.storage.batch(rows, ["actions", "advantages"], recurrent=False).fields

    def policy():
        alg.actor(obs, stochastic_output=True)
        mean, std = alg.actor.output_mean, alg.actor.output_std
        return mean, std, (-0.5 * ((fields["actions"] - mean) / std).square() - std.log()).sum(1)

    with torch.no_grad():
        old_mean, old_std, old_log_probs = (part.clone() for part in policy())
        for parameter in alg.actor.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    mean, std, log_probs = policy()
    ratios = (log_probs - old_log_probs).exp()
    assert ratios.max() > 3 and ratios.min() < 0.8
    kl = ((std / old_std).log() + (old_std.square() + (mean - old_mean).square()) / (2 * std.square()) - 0.5).sum(1)
    loss = (0.4 * kl - ratios.clamp(max=3) * fields["advantages"]).mean()
    expected = torch.autograd.grad(loss, list(alg.actor.parameters()))
    metrics = alg.learner.compute_gradients(rows)
    torch.testing.assert_close([p.grad for p in alg.actor.parameters()], list(expected))
    torch.testing.assert_close(metrics["Policy/kl"], kl.mean())
    torch.testing.assert_close(metrics["Policy/clip_fraction"], ((ratios < 0.8) | (ratios > 1.2)).float().mean())


def test_the_critics_power_of_lam_leaves_the_actors_trace_alone():
    powered, critics, actors = (
        make_runner(lam=lam, critic_lam_power=power, lam_power=1) for lam, power in ((0.64, 0.5), (0.8, 1), (0.64, 1))
    )
    for runner in (powered, critics, actors):
        torch.manual_seed(1)
        collect(runner)
    for name, same, other in (("returns", critics, actors), ("advantages", actors, critics)):
        torch.testing.assert_close(powered.alg.storage.fields[name], same.alg.storage.fields[name])
        assert not torch.allclose(powered.alg.storage.fields[name], other.alg.storage.fields[name], atol=0.01)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ON),
        ({"optimizer": "adam", "kl_penalty": 0.7}, ON),
        ({"steps": 126}, (0.7, 0.25, 2, 1)),
        ({"steps": 129}, (0.7, 0.25, 2, 1)),
        ({"num_mini_batches": 5}, (0.7, 0.25, 2, 1)),
        ({"updates_per_rollout": 1}, (0.7, 0.25, 2, 1)),
        ({"optimizer": "adam"}, OFF),
        ({"schedule": "adaptive"}, OFF),
        ({"num_learning_epochs": 24}, OFF),
        ({"replay_rollouts": 1}, OFF),
        ({"guard_kl": False}, OFF),
        ({"max_kl": 0.1}, OFF),
        ({"kl_penalty": 0}, OFF),
        (MIRRORED, OFF),
    ],
)
def test_by_default_only_soaps_long_guarded_updates_get_it(changes, expected):
    assert switched(make_runner(**LONG | changes)) == expected


def test_a_distribution_without_a_kl_keeps_the_clip(monkeypatch):
    monkeypatch.setattr(GaussianDistribution, "kl_divergence", Distribution.kl_divergence)
    assert switched(make_runner(**LONG)) == OFF
    with pytest.raises(UsageError, match="needs a distribution with kl_divergence"):
        make_runner(kl_penalty=1.0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"kl_penalty": 1.0, **MIRRORED}, "no data augmentation"),
        ({"kl_penalty": -1.0}, "kl_penalty must be finite and at least 0"),
        ({"critic_lam_power": 0.0}, "critic_lam_power must be finite and above 0"),
    ],
)
def test_what_cannot_work_is_refused(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        make_runner(**arguments)


@pytest.mark.parametrize(("times_the_limit", "share"), [(0.99, 1), (1.01, 1 / 1.03)])
def test_the_guard_holds_it_to_half_the_squared_clip(times_the_limit, share):
    runner = make_runner(kl_penalty=0.7, schedule="fixed", clip_param=0.2)
    runner.alg.rates.last_kl = 0.02 * times_the_limit
    assert train(runner, 1)[1]["Optimizer/actor_share"] == pytest.approx(share)


@pytest.mark.parametrize(("task", "model"), [("match", {}), ("recall", GRU)])
def test_discrete_and_recurrent_policies_learn_under_it(task, model):
    env = ChoiceEnv(task, num_envs=32)
    runner = make_runner(env, actor=model | CHOICES, critic=model, learning_rate=0.003, **LONG | {"steps": 16})
    rewards, _ = train(runner, 10)
    assert runner.alg.settings.kl_penalty and rewards[0] < 0.5 and rewards[-1] > 0.85


@pytest.mark.filterwarnings("ignore:Resuming with")
@pytest.mark.parametrize(
    ("reader", "expected"),
    [({"steps": 8}, ON), ({"steps": 7}, (0.7, 0.25, 2, 1)), ({"steps": 8, **MIRRORED}, (0, 0.25, 2, 2))],
)
def test_a_resumed_run_keeps_what_its_config_can_take(reader, expected):
    resumed = make_runner(optimizer="soap", schedule="fixed", **reader)
    resumed.alg.load(make_runner(**LONG).alg.save(), None, strict=True)
    train(resumed, 1)
    assert switched(resumed) == expected


def test_a_checkpoint_without_the_setting_resumes_under_the_clip():
    saved = make_runner(**LONG).alg.save()
    saved["rl_ext"]["settings"] = {"replay_rollouts": 2}
    resumed = make_runner(**LONG)
    with pytest.warns(UserWarning, match="'kl_penalty': 0.0"):
        resumed.alg.load(saved, None, strict=True)
    assert switched(resumed) == OFF
