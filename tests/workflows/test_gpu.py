"""The GPU's code path: on a GPU where there is one, and on Warp's CPU device elsewhere."""

import json
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rl_ext import PPOVtrace
from rl_ext.algorithms.targets import chunk_size
from rl_ext.cli import bench
from rl_ext.cli.train import open_session
from rl_ext.configs import RECIPES
from rl_ext.cuda_graph import Branches, Graphed
from rl_ext.envs.checks import OnMeta
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.runs.run_folder import open_run
from rl_ext.sim.native import NativeSim
from rl_ext.training import collection

HAS_GPU = torch.cuda.is_available()
ROBOT_RECIPES = [name for name in RECIPES if name != "gym"]
WAITING_OPERATIONS = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "lift_fresh", "is_nonzero")


def flags(name, tiny_run, teachers, out):
    given = [f"--init={tiny_run(teachers[name])}"] if name in teachers else []
    given += ["--algorithm.critic-warmup=1"] * name.endswith("steer")
    given += ["--motion", "builtin:walk"] * bool(RECIPES[name]().motion)
    device = "cuda" if HAS_GPU else "cpu"
    return [name, *given, "--backend=warp", f"--device={device}", "--num-envs=4", "--steps-per-env=4", f"--out={out}"]


@pytest.mark.parametrize("name", ROBOT_RECIPES)
def test_every_robot_recipe_trains_and_resumes_on_warp(name, rl_ext, tiny_run, teachers, tmp_path):
    iterations = 18 if HAS_GPU else 2  # A GPU needs 64 steps to reach its last graph.
    rl_ext("train", *flags(name, tiny_run, teachers, tmp_path), "--iterations", iterations)
    before = open_run(str(tmp_path)).data["actor_state_dict"]
    rl_ext("train", *flags(name, tiny_run, teachers, tmp_path), "--iterations", iterations // 2, "--resume")
    after = open_run(str(tmp_path))
    assert after.iteration == iterations * 3 // 2
    weights = [key for key in before if key.endswith("weight")]
    assert any(not torch.equal(before[key], after.data["actor_state_dict"][key]) for key in weights)


class Waits(TorchDispatchMode):
    """Records the operations that on a GPU would wait for the host, or copy from it."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        indices = args[1] if "index" in func.__name__ and isinstance(args[1], list | tuple) else ()
        masks = any(index is not None and index.dtype == torch.bool for index in indices)
        if masks or any(name in func.__name__ for name in WAITING_OPERATIONS):
            self.found.append(func.__name__)
        return func(*args, **(kwargs or {}))


def test_the_guard_sees_a_copy_from_the_host():
    values = torch.ones(3)
    for waiting in (lambda: values[[0, 2]], lambda: values[values > 0], lambda: torch.tensor([1.0])):
        with Waits() as waits:
            waiting()
        assert waits.found


@pytest.mark.parametrize(
    "waiting",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.numpy(),
        lambda x: x.cpu(),
        lambda x: torch.equal(x, x),
        lambda x: x.allclose(x),
        lambda x: x.long().bincount(),
        lambda x: x.repeat_interleave(x.long()),
    ],
)
def test_meta_tensors_see_a_wait(waiting):
    values = torch.ones(3)
    with OnMeta(), pytest.raises((RuntimeError, TypeError)):
        waiting(values)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("g1-track", "--task.observations.joint-pos.history=3 --task.observations.up.delay 0 2"),
        ("g1-velocity", "--presets rough height-scan"),
        ("g1-touch", ""),
        ("g1-rise", ""),
        ("g1-tokens", "--task.terminations.knee.kind=rl_ext:Touches --task.terminations.knee.bodies=left_knee_link"),
    ],
)
def test_the_step_never_waits_for_the_host_and_follows_its_device(name, more, tiny_run, teachers, tmp_path):
    noisy = ["--env.sensor-noise=1", "--env.action-delay=1", *more.split()]
    env = open_session([*flags(name, tiny_run, teachers, tmp_path), *noisy]).make_env()
    actions = torch.zeros_like(env.sim.ctrl)
    # A tensor made without naming its device would land on "meta", and fail beside the others.
    with Waits() as waits, torch.device("meta"):
        for _ in range(3 if HAS_GPU else 17):
            obs, *_ = env.step(actions)
    assert waits.found == []
    assert all(group.device == actions.device for group in obs.values())
    if not HAS_GPU:  # A GPU's own graph capture refuses a wait.
        with OnMeta():
            for _ in range(16):
                env.step(actions)


def test_branches_see_the_work_before_them_and_end_before_the_work_after():
    source = torch.zeros(100_000, device="cuda" if HAS_GPU else "cpu")
    targets, branches = source.new_zeros(6, len(source)), Branches(source.device)

    def step():
        source.add_(1)
        branches([partial(target.add_, source, alpha=i) for i, target in enumerate(targets)])
        return targets.sum(0)

    graph = Graphed(step, source.device)
    for count in range(1, 8):
        assert graph().unique().tolist() == [15 * count * (count + 1) / 2]


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_a_graph_does_what_its_function_does():
    total, step = torch.zeros(3, device="cuda"), torch.ones(3, device="cuda")
    graph = Graphed(lambda: total.add_(step) * 2, total.device)
    for count in range(1, 8):
        step.fill_(count)
        assert graph().tolist() == [count * (count + 1)] * 3


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("more", ["g1-track", "g1-track --hardware", "g1-velocity --hardware"])
def test_the_world_models_graphs_follow_new_rollouts_and_weights(more, tmp_path):
    small = ["--learner=world-model", "--num-envs=16", "--steps-per-env=4", "--iterations=12", f"--out={tmp_path}"]
    runner = open_session([*more.split(), *small]).make_runner()
    list(runner.iterations())
    alg = runner.alg
    torch.manual_seed(0)  # Lost commands are drawn anew.
    replayed = alg._transitions(), alg._lesson()
    assert all(gradient.any() for gradient in replayed[1].gradients)
    torch.manual_seed(0)
    with collection._fast_products():
        alg._clearance, *rest = alg._model_transitions()
        direct = alg._clearance, rest, alg._retrace()
    for found, expected in zip(tree_leaves(replayed), tree_leaves(direct), strict=True):
        assert (found - expected).norm() <= 0.01 * expected.norm()


def test_a_gpus_chunks_are_large_unless_the_observations_are():
    assert chunk_size(minibatch=4096, obs_size=200, device="cpu") == 4096
    assert chunk_size(minibatch=4096, obs_size=200, device="cuda:1") == 65536
    assert chunk_size(minibatch=4096, obs_size=3 * 128 * 128, device="cuda") == 4096


def test_bench_reports_the_rates_of_the_clock_that_it_reads(rl_ext, monkeypatch):
    """On a clock that only these three advance, a step costs 4 s of physics and 1 of the task, and an update 24."""
    now = [0.0]

    def costing(owner, name, seconds):
        function = getattr(owner, name)

        def call(*args, **kwargs):
            now[0] += seconds
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, call)

    costing(NativeSim, "bare_step", 4)
    costing(RobotEnv, "step", 1)
    costing(PPOVtrace, "update", 24)
    for module in (bench, collection):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    report = json.loads(rl_ext("bench", "--device=cpu", "--num-envs", 8, "--threads", 1, "--seconds=1", "--json"))
    rates = [report[f"{name}_steps_per_s"] for name in ("physics", "env", "train")]
    assert rates == pytest.approx([8 / 4, 8 / 5, 8 / (5 + 24 / 8)])
    shares = [report[f"{part}_share"] for part in ("physics", "task", "acting", "learning")]
    assert shares == pytest.approx([4 / 8, 1 / 8, 0, 3 / 8])


def test_bench_does_not_split_the_time_of_overlapped_work(rl_ext):
    flags = ["--device=cpu", "--num-envs", 8, "--train=g1-track --overlap", "--seconds=0.01", "--json"]
    figures = {name for name in json.loads(rl_ext("bench", *flags)) if name.endswith(("_per_s", "_share"))}
    assert figures == {"physics_steps_per_s", "env_steps_per_s", "train_steps_per_s"}
