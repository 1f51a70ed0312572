"""Opt in by running this file where Isaac Lab's Python package is installed. Isaac Sim is not needed."""

import pytest
from toy_envs import PointEnv

isaac = pytest.importorskip("isaaclab_rl.rsl_rl", reason="Isaac Lab needs an environment of its own.")


def ppo_cfg():
    model = {"hidden_dims": [8], "activation": "elu", "obs_normalization": True}
    gaussian = isaac.RslRlMLPModelCfg.GaussianDistributionCfg(init_std=1.0)
    return isaac.RslRlOnPolicyRunnerCfg(
        device="cpu",
        num_steps_per_env=8,
        max_iterations=3,
        save_interval=50,
        experiment_name="point",
        obs_groups={"actor": ["policy"], "critic": ["policy"]},
        actor=isaac.RslRlMLPModelCfg(**model, distribution_cfg=gaussian),
        critic=isaac.RslRlMLPModelCfg(**model),
        algorithm=isaac.RslRlPpoAlgorithmCfg(
            num_learning_epochs=2,
            num_mini_batches=2,
            learning_rate=1e-3,
            schedule="adaptive",
            gamma=0.9,
            lam=0.8,
            entropy_coef=0.0,
            desired_kl=0.01,
            max_grad_norm=1.0,
            value_loss_coef=1.0,
            use_clipped_value_loss=True,
            clip_param=0.2,
        ),
    )


def test_a_converted_config_takes_overrides_trains_and_exports(tmp_path):
    from rl_ext.hosts.isaaclab import with_vtrace

    cfg = with_vtrace(ppo_cfg(), rho_bar=2.0)
    cfg.from_dict(cfg.to_dict())
    cfg.from_dict({"algorithm": {"replay_rollouts": 3, "refresh_targets": True}})  # As the command line does.
    cfg = isaac.handle_deprecated_rsl_rl_cfg(cfg, "5.5.1")
    runner = isaac.create_rsl_rl_runner(PointEnv(final_obs=True), cfg)
    runner.learn(3)
    assert (runner.alg.lam, runner.alg.rho_bar, runner.alg.storage.kept) == (0.8, 2.0, 3)
    runner.export_policy_to_jit(str(tmp_path))
    runner.export_policy_to_onnx(str(tmp_path))
    assert (tmp_path / "policy.pt").exists() and (tmp_path / "policy.onnx").exists()


def test_changing_the_class_name_alone_is_enough():
    cfg = ppo_cfg()
    cfg.algorithm = cfg.algorithm.replace(class_name="rl_ext:PPOVtrace")
    runner = isaac.create_rsl_rl_runner(PointEnv(), isaac.handle_deprecated_rsl_rl_cfg(cfg, "5.5.1"))
    runner.learn(2)
    assert runner.alg.storage.finished == 2
