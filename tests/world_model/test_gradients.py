"""The retraced rollout: its values against the environment's, and its slopes against the simulator's."""

import pytest
import torch
from rsl_rl.modules import MLP

from rl_ext import api, terms
from rl_ext.training.session import Session, place
from rl_ext.world_model.anchors import carried
from rl_ext.world_model.critic import lambda_returns
from rl_ext.world_model.replay import Replay, traced


def runner_of(name, tmp_path, **changes):
    recipe = api.recipe(name, learner="world-model", device="cpu", iterations=1000, **changes)
    return Session.open(recipe, tmp_path, False, place(recipe, "cpu", None, 1)).make_runner(log=False)


def roll_out(runner, shift=0.0):
    """Return the rollout, and the rewards [T, N] that the environment gave. `shift` is added to the first action."""
    rewards = []
    with torch.no_grad():
        obs = runner.env.get_observations()
        for step in range(runner.recipe.steps_per_env):
            obs, reward, dones, extras = runner.env.step(runner.alg.act(obs) + (step == 0) * shift)
            runner.alg.process_env_step(obs, reward, dones, extras)
            rewards.append(10 * reward)
    return runner.alg.finished_rollout(), torch.stack(rewards)


def watch_actions(env):
    """Return a list that gets each action from which joint targets are made from now on."""
    actions = []
    targets = env.joint_targets
    env.joint_targets = lambda sensed, action: actions.append(action) or targets(sensed, action)
    return actions


@pytest.mark.parametrize("activation", ["swish", "elu", "tanh"])
def test_a_replay_gives_the_gradients_of_the_network_itself(activation):
    torch.manual_seed(0)
    mlp = MLP(4, 4, [7, 5], activation)
    first = torch.randn(3, 4, requires_grad=True)
    states = [first]
    for _ in range(3):
        states.append(mlp(states[-1]))
    wanted = torch.autograd.grad(torch.stack(states).square().sum(), [first, *mlp.parameters()])

    replay = Replay(mlp, [value.detach() for value in traced(mlp, torch.stack(states[:3]))])
    replayed = [first]
    for t in range(3):
        replayed.append(replay.at(t, replayed[-1]))
    found = torch.autograd.grad(torch.stack(replayed).square().sum(), [first, *mlp.parameters()])
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize(
    ("name", "presets"), [("g1-track", ["hardware"]), ("g1-track", []), ("g1-velocity", ["hardware", "rough"])]
)
def test_retraced_rewards_are_the_environments(name, presets, tmp_path):
    runner = runner_of(name, tmp_path, presets=presets, num_envs=8, steps_per_env=60, algorithm={"noise": 1e-9})
    runner.alg.learner.mlp[-1].weight.data *= 0.1
    rollout, paid = roll_out(runner)
    assert rollout["done"].any()
    _, _, rewards = runner.alg.gain(rollout)
    assert paid.mean() > 0.1
    torch.testing.assert_close(rewards.clamp(min=0), paid, atol=2e-3, rtol=0)


def test_no_gradient_passes_a_reset(tmp_path):
    runner = runner_of("g1-track", tmp_path, hardware=True, num_envs=1, steps_per_env=6, env={"episode_seconds": 0.06})
    for last in (runner.alg.model.mlp[-1], runner.alg.model.linear):
        last.weight.data.normal_(0, 0.01)
    rollout, _ = roll_out(runner)
    assert rollout["done"][:, 0].tolist() == [False, False, True] * 2
    means = watch_actions(runner.env)
    _, _, rewards = runner.alg.gain(rollout)
    slopes = torch.autograd.grad(rewards[5].sum(), means[:6])
    assert [bool(slope.any()) for slope in slopes] == [False] * 3 + [True] * 3


@pytest.mark.slow
def test_the_learned_slopes_point_as_the_simulators_do(tmp_path):
    steady = {"randomizations": dict.fromkeys(["friction", "mass", "com", "pushes"])}
    fitting = {"warm_up": 25, "model_dims": (96, 96), "model_batch": 256, "gamma": 0.999}
    runner = runner_of("g1-track", tmp_path, task=steady, num_envs=192, steps_per_env=5, algorithm=fitting)
    for _, _ in zip(range(25), runner.iterations(), strict=False):
        pass
    # Three copies of each world: the second and the third have their first action shifted either way.
    runner.alg.cfg = runner.recipe.replace(algorithm={"noise": 1e-9}).algorithm
    runner.env.clone_states(torch.arange(64).repeat(3))
    direction = 0.15 * torch.randn(64, 29)
    rollout, paid = roll_out(runner, torch.cat([0 * direction, direction, -direction]))
    means = watch_actions(runner.env)
    _, _, rewards = runner.alg.gain(rollout)
    (slopes,) = torch.autograd.grad(rewards[2:].sum(), means[0])

    unbroken = ~rollout["done"].any(0).view(3, 64).any(0)
    _, more, less = paid[2:].sum(0).view(3, 64)
    both = torch.stack([(slopes[:64] * direction).sum(1), (more - less) / 2])[:, unbroken]
    assert both.shape[1] > 20
    assert both.corrcoef()[0, 1] > 0.6


def test_a_carried_gradient_is_discounted_and_its_outliers_are_cut():
    modelled = torch.zeros(3, 2, requires_grad=True)
    recorded = torch.ones(3, 2)
    value = carried(modelled, recorded, torch.tensor([0.5, 0.0, 0.5]), most=2.0)
    value.backward(torch.tensor([[3.0, 4.0], [0.0, 1.0], [60.0, 80.0]]))
    assert torch.equal(value, recorded)
    torch.testing.assert_close(modelled.grad, torch.tensor([[1.5, 2.0], [0.0, 0.0], [3.0, 4.0]]))


def test_returns_stop_at_a_failure_and_trust_the_critic_at_a_time_out():
    rewards = torch.tensor([[9.0] * 3, [1.0] * 3, [0.5] * 3])
    values = torch.tensor([[9.0] * 3, [0.4] * 3, [0.8] * 3])
    done = torch.tensor([[False] * 3, [False, True, True], [False] * 3])
    failed = done & torch.tensor([False, True, False])
    found = lambda_returns(rewards, values, done, failed, gamma=0.5, lam=0.5)
    # The first world: 0.25 + 0.4, and then 0.5 + 0.5 * (0.4 + 0.65) / 2.
    torch.testing.assert_close(found, torch.tensor([[0.7625, 0.5, 0.7], [0.65, 0.0, 0.4]]))


def test_nearness_passes_one_where_a_termination_ends(tmp_path):
    for name in ("g1-track", "g1-velocity"):
        runner = runner_of(name, tmp_path, hardware=True, num_envs=32, steps_per_env=40, algorithm={"noise": 3.0})
        _, state, _ = runner.alg.gain(roll_out(runner)[0])
        scene = runner.env.scene
        ends = torch.stack([term.build(scene)(state) for term in runner.recipe.task.terminations.values()])
        near = torch.stack([term.nearness(scene)(state) for term in runner.recipe.task.terminations.values()])
        assert ends.any() and torch.equal(ends, near > 1)


def test_a_reward_with_no_gradient_is_named(tmp_path, capsys):
    class Counted(terms.Reward):
        def build(self, scene):
            return lambda state: (state.root_height > 0.5).float()

    runner = runner_of("g1-track", tmp_path, task={"rewards": {"high": Counted()}}, num_envs=2, steps_per_env=2)
    next(runner.iterations())
    assert "rewards have no gradient, so only the critic learns of them: high." in capsys.readouterr().err
