"""The GPU's code path: on a GPU where there is one, and on Warp's CPU device elsewhere."""

import json

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rl_ext.cli.commands import parse_train
from rl_ext.configs import RECIPES
from rl_ext.configs.recipe import RobotRecipe
from rl_ext.cuda_graph import Graphed
from rl_ext.runs.run_folder import open_run

HAS_GPU = torch.cuda.is_available()
ROBOT_RECIPES = [name for name, recipe in RECIPES.items() if issubclass(recipe, RobotRecipe)]
WAITING_OPERATIONS = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "lift_fresh", "is_nonzero")


def flags(name, tiny_run, out):
    recipe = RECIPES[name]
    given = [f"--init={tiny_run(source)}" for source in recipe.starts_from[:1]]
    given += ["--algorithm.critic-warmup=1"] * name.endswith("steer")
    given += ["--motion", "builtin:walk"] * bool(recipe.default_motion)
    device = "cuda" if HAS_GPU else "cpu"
    return [name, *given, "--backend=warp", f"--device={device}", "--num-envs=4", "--steps-per-env=4", f"--out={out}"]


@pytest.mark.parametrize("name", ROBOT_RECIPES)
def test_every_robot_recipe_trains_and_resumes_on_warp(name, rl_ext, tiny_run, tmp_path):
    iterations = 6 if HAS_GPU else 2  # A GPU needs a few to reach its graphs.
    rl_ext("train", *flags(name, tiny_run, tmp_path), "--iterations", iterations)
    before = open_run(str(tmp_path)).data["actor_state_dict"]
    rl_ext("train", *flags(name, tiny_run, tmp_path), "--iterations", iterations // 2, "--resume")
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


def test_the_guard_sees_a_wait():
    values = torch.ones(3)
    for waiting in (lambda: values.sum().item(), lambda: values[values > 0], lambda: torch.tensor([1.0])):
        with Waits() as waits:
            waiting()
        assert waits.found


@pytest.mark.parametrize("name", ["g1-track", "g1-velocity", "g1-tokens"])
def test_the_step_never_waits_for_the_host_and_follows_its_device(name, tiny_run, tmp_path):
    session, recipe = parse_train([*flags(name, tiny_run, tmp_path), "--env.sensor-noise=1", "--env.action-delay=1"])
    env = session.make_runner(recipe, log=False).env
    actions = torch.zeros_like(env.sim.ctrl)
    # A tensor made without naming its device would land on "meta", and fail beside the others.
    with Waits() as waits, torch.device("meta"):
        for _ in range(3 if HAS_GPU else 17):
            obs, *_ = env.step(actions)
    assert waits.found == []
    assert all(group.device == actions.device for group in obs.values())


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_a_graph_does_what_its_function_does():
    total, step = torch.zeros(3, device="cuda"), torch.ones(3, device="cuda")
    graph = Graphed(lambda: total.add_(step) * 2, total.device)
    for count in range(1, 8):
        step.fill_(count)
        assert graph().tolist() == [count * (count + 1)] * 3


def test_bench_reports_every_rate_and_where_the_time_goes(rl_ext):
    report = json.loads(rl_ext("bench", "--device=cpu", "--num-envs", 8, "--threads", 1, "--seconds=0.01", "--json"))
    assert all(report[f"{name}_steps_per_s"] > 0 for name in ("physics", "env", "train"))
    assert sum(value for name, value in report.items() if name.endswith("_share")) == pytest.approx(1)


def test_bench_does_not_split_the_time_of_overlapped_work(rl_ext):
    flags = ["--device=cpu", "--num-envs", 8, "--train=g1-track --overlap", "--seconds=0.01", "--json"]
    figures = {name for name in json.loads(rl_ext("bench", *flags)) if name.endswith(("_per_s", "_share"))}
    assert figures == {"physics_steps_per_s", "env_steps_per_s", "train_steps_per_s"}
