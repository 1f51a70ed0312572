import json
import subprocess
import sys

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest

from rl_ext.configs import RECIPES
from rl_ext.deploy import export
from rl_ext.motion.sources import load_clips

LATENT_RECIPES = ["g1-tokens", "g1-prior", "g1-steer", "g1-vae", "g1-vae-steer"]
TINY = ["--iterations=1", "--num-envs=4", "--threads=1", "--device=cpu"]


@pytest.fixture
def exported(rl_ext, tmp_path):
    def run(source):
        rl_ext("export", source, "--out", tmp_path / "policy.onnx")
        return tmp_path / "policy.onnx"

    return run


def random_inputs(session):
    rng = np.random.default_rng(0)
    return {given.name: rng.random(given.shape, np.float32) for given in session.get_inputs()}


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "gym"])
def test_the_controller_keeps_the_contract(name, exported, tiny_run, g1):
    session = onnxruntime.InferenceSession(exported(tiny_run(name)))
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["joint_names"] == g1.joint_names and metadata["control_dt"] == 0.02
    assert len(metadata["kp"]) == len(metadata["kd"]) == 29
    shapes = {given.name: given.shape for given in session.get_inputs()}
    tracks = name in ("g1-track", "g1-tokens")
    goal = {"reference": [1, len(metadata["reference_offsets"]), 36]} if tracks else {"command": [1, 3]}
    goal = {} if name == "g1-rise" else goal
    assert all(shapes[key] == shape for key, shape in {"qpos": [1, 36], "qvel": [1, 35], **goal}.items())
    targets, memory = session.run(["joint_targets", "next_memory"], random_inputs(session))
    assert targets.shape == (1, 29) and list(memory.shape) == shapes["memory"]


def test_the_controller_bounds_its_actions_as_training_does(exported, tiny_run, g1):
    session = onnxruntime.InferenceSession(exported(tiny_run("g1-velocity")))
    inputs = random_inputs(session)
    inputs["memory"] *= 1e9
    (targets,) = session.run(["joint_targets"], inputs)
    assert np.abs((targets - g1.standing[7:]) / g1.action_scale).max() == pytest.approx(20)


@pytest.mark.parametrize("name", LATENT_RECIPES)
def test_the_goal_reaches_the_joints_only_through_the_latent(name, exported, tiny_run):
    graph = onnx.load(exported(tiny_run(name))).graph
    sources = {output: node.input for node in graph.node for output in node.output}

    def upstream(start, barrier):
        seen, todo = set(), [start]
        while todo:
            if (tensor := todo.pop()) not in seen and tensor != barrier:
                seen.add(tensor)
                todo += sources.get(tensor, ())
        return seen

    goals = {"reference", "command", "noise"}
    assert upstream("joint_targets", None) & goals
    assert not (upstream("joint_targets", "latent") | upstream("next_memory", "latent")) & goals


@pytest.mark.parametrize("odometry", ["--odometry", "--no-odometry"])
def test_only_a_controller_with_odometry_reads_position_and_velocity(rl_ext, tmp_path, odometry):
    rl_ext("train", "g1-track", *TINY, odometry, "--out", tmp_path / "run")
    printed = rl_ext("export", tmp_path / "run", "--out", tmp_path / "policy.onnx")
    assert ("odometry" in printed.splitlines()[-1]) == (odometry == "--odometry")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for name in ("qpos", "qvel"):
        inputs = random_inputs(session)
        before = np.hstack(session.run(None, inputs))
        inputs[name][0, :3] += 0.3
        assert np.array_equal(np.hstack(session.run(None, inputs)), before) == (odometry == "--no-odometry")


def test_a_model_that_differs_from_torch_is_not_written(refusal, tiny_run, tmp_path, monkeypatch):
    convert = export._to_onnx

    def convert_then_drift(policy, metadata):
        model = convert(policy, metadata)
        policy.module.actor.mlp[-1].bias += 0.1
        return model

    monkeypatch.setattr(export, "_to_onnx", convert_then_drift)
    assert "differs from torch" in refusal("export", tiny_run("g1-track"), "--out", tmp_path / "policy.onnx")
    assert not any(tmp_path.iterdir())


def test_export_leaves_someone_elses_file_alone(refusal, tiny_run, tmp_path):
    (tmp_path / "mine.onnx").write_text("precious")
    assert "--overwrite" in refusal("export", tiny_run("gym"), "--out", tmp_path / "mine.onnx")
    assert (tmp_path / "mine.onnx").read_text() == "precious"


@pytest.mark.parametrize("memory", [0, 8])
@pytest.mark.parametrize(("env_id", "kind"), [("CartPole-v1", np.int64), ("Pendulum-v1", np.float32)])
def test_gym_runs_are_scored_and_exported(rl_ext, exported, tmp_path, env_id, kind, memory):
    rl_ext("train", "gym", *TINY, "--env-id", env_id, "--memory", memory, "--out", tmp_path / "run")
    scores = json.loads(rl_ext("eval", tmp_path / "run", "--json", "--trials=1", "--seed=3"))
    session = onnxruntime.InferenceSession(exported(tmp_path / "run"))
    actions, *state = session.run(None, random_inputs(session))
    assert actions.dtype == kind and len(state) == bool(memory)
    assert scores["mean_return"] == pytest.approx(plain_return(session, env_id, seed=30_000), rel=1e-3)


def plain_return(session, env_id, seed):
    """Play one episode of the exported policy in Gymnasium, with none of our code."""
    env = gymnasium.make(env_id)
    obs, _ = env.reset(seed=seed)
    names = [given.name for given in session.get_inputs()]
    state = [np.zeros(given.shape, np.float32) for given in session.get_inputs()[1:]]
    total = 0.0
    while True:
        actions, *state = session.run(None, dict(zip(names, [obs[None], *state], strict=True)))
        obs, reward, terminated, truncated, _ = env.step(actions[0].reshape(env.action_space.shape))
        total += reward
        if terminated or truncated:
            return total


def test_eval_agrees_with_the_judge(rl_ext, exported, shared):
    clip = shared / "motions" / "clips" / "twist2_walk_001.npz"
    command = [sys.executable, shared / "judge.py", "track", exported("pretrained:g1-track"), clip, "--trials=4"]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = json.loads(rl_ext("eval", "pretrained:g1-track", "--motion", clip, "--json", "--trials=4"))
    assert ours["success"] == theirs["success"] == 1
    assert ours["relative_mm"] == pytest.approx(theirs["relative_mm"], rel=0.15)


def test_clip_names_stay_plain_text_in_the_table_and_the_plot(rl_ext, tiny_run, g1, tmp_path):
    clip = tmp_path / "[red]$\\x{$\x1b[2J.npz"
    load_clips(["builtin:walk"], g1)[0].save(clip)
    table = rl_ext("eval", tiny_run("g1-track"), "--motion", clip, "--trials=1", "--plot", tmp_path / "plot.png")
    assert "[red]" in table and "\x1b" not in table
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
