"""Opt in by running this file where both mjlab and rl_ext are installed."""

import subprocess
import sys
from dataclasses import asdict

import pytest
import torch

registry = pytest.importorskip("mjlab.tasks.registry", reason="mjlab needs an environment of its own.")

TASK = "Mjlab-Velocity-Flat-Unitree-G1-Vtrace"


def test_the_entry_point_registers_each_g1_task_with_its_tuned_values():
    stock = [task for task in registry.list_tasks() if "-G1" in task and not task.endswith(("-Vtrace", "-Tokens"))]
    assert len(stock) == 4
    for task in stock:
        before, after = (asdict(registry.load_rl_cfg(name)) for name in (task, f"{task}-Vtrace"))
        assert before["algorithm"].pop("class_name") == "PPO"
        assert before.pop("algorithm").items() < after.pop("algorithm").items() and before == after
        assert registry.load_runner_cls(f"{task}-Vtrace") is registry.load_runner_cls(task)


@pytest.mark.slow
def test_our_module_can_be_imported_before_mjlab():
    code = f"import rl_ext.hosts.mjlab; from mjlab.tasks.registry import load_rl_cfg; load_rl_cfg({TASK!r})"
    assert (
        "Failed to load"
        not in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stderr
    )


@pytest.mark.slow
def test_train_and_play(tmp_path, monkeypatch):
    from mjlab.scripts import play, train

    flags = "--gpu-ids None --env.scene.num-envs 8 --agent.max-iterations 3 --agent.logger tensorboard"
    ours = "--agent.algorithm.replay-rollouts 3 --agent.algorithm.refresh-targets True --agent.algorithm.rho-bar 2"
    monkeypatch.setattr(sys, "argv", ["train", TASK, "--log-root", str(tmp_path), *flags.split(), *ours.split()])
    train.main()
    (first,), (last,) = (tmp_path.rglob(f"model_{i}.pt") for i in (0, 2))
    before, after = torch.load(first), torch.load(last)
    assert after["rl_ext"]["settings"].items() > {"replay_rollouts": 3, "refresh_targets": True, "rho_bar": 2}.items()
    trained = after["actor_state_dict"]["mlp.0.weight"]
    assert trained.isfinite().all() and not torch.equal(trained, before["actor_state_dict"]["mlp.0.weight"])
    assert list(last.parent.glob("*.onnx"))

    rewards = []

    class Headless:
        """Stands in for the window."""

        def __init__(self, env, policy):
            self.env, self.policy = env, policy

        @torch.no_grad()
        def run(self):
            assert torch.equal(self.policy.mlp[0].weight, trained)
            rewards.extend(self.env.step(self.policy(self.env.get_observations()))[1] for _ in range(10))

    monkeypatch.setattr(play, "NativeMujocoViewer", Headless)
    play.run_play(TASK, play.PlayConfig(checkpoint_file=str(last), num_envs=2, device="cpu", viewer="native"))
    assert len(rewards) == 10 and torch.stack(rewards).isfinite().all()


@pytest.mark.slow
def test_the_shipped_prior_keeps_mjlabs_g1_up_and_trains(tmp_path, monkeypatch):
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.rl import RslRlVecEnvWrapper
    from mjlab.scripts import train

    task = "Mjlab-Velocity-Flat-Unitree-G1-Tokens"
    flags = "--gpu-ids None --env.scene.num-envs 8 --agent.max-iterations 2 --agent.logger tensorboard"
    ours = "--agent.algorithm.critic-warmup 1"
    monkeypatch.setattr(sys, "argv", ["train", task, "--log-root", str(tmp_path), *flags.split(), *ours.split()])
    train.main()
    first, last = (torch.load(next(tmp_path.rglob(f"model_{i}.pt")))["actor_state_dict"] for i in (0, 1))
    assert torch.equal(first["decoder.mlp.0.weight"], last["decoder.mlp.0.weight"])
    assert not torch.equal(*(each["prior.inputs.planner.mlp.4.weight"] for each in (first, last)))

    env_cfg = registry.load_env_cfg(task, play=True)
    env_cfg.scene.num_envs = 8
    env = RslRlVecEnvWrapper(ManagerBasedRlEnv(env_cfg, "cpu"))
    policy = registry.load_runner_cls(task)(env, asdict(registry.load_rl_cfg(task))).get_inference_policy()
    with torch.no_grad():  # A G1 that only holds its pose falls within these 3 s.
        falls = sum(env.step(policy(env.get_observations(), stochastic_output=True))[2].sum() for _ in range(150))
    assert falls <= 2
