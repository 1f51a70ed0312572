"""Runs that earlier releases wrote, and what those releases did. Never edit or regenerate the files in tests/stored."""

import json
import shutil
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch

from rl_ext import api
from rl_ext.cli.train import open_session
from rl_ext.configs import RECIPES
from rl_ext.policy.controller import Controller
from rl_ext.recipes import AGENTS, stored_recipe
from rl_ext.recipes.plain import differences
from rl_ext.runs import format_1
from rl_ext.runs.migrations import FORMAT
from rl_ext.runs.run_folder import open_run
from rl_ext.shipped import PRETRAINED
from rl_ext.sim.placement import Placement
from rl_ext.training.session import make_env

FOLDER = Path(__file__).parents[1] / "stored"
STORED = sorted(path.parent for path in FOLDER.glob("*/*/run.json"))
FORMAT_1_SETTINGS = json.loads((FOLDER / "format-1-behaviour" / "settings.json").read_text())


def test_every_recipe_has_a_stored_run_of_the_present_format():
    stored = [path for path in STORED if path.parent.name == f"format-{FORMAT}"]
    assert {open_run(path).recipe.name for path in stored} == set(RECIPES)
    assert {open_run(path).recipe.agent for path in stored} == set(AGENTS)


@pytest.mark.parametrize("run", STORED, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_acts_as_it_did_and_resumes(run, rl_ext, tmp_path):
    checkpoint = open_run(run)
    if run.name != "gym":
        controller = Controller.load(checkpoint)
        with np.load(run / "behaviour.npz") as stored:
            tensors = list(map(torch.from_numpy, stored.values()))
        inputs = tensors[: len(controller.input_names)]
        for actual, expected in zip(controller(*inputs), tensors[len(inputs) :], strict=False):
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    copy = shutil.copytree(run, tmp_path / "run")
    rl_ext("train", checkpoint.recipe.name, "--resume", "--iterations=1", "--device=cpu", "--threads=1", "--out", copy)
    assert open_run(copy).iteration == checkpoint.iteration + 1


@pytest.mark.parametrize("run", [*STORED, *sorted(PRETRAINED.glob("*.pt"))], ids=lambda r: f"{r.parent.name}/{r.name}")
def test_no_setting_of_a_stored_run_comes_from_todays_defaults(run):
    checkpoint = open_run(run)
    assert json.loads(checkpoint.data["config"]) == checkpoint.recipe.to_config()


def test_a_setting_that_a_run_lacked_keeps_its_old_meaning():
    recipe = api.load(FOLDER / "format-1" / "g1-track").recipe
    assert (recipe.max_kl, recipe.algorithm.critic_boost) == (None, 1)


@pytest.mark.parametrize("name", [run.name for run in STORED if run.parent.name == "format-1" and run.name != "gym"])
def test_a_released_pretrained_policy_gives_the_outputs_that_it_gave(name):
    with np.load(FOLDER / "format-1-behaviour" / "pretrained.npz") as stored:
        tensors = {key.split("/")[1]: torch.from_numpy(stored[key]) for key in stored if key.startswith(f"{name}/")}
    controller = Controller.load(open_run(f"pretrained:{name}"))
    targets, memory, *_ = controller(*(tensors[key] for key in controller.input_names))
    torch.testing.assert_close((targets, memory), (tensors["joint_targets"], tensors["next_memory"]), atol=1e-4, rtol=0)


def as_format_2(name, config):
    old = {"recipe": name, "config": json.dumps(config), "spent": {}, "robot": None}
    return stored_recipe(json.loads(format_1.to_format_2(old)["config"]))


# A GPU's defaults may differ from the released ones only by taking these values, which docs/benchmarks.md measures.
SHORT_ROLLOUTS = {"steps_per_env": 8, "algorithm.num_mini_batches": 16}
REHEARSED_FOR_A_GPU = {
    "g1-track": {
        "steps_per_env": 8,
        "max_kl": 0.08,
        "algorithm.learning_rate": 3e-3,
        "algorithm.critic_boost": 5.0,
        "algorithm.num_mini_batches": 8,
        "algorithm.lam": 0.6,
        "actor.hidden_dims": (128, 128),
        "actor.activation": "swish",
        "critic.hidden_dims": (128, 64),
        "critic.activation": "swish",
    },
    "g1-steer": SHORT_ROLLOUTS,
    "g1-vae-steer": SHORT_ROLLOUTS | {"max_kl": 0.06, "algorithm.gamma": 0.985, "algorithm.lam": 0.85},
}


@pytest.mark.parametrize("case", FORMAT_1_SETTINGS, ids=lambda case: f"{case['device']} {case['args'][:50]}")
def test_the_released_flags_give_the_settings_that_they_gave(case, monkeypatch, tmp_path):
    monkeypatch.setattr(Placement, "choose", lambda *_: Placement(torch.device(case["device"]), "native", 1))
    args = case["args"].split()
    learner = ["--learner=ppo"] * ("builtin:gaits" in args)  # A library's default is now the world model.
    recipe = open_session([*args, *learner, f"--out={tmp_path}"]).recipe
    now = recipe.to_config()
    changed = {phrase.split()[0] for phrase in differences(as_format_2(args[0], case["config"]).to_config(), now)}
    # Format 1 stored none of the first six. The last three now come from the model.
    expected = {"applied_presets", "init", "motion", "default_minutes", "default_steps", "init_std"}
    expected |= {"task.randomizations.mass.spread", "env.sim.max_contacts", "env.sim.max_constraints"}
    if "--init" in args:  # It now brings these.
        source = open_run(args[args.index("--init") + 1]).recipe.to_config()
        brought = differences({"task": source["task"]}, {"task": now["task"]})
        changed -= {path for path in changed if path.startswith("task.") and not any(path in b for b in brought)}
    if case["device"] == "cuda" and "steer" in args[0]:  # As many steps as on a CPU, where it was 16 times more.
        expected.add("algorithm.critic_warmup")
    if case["device"] == "cuda" and "library" not in recipe.presets:
        rehearsed = REHEARSED_FOR_A_GPU.get(args[0], {})
        changed -= {path for path, value in rehearsed.items() if attrgetter(path)(recipe) == value}
    assert changed <= expected


CALM = {
    "friction": (0.8, 0.8),
    "mass_spread": 0,
    "com_spread": 0,
    "push_speed": 0,
    "sensor_noise": 0,
    "action_delay": 0,
}
ONE_COMMAND = {"task": {"command_seconds": 1e9}}
STEP_CASES = {
    "track": ("g1-track", {}),
    "track-blind": ("g1-track", {"odometry": False}),
    "velocity": ("g1-velocity", ONE_COMMAND),
    "velocity-blind": ("g1-velocity", {"odometry": False, **ONE_COMMAND}),
    "prior": ("g1-prior", {"init": "pretrained:g1-tokens", "motion": "builtin:walk", "task": {"mirror": False}}),
    "steer": ("g1-steer", {"init": "pretrained:g1-prior", **ONE_COMMAND}),
}


@pytest.mark.parametrize("case", STEP_CASES)
def test_the_terms_give_the_released_observations_rewards_and_ends(case):
    with np.load(FOLDER / "format-1-behaviour" / "steps.npz") as stored:
        then = {key.partition("/")[2]: torch.from_numpy(stored[key]) for key in stored if key.startswith(f"{case}/")}
    name, changes = STEP_CASES[case]
    env = make_env(api.recipe(name, device="cpu", num_envs=4, env=CALM, **changes), "cpu", threads=1)
    env.sim.reset(torch.ones(4, dtype=torch.bool), then["qpos"], then["qvel"], then["qpos"][:, 7:])
    state = env.state()
    tracks = "frame" in state.variables
    next(value for key, value in state.variables.items() if key == "frame" or "command" in key).copy_(then["goal"])
    env._episodes.step_commands(state, state.commands)
    env.variation.draws.copy_(then["draws"])
    running = torch.ones(4, dtype=torch.bool)
    for step, actions in enumerate(then["actions"]):
        _, rewards, dones, extras = env.step(actions)
        assert torch.equal(dones[running], then["dones"][step, running])
        assert {f"obs/{group}" for group in extras["final_obs"].keys()} == {key for key in then if "obs/" in key}  # noqa: SIM118
        for group, seen in extras["final_obs"].items():
            # The bodies' errors now take the heading of the relative rotation, which differs by a milliradian.
            tolerance = 2e-3 if tracks and group == "privileged" else 2e-4
            torch.testing.assert_close(seen[running], then[f"obs/{group}"][step, running], atol=tolerance, rtol=0)
        if tracks or step:  # A foot's slip in the first step was taken from a guess of where it had been.
            torch.testing.assert_close(
                rewards[running], then["rewards"][step, running], atol=3e-4 if tracks else 1e-6, rtol=0
            )
        running &= ~dones
