"""Non-finite numbers, waiting for the device, and several ranks."""

import math
import multiprocessing

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from toy_envs import REPLAY, ChoiceEnv, PointEnv, collect, flat_weights, make_runner, set_on_host, train, update

from rl_ext.algorithms.losses import clipped_surrogate

# Each needs a number from the device, for the host or for the shape of its result.
WAITS = ("_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "normal.", "multinomial", "equal")


class Faulty(PointEnv):
    def step(self, actions):
        obs, rewards, dones, extras = super().step(actions)
        rewards[0] = torch.nan
        return obs, rewards, dones, extras


class WaitRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = str(func).removeprefix("aten.")
        by_mask = name.startswith(("index.", "index_put")) and any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        if by_mask or name.startswith(WAITS):
            self.waits.append(name)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("discrete", [False, True])
def test_steps_and_minibatches_never_wait_for_the_device(discrete):
    actor = {"class_name": "rl_ext:CategoricalActor", "action_mask": "mask", "distribution_cfg": None}
    env = ChoiceEnv("masked") if discrete else PointEnv(final_obs=True)
    # SGD, because on a CPU Adam reads its step count in a way that looks like a wait.
    options = {"schedule": "fixed", "optimizer": "sgd", "replay_rollouts": 3, "refresh_targets": True}
    runner = make_runner(env, actor=actor if discrete else None, **options)
    set_on_host(runner, False)
    train(runner, 2)
    alg, obs, recorder = runner.alg, env.get_observations(), WaitRecorder()
    for _ in range(8):
        with recorder:
            actions = alg.act(obs)
        obs, *outcome = env.step(actions)
        with recorder:
            alg.process_env_step(obs, *outcome)
    alg.compute_returns(obs)
    with recorder:
        alg._learn()
    assert recorder.waits == []
    alg.schedule = "adaptive"
    with recorder:
        alg._learn()
    assert len(recorder.waits) == 6


@pytest.mark.parametrize("on_host", [True, False])
def test_a_non_finite_gradient_is_skipped_and_counted(on_host):
    runner = make_runner(**REPLAY)
    set_on_host(runner, on_host)
    poison = iter([1, torch.nan, 1, 1, torch.inf, 1])
    next(runner.alg.critic.parameters()).register_hook(lambda grad: grad * next(poison))
    with pytest.warns(UserWarning, match="non-finite gradients"):
        metrics = train(runner, 1)[1]
    assert metrics["Optimizer/skipped_steps"] == 2
    assert flat_weights(runner).isfinite().all() and torch.tensor(list(metrics.values())).isfinite().all()


def test_a_stale_action_of_no_weight_leaves_the_gradient_finite():
    log_ratios = torch.tensor([200.0, 0.0], requires_grad=True)
    loss, _ = clipped_surrogate(log_ratios, torch.tensor([0.0, 1.0]), 0.2)
    loss.backward()
    assert log_ratios.grad.tolist() == [0, -0.5]


@pytest.mark.filterwarnings("ignore:.*(non-finite|NaN)")
@pytest.mark.parametrize("on_host", [True, False])
def test_a_non_finite_observation_harms_neither_weights_nor_normalisers(on_host):
    runner = make_runner(**REPLAY)
    set_on_host(runner, on_host)
    runner.env.position[3, 0] = torch.nan
    seen = torch.cat([step["obs"]["policy"] for step in collect(runner)])
    assert update(runner)["Optimizer/skipped_steps"] > 0
    torch.testing.assert_close(runner.alg.actor.obs_normalizer.mean, seen[seen.isfinite().all(1)].mean(0))
    assert train(runner, 4)[1]["Optimizer/skipped_steps"] == 0
    assert flat_weights(runner).isfinite().all()


@pytest.mark.parametrize(("critic_reads_it", "critic_count"), [(False, 96), (True, 0)])
@pytest.mark.filterwarnings("ignore:.*non-finite")
def test_an_infinite_group_stops_only_the_normalisers_that_read_it(critic_reads_it, critic_count):
    class Infinite(PointEnv):
        def get_observations(self):
            return super().get_observations().set("extra", torch.full((self.num_envs, 2), torch.inf))

    groups = {"actor": ["policy"], "critic": ["policy", "extra"] if critic_reads_it else ["policy"]}
    runner = make_runner(Infinite(), top={"obs_groups": groups})
    train(runner, 1)
    assert (runner.alg.actor.obs_normalizer.count, runner.alg.critic.obs_normalizer.count) == (96, critic_count)


@pytest.mark.parametrize("options", [{}, {"estimator": "monte_carlo"}, {"normalize_returns": True}])
def test_a_nan_reward_in_every_rollout_is_reported_and_learning_goes_on(options):
    runner = make_runner(Faulty(), **options)
    before = runner.alg.actor.mlp[0].weight.clone()
    with pytest.warns(UserWarning, match="NaN or infinite rewards"):
        metrics = train(runner, 2)[1]
    assert (metrics["Policy/non_finite_rewards"], metrics["Optimizer/skipped_steps"]) == (8, 0)
    assert not runner.alg.storage.fields["advantages"][:, 0].any()
    assert flat_weights(runner).isfinite().all() and not torch.equal(runner.alg.actor.mlp[0].weight, before)


def test_the_faults_of_all_parts_of_a_rollout_are_counted():
    runner = make_runner(Faulty(), steps=64, updates_per_rollout=2)
    with pytest.warns(UserWarning, match="NaN or infinite rewards"):
        assert train(runner, 1)[1]["Policy/non_finite_rewards"] == 64


def train_rank(rank, folder):
    torch.set_num_threads(1)
    env = PointEnv(seed=rank, pay=10, box=(math.inf, 1.2)[rank])  # Only the second rank sees failures.
    runner = make_runner(env, seed=rank, gamma=0.8, horizon_stretch=2.0, noise_warm_up=5, **REPLAY)
    # The stock runner allows only NCCL, so join the ranks by hand.
    torch.distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    alg = runner.alg
    alg.is_multi_gpu, alg.gpu_global_rank, alg.gpu_world_size = True, rank, 2
    alg.broadcast_parameters()
    start = torch.nn.utils.parameters_to_vector(alg.actor.parameters()).detach()
    _, metrics = train(runner, 3)
    end = torch.nn.utils.parameters_to_vector([*alg.actor.parameters(), *alg.critic.parameters()]).detach()
    torch.save((start, end, alg.learning_rate, alg._targets.spread, metrics["Policy/gamma"]), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_keep_the_same_weights_rate_and_discount(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [multiprocessing.get_context("spawn").Process(target=train_rank, args=(i, tmp_path)) for i in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
        rank.kill()
    start, first, first_rate, spread, first_gamma = torch.load(tmp_path / "0.pt")
    _, second, second_rate, _, second_gamma = torch.load(tmp_path / "1.pt")
    assert torch.equal(first, second) and first_rate == second_rate != 1e-3
    assert first_gamma == second_gamma > 0.81
    assert spread > 1  # Or the critic's last layer would not have depended on it.
    assert not torch.equal(first[: len(start)], start)
