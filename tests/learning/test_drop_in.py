"""What stock PPO does, under rsl_rl's stock runner."""

import copy
import subprocess
import sys

import pytest
import torch
from rsl_rl.algorithms import PPO
from toy_envs import GRU, LSTM, REPLAY, STOCK, PointEnv, collect, flat_weights, make_runner, mirror, train, weights

from rl_ext.algorithms.compat import IS_V6
from rl_ext.algorithms.optimizers import OPTIMIZERS

CNN = {"class_name": "CNNModel", "cnn_cfg": {"output_channels": [3], "kernel_size": 3}}
RND = {"num_outputs": 3, "predictor_hidden_dims": [8], "target_hidden_dims": [8], "weight": 1.0}
RND_TOP = {"obs_groups": {"actor": ["policy"], "critic": ["policy"], "rnd_state": ["extra"]}}
MIRROR = {"data_augmentation_func": mirror, "mirror_loss_coeff": 0.5}
FEATURES = {
    "mlp": {},
    "gru": {"actor": GRU, "critic": GRU},
    "lstm": {"actor": LSTM, "critic": LSTM},
    "gru_actor": {"actor": GRU},
    "gru_critic": {"critic": GRU},
    "cnn": {"actor": CNN, "critic": CNN, "share_cnn_encoders": True},
    "rnd": {"rnd_cfg": {**RND, "state_normalization": True, "reward_normalization": True}, "top": RND_TOP},
    "rnd_gru": {"rnd_cfg": RND, "top": RND_TOP, "actor": GRU},
    "augmentation": {"symmetry_cfg": {**MIRROR, "use_data_augmentation": True}},
    "mirror_loss": {"symmetry_cfg": {**MIRROR, "use_mirror_loss": True}},
    "state_dependent_std": {"actor": {"distribution_cfg": {"class_name": "HeteroscedasticGaussianDistribution"}}},
    "beta": {"actor": {"distribution_cfg": {"class_name": "BetaDistribution"}}},
    "options": {
        "normalize_advantage_per_mini_batch": True,
        "use_clipped_value_loss": False,
        "schedule": "fixed",
        "optimizer": "sgd",
        "num_mini_batches": 5,
    },
}


def trained(feature, iterations, final_obs=False, **changes):
    runner = make_runner(PointEnv(image=feature == "cnn", final_obs=final_obs), **FEATURES[feature], **changes)
    runner.learn(iterations)
    return runner


@pytest.mark.skipif(not IS_V6, reason="Version 5 differs in when it normalises, or how it pads.")
@pytest.mark.parametrize("feature", FEATURES)
def test_without_replay_the_weights_are_stock_ppos(feature):
    stock, ours = trained(feature, 4, class_name="PPO"), trained(feature, 4, **STOCK)
    assert ours.alg.storage.fields["time_outs"].any()
    torch.testing.assert_close(weights(ours), weights(stock), atol=2e-5, rtol=1e-4)
    assert ours.alg.learning_rate == stock.alg.learning_rate


def test_without_normalisers_every_version_learns_and_reports_as_stock():
    raw = {"obs_normalization": False}
    results = []
    for options in ({"class_name": "PPO"}, STOCK):
        runner = make_runner(actor=raw, critic=raw, **options)
        results.append((train(runner, 3)[1], weights(runner)))
    (stock_metrics, stock), (metrics, ours) = results
    torch.testing.assert_close(ours, stock)
    assert {name: metrics[name] for name in stock_metrics} == pytest.approx(stock_metrics, abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"replay_rollouts": 3, "refresh_targets": True}], ids=["defaults", "both"])
@pytest.mark.parametrize("feature", FEATURES)
def test_every_stock_feature_trains_with_replay(feature, options):
    runner = trained(feature, 2, final_obs=True, **options)
    before = flat_weights(runner)
    metrics = train(runner, 1)[1]
    assert isinstance(runner.alg, PPO) and metrics["Optimizer/skipped_steps"] == 0
    assert torch.tensor(list(metrics.values())).isfinite().all()
    assert not torch.equal(flat_weights(runner), before)


def test_final_obs_needs_only_the_groups_that_the_critic_reads():
    class Partial(PointEnv):
        def step(self, actions):
            *outcome, extras = super().step(actions)
            return *outcome, {**extras, "final_obs": extras["final_obs"].exclude("extra")}

    top = {"obs_groups": {"actor": ["policy"], "critic": ["policy", "image"]}}
    runner = make_runner(Partial(final_obs=True, image=True), critic=CNN, top=top)
    train(runner, 1)
    assert set(runner.alg.storage.final_obs) == {"policy", "image"}


def test_the_stock_logger_takes_our_statistics(tmp_path, capsys):
    make_runner(log_dir=str(tmp_path), **REPLAY, **FEATURES["rnd"]).learn(2)
    assert "age1" in capsys.readouterr().out
    assert torch.load(tmp_path / "model_1.pt", weights_only=True)["rl_ext"]["settings"]["replay_rollouts"] == 3


def test_mixed_precision_covers_the_loss_but_not_the_importance_weights():
    runner = make_runner(use_mixed_precision=True, **REPLAY)
    train(runner, 1)
    dtypes = []
    runner.alg.actor.mlp.register_forward_hook(lambda module, inputs, output: dtypes.append(output.dtype))
    collect(runner)
    assert set(dtypes) == {torch.float32}
    runner.alg.update()
    assert dtypes[-1] == torch.bfloat16


@pytest.mark.slow
def test_compiled_models_learn_the_same(monkeypatch):
    compile_ = torch.compile
    # The eager back end traces the same graphs, and needs no C++ compiler.
    monkeypatch.setattr(torch, "compile", lambda model, mode: compile_(model, backend="eager"))
    compiled = trained("mlp", 2, **REPLAY, top={"torch_compile_mode": "default"})
    assert compiled.alg.actor is not compiled.alg.get_policy()
    torch.testing.assert_close(weights(compiled), weights(trained("mlp", 2, **REPLAY)))


def test_resume_restores_weights_optimizer_and_settings(tmp_path):
    first = trained("mlp", 2, rho_bar=2.0, c_bar=0.5, replay_rollouts=4, normalize_returns=True)
    first.save(tmp_path / "model.pt")
    second = make_runner(seed=1, **STOCK)
    with pytest.warns(UserWarning, match="'rho_bar': 2.0"):
        second.load(tmp_path / "model.pt")
    assert (second.alg.rho_bar, second.alg.c_bar, second.alg.replay_rollouts) == (2.0, 0.5, 4)
    first.alg.storage.clear()
    second.env = copy.deepcopy(first.env)
    for runner in (first, second):
        torch.manual_seed(5)
        train(runner, 2)
    assert torch.equal(flat_weights(first), flat_weights(second))


@pytest.mark.parametrize("load_cfg", [{"actor": True}, {"actor": True, "iteration": True, "settings": False}])
def test_a_partial_load_keeps_the_configured_settings_and_drops_old_rollouts(load_cfg):
    runner = trained("mlp", 2, **REPLAY)
    runner.alg.load(make_runner(rho_bar=2.0).alg.save(), load_cfg, strict=True)
    assert runner.alg.rho_bar == 1.0 and runner.alg.storage.kept == 0


@pytest.mark.parametrize("feature", ["mlp", "gru"])
def test_torchscript_export_acts_as_the_policy(feature, tmp_path):
    runner = trained(feature, 1)
    runner.export_policy_to_jit(str(tmp_path))
    policy, obs = runner.get_inference_policy(), runner.env.get_observations()[:1]
    policy.reset()
    torch.testing.assert_close(torch.jit.load(tmp_path / "policy.pt")(obs["policy"]), policy(obs))


def test_a_registered_optimizer_is_used_and_its_rate_can_be_set(monkeypatch):
    def one_group_each(models, rate, mixed_precision):
        return torch.optim.SGD([{"params": model.parameters()} for model in models], lr=rate)

    monkeypatch.setitem(OPTIMIZERS, "each", one_group_each)
    raw = {"obs_normalization": False}
    runner = make_runner(optimizer="each", schedule="fixed", actor=raw, critic=raw)
    assert len(runner.alg.optimizer.param_groups) == 2
    before = flat_weights(runner)
    runner.alg.set_learning_rate(0.0)
    assert train(runner, 1)[1]["Optimizer/learning_rate"] == 0
    assert torch.equal(flat_weights(runner), before)


def test_entropy_coef_can_change_between_updates():
    runner = make_runner(schedule="fixed", learning_rate=0.01)
    before = train(runner, 1)[1]["Model/mean_policy_std"]
    runner.alg.entropy_coef = -100.0
    lower = train(runner, 1)[1]["Model/mean_policy_std"]
    runner.alg.entropy_coef = 100.0
    assert before > lower < train(runner, 4)[1]["Model/mean_policy_std"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"c_bar": 2.0}, "c_bar <= rho_bar"),
        ({"replay_rollouts": 0}, "replay_rollouts must"),
        ({"weight_cap": 0.5}, "weight_cap must"),
        ({"estimator": "gae"}, "vtrace, monte_carlo, group"),
        ({"estimator": "monte_carlo", "replay_rollouts": 2}, "cannot correct for stale data"),
        ({"use_critic": False}, "needs a critic"),
        ({"estimator": "monte_carlo", "use_critic": False, "normalize_returns": True}, "needs use_critic"),
        ({"estimator": "group", "group_size": 5}, "12 environments do not split into groups of 5"),
        ({"estimator": "group", "group_size": 4, "diversity_obs": "pose"}, "policy, extra"),
        ({"optimizer": "lion"}, "Choose from: adam"),
        ({"schedule": "linear"}, "schedule"),
        ({"max_kl": 0.1}, "Set schedule='fixed'"),
        ({"final_rate": 2.0, "schedule": "fixed"}, "final_rate must"),
        ({"kl_scale": 0.0}, "kl_scale must"),
        ({"critic_boost": float("nan")}, "critic_boost must"),
        ({"actor": GRU, "num_mini_batches": 13}, "from 1 to 12"),
        ({"actor": {"distribution_cfg": None}}, "distribution"),
    ],
)
def test_what_cannot_be_right_is_refused_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        make_runner(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kl_scale": 2.0, "schedule": "fixed"}, "kl_scale has no effect without schedule='adaptive'"),
        ({"group_size": 4}, "group_size has no effect without estimator='group'"),
        ({"estimator": "monte_carlo", "rho_bar": 2.0}, "rho_bar has no effect"),
        ({"anneal_iterations": 5}, "anneal_iterations has no effect"),
    ],
)
def test_a_setting_without_effect_is_named(options, message):
    with pytest.warns(UserWarning, match=message):
        make_runner(**options)


@pytest.mark.parametrize(("version", "works"), [("3.1.2", False), ("5.4.1", False), ("5.10.0", True), ("7.0.0", False)])
def test_an_unsupported_rsl_rl_is_named_on_import(version, works, tmp_path):
    record = tmp_path / f"rsl_rl_lib-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: rsl-rl-lib\nVersion: {version}\n")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import rl_ext"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode == 0) == works
    assert works or f"cannot use rsl-rl-lib {version}. It needs" in done.stderr


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, rl_ext; assert not {'torch', 'mujoco'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
