"""The shipped tokens, prior and VAE of g1-general: as clips, as the action of any task, and in other simulators."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from rl_ext import TokenActor, VAEActor, api
from rl_ext.algorithms.latent_ppo import read_actor
from rl_ext.hosts.latent_agent import LatentAgent
from rl_ext.motion.reference import Reference
from rl_ext.motion.sources import load_clips
from rl_ext.policy.controller import Controller
from rl_ext.policy.trials import pose_errors
from rl_ext.runs.run_folder import open_run
from rl_ext.training.session import make_env

TOKENS, PRIOR, VAE = (f"pretrained:g1-general-{name}" for name in ("tokens", "prior", "vae"))
TINY = {"iterations": 1, "num_envs": 8, "steps_per_env": 4, "device": "cpu"}


@pytest.fixture(scope="module")
def walk(tmp_path_factory, g1):
    clip = load_clips(["builtin:walk"], g1)[0]
    path = tmp_path_factory.mktemp("clips") / "walk.npz"
    replace(clip, qpos=clip.qpos[:150]).save(path)
    return path


@pytest.fixture(scope="module")
def encoded(walk):
    return api.load(TOKENS).encode(walk)


@pytest.mark.parametrize("run", [TOKENS, VAE])
def test_they_track_through_their_latent(run, walk):
    scores = api.load(run).evaluate(walk, trials=2)
    assert scores["success_ignoring_drift"] == 1 and scores["relative_mm"] < 30


def test_tokens_alone_give_the_clip_back_through_any_run_with_that_decoder(encoded, walk, g1, tmp_path):
    encoded.save(tmp_path / "tokens.npz")
    poses = api.load(PRIOR).decode(api.TokenClip.load(tmp_path / "tokens.npz"))
    wanted = Reference.of(load_clips([str(walk)], g1)[0]).qpos
    assert pose_errors(g1, poses.astype(float), wanted).relative.mean() < 0.03
    shuffled = replace(encoded, tokens=np.random.default_rng(0).permutation(encoded.tokens))
    assert pose_errors(g1, api.load(PRIOR).decode(shuffled).astype(float), wanted).relative.mean() > 0.05


def test_the_command_line_encodes_and_never_overwrites(rl_ext, refusal, encoded, walk, tmp_path):
    out = tmp_path / "tokens.npz"
    assert f"{len(encoded.tokens)} steps of 10 tokens" in rl_ext("tokens", "encode", walk, "--out", out)
    np.testing.assert_array_equal(api.TokenClip.load(out).tokens, encoded.tokens)
    assert "exists" in refusal("tokens", "encode", walk, "--out", out)
    assert "holds no tokens" in refusal("tokens", "play", walk)
    assert "another decoder" in refusal("tokens", "play", out, "--run", "pretrained:g1-tokens")
    assert "has no tokens" in refusal("tokens", "play", out, "--run", "pretrained:g1-general")
    assert "Name one" in refusal("tokens", "encode", "builtin:gaits", "--out", tmp_path / "all.npz")
    assert "Only a g1-tokens run" in refusal("tokens", "encode", walk, "--run", PRIOR, "--out", tmp_path / "all.npz")


@pytest.mark.parametrize(
    "damage",
    [
        {"tokens": np.full((3, 10), 125)},
        {"tokens": np.full((3, 10), 0.5)},
        {"tokens": np.zeros((3, 7))},
        {"pose": np.ones(3)},
    ],
)
def test_tokens_that_do_not_fit_are_refused(encoded, damage):
    with pytest.raises(api.UsageError, match="must be"):
        api.load(TOKENS).decode(replace(encoded, **damage))


def test_the_prior_is_told_no_task():
    assert Controller.load(open_run(PRIOR)).input_names == ["qpos", "qvel", "memory", "noise"]


@pytest.mark.parametrize(("source", "agent"), [(PRIOR, "token-ppo"), (VAE, "vae-ppo")])
@pytest.mark.parametrize("name", ["g1-touch", "g1-rise", "g1-velocity"])
def test_any_task_takes_either_latent(name, source, agent, tmp_path):
    run = api.train(api.recipe(name, init=source, **TINY), out=tmp_path, device="cpu", threads=1)
    assert run.recipe.agent == agent
    before, after = read_actor(source), open_run(tmp_path).data["actor_state_dict"]
    assert torch.equal(before["decoder.mlp.0.weight"], after["decoder.mlp.0.weight"])


@pytest.mark.parametrize("hardware", [False, True])
def test_a_skill_meets_the_same_world_in_any_action_space(hardware):
    plain, latent = (api.recipe("g1-touch", init=init, hardware=hardware, device="cpu") for init in (None, PRIOR))
    assert ("delay" in latent.task.randomizations) == hardware
    for part in ("rewards", "terminations", "randomizations"):
        assert getattr(latent.task, part) == getattr(plain.task, part)


def test_the_adapter_gives_what_our_own_environment_does():
    recipe = api.recipe("g1-touch", init=PRIOR, **TINY)
    recipe = recipe.replace(env={"episode_seconds": 0.1})
    recipe = recipe.with_terms(randomizations=dict.fromkeys(recipe.task.randomizations))
    env = make_env(recipe, "cpu", threads=1)
    agent = LatentAgent(PRIOR)
    assert agent.joint_names == env.scene.robot.joint_names
    np.testing.assert_allclose(agent.kp, env.scene.robot.kp, rtol=1e-6)
    adapter = agent.adapter(env.num_envs)
    obs = env.get_observations()
    for _ in range(12):
        torch.testing.assert_close(adapter.state(env.sim.qpos, env.sim.qvel), obs["state"], atol=1e-5, rtol=0)
        actions = torch.randn(env.num_envs, 29)
        targets = adapter.joint_targets(actions)
        obs, _, dones, _ = env.step(actions)
        torch.testing.assert_close(targets[~dones], env.worlds["joint_targets"][~dones])
        adapter.reset(dones)


@pytest.mark.parametrize(("source", "actor_class"), [(PRIOR, TokenActor), (VAE, VAEActor)])
def test_a_goal_of_any_width_starts_with_no_effect(source, actor_class):
    options = {name: value for name, value in LatentAgent(source).actor_cfg().items() if name != "class_name"}
    obs = TensorDict({"state": 0.1 * torch.randn(5, 198), "goal": torch.randn(5, 11)}, [5])
    actions = []
    for groups in (["state"], ["state", "goal"]):
        actor = actor_class(obs, {"actor": groups}, "actor", 29, **options)
        actor.start_from(read_actor(source))
        actions.append(actor(obs))
    torch.testing.assert_close(*actions, atol=1e-4, rtol=0)


@pytest.mark.parametrize("source", ["pretrained:g1-prior", "pretrained:g1-general", TOKENS])
def test_only_an_agent_with_no_task_goes_to_another_simulator(source):
    with pytest.raises(api.UsageError, match="told no task"):
        LatentAgent(source)


@pytest.mark.slow
@pytest.mark.parametrize("source", [PRIOR, VAE])
def test_the_example_of_a_plain_vec_env(source, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "latent_vec_env.py"
    subprocess.run([sys.executable, example, source, "1"], cwd=tmp_path, check=True, capture_output=True)
    (saved,) = tmp_path.rglob("model_*.pt")
    assert torch.equal(read_actor(saved)["decoder.mlp.0.weight"], read_actor(source)["decoder.mlp.0.weight"])
