"""Runs of the world-model learner, and a library's held-out and hopeless clips."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from rl_ext import api, terms
from rl_ext.errors import UsageError
from rl_ext.motion.library import Library
from rl_ext.motion.reference import Reference, standing_clip
from rl_ext.motion.sources import load_clips
from rl_ext.policy.controller import Controller
from rl_ext.policy.progress import Progress
from rl_ext.policy.trials import track, track_side_by_side
from rl_ext.runs.run_folder import open_run
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.world import World
from rl_ext.terms.start_sampler import StartSampler

TINY = {"iterations": 3, "num_envs": 8, "steps_per_env": 4, "device": "cpu"}
SMALL_MODEL = {"warm_up": 1, "model_dims": (8,), "model_batch": 16}


def trained(out, name="g1-track", **changes):
    return api.train(api.recipe(name, **TINY | changes), out=out, device="cpu", threads=1)


def weights(run, part="actor"):
    return open_run(run.path).data[f"{part}_state_dict"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("model") / "run", learner="world-model", algorithm=SMALL_MODEL)


@pytest.mark.parametrize(
    ("changes", "agent"),
    [
        ({}, "ppo"),
        ({"motion": "builtin:gaits"}, "world-model"),
        ({"hardware": True}, "world-model"),
        ({"hardware": True, "learner": "ppo"}, "ppo"),
        ({"hardware": True, "device": "cuda"}, "world-model"),
        ({"motion": "builtin:gaits", "device": "cuda"}, "world-model"),
        ({"hardware": True, "algorithm": {"learning_rate": 1e-3}}, "ppo"),
        ({"hardware": True, "max_kl": 0.1}, "ppo"),
        ({"hardware": True, "task": {"randomizations": {"late": terms.Latency()}}}, "ppo"),
        ({"init": "pretrained:g1-track", "motion": "builtin:gaits"}, "ppo"),
        ({"learner": "world-model", "device": "cuda"}, "world-model"),
    ],
)
def test_the_learner_is_chosen_by_the_run(changes, agent):
    assert api.recipe("g1-track", **{"device": "cpu"} | changes).agent == agent


def test_a_start_keeps_its_learner_unless_ppo_is_tuned(run):
    assert api.recipe("g1-track", init=run, algorithm={"learning_rate": 1e-4}).agent == "world-model"
    assert api.recipe("g1-track", init=run, algorithm={"clip_param": 0.1}).agent == "ppo"


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("g1-track", {"learner": "sac"}, "ppo or world-model"),
        ("gym", {"learner": "world-model"}, "no plain actor"),
        ("g1-track", {"learner": "world-model", "overlap": True}, "needs PPO"),
        ("g1-track", {"learner": "world-model", "task": {"observations": {"up": {"delay": (0, 1)}}}}, "delayed obs"),
        ("g1-track", {"held_out": "run*"}, "matches no clip"),
        ("g1-track", {"held_out": "*"}, "matches every clip"),
        ("g1-velocity", {"held_out": "*"}, "follows no clip"),
    ],
)
def test_what_cannot_work_is_refused(name, changes, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        trained(tmp_path, name, **changes)


def test_the_played_weights_are_a_mean_of_the_learners(run):
    played, learning = weights(run)["mlp.4.weight"], weights(run, "learner")["4.weight"]
    assert 0 < (played - learning).abs().max() < 1e-3


def test_a_run_resumes_and_exports(run, tmp_path, rl_ext):
    first = trained(tmp_path / "run", learner="world-model", algorithm=SMALL_MODEL)
    assert torch.equal(weights(first)["mlp.0.weight"], weights(run)["mlp.0.weight"])
    rl_ext("train", "g1-track", "--out", first.path, "--resume", "--iterations=2", "--threads=1")
    assert open_run(first.path).data["updates"] == 5
    assert api.load(first).export(tmp_path / "policy.onnx").is_file()


def test_each_learner_goes_on_from_the_others_actor(run, tmp_path):
    by_ppo = trained(tmp_path / "ppo", init=run, learner="ppo", iterations=1, algorithm={"learning_rate": 1e-12})
    back = trained(tmp_path / "back", init=by_ppo, learner="world-model", iterations=1)
    assert (by_ppo.recipe.agent, back.recipe.agent) == ("ppo", "world-model")
    for later in (by_ppo, back):
        torch.testing.assert_close(weights(later)["mlp.0.weight"], weights(run)["mlp.0.weight"])


def test_a_start_takes_the_model_and_learns_at_once(run, tmp_path):
    tuned = trained(tmp_path, init=run, iterations=1)
    assert not torch.equal(weights(tuned)["mlp.4.weight"], weights(run)["mlp.4.weight"])
    assert torch.equal(*(weights(each, "dynamics")["input_normalizer._mean"] for each in (run, tuned)))


def test_it_teaches_a_student(run, tmp_path):
    student = trained(tmp_path, "g1-tokens", init=run, motion="builtin:walk", iterations=1)
    assert torch.equal(weights(student, "teacher")["mlp.0.weight"], weights(run)["mlp.0.weight"])


def test_held_out_clips_are_scored_and_not_learned(g1, tmp_path):
    (walk,) = load_clips(["builtin:walk"], g1)
    for name, frames in (("learned", 101), ("test_a", 26), ("test_b", 51)):
        replace(walk, qpos=walk.qpos[:frames], fps=50).save(tmp_path / f"{name}.npz")
    run = trained(tmp_path / "run", motion=tmp_path / "*.npz", held_out="test_*", held_out_minutes=1e-9)
    assert len(open_run(run.path).data["statistics"]["failure_counts"]) == 4  # The learned clip's half-seconds.
    points = json.loads((run.path / "run.json").read_text())["held_out"]
    assert [point["iteration"] for point in points] == [1, 2, 3]
    assert all(set(point["failed"]) <= {"test_a", "test_b"} and point["relative_mm"] > 0 for point in points)
    assert api.recipe("g1-track", init=run).held_out == ("test_*",)


def test_clips_side_by_side_score_as_they_do_alone(g1):
    controller = Controller.load(open_run("pretrained:g1-track"))
    (walk,) = load_clips(["builtin:walk"], g1)
    floating = replace(walk, qpos=walk.qpos[:80] + np.float32([0, 0, 0.5] + [0] * 33))
    references = [Reference.of(clip) for clip in (replace(walk, qpos=walk.qpos[:300]), floating)]
    together = [tally.scores() for tally in track_side_by_side(controller, "reference", references, 0)]
    assert [scores["success_ignoring_drift"] for scores in together] == [1, 0]
    alone = track(controller, "reference", references[0], 1, 0, Progress("", 1)).scores()
    assert together[0]["relative_mm"] == pytest.approx(alone["relative_mm"], abs=2)


def test_copies_are_mirrored_and_faster_in_training_only(g1):
    (walk,) = load_clips(["builtin:walk"], g1)
    term = terms.MotionReference(mirror=True, speeds=(2.0,))
    assert [clip.duration / walk.duration for clip in term.clips(terms.Scene(World(g1), [walk]))] == [1, 1, 0.5, 0.5]
    assert term.clips(terms.Scene(World(g1), [walk], training=False)) == [walk]


def test_a_restyled_copy_stands_near_the_floor_on_flat_feet_or_on_tiptoe(g1):
    standing = standing_clip(g1)
    long = replace(standing, qpos=standing.qpos[[0] * 400], fps=50)
    original, *copies = terms.MotionReference(speeds=(1.0,) * 200, restyle=1).clips(terms.Scene(World(g1), [long]))
    assert original is long
    poses = np.array([clip.qpos[200] for clip in copies])
    before, after = (forward_kinematics(g1, each, g1.feet) for each in (standing.qpos[:1], poses))
    floats = after.sole_height.min(1) - before.sole_height.min()
    assert -0.07 < floats.min() < -0.005 and 0.03 < floats.max() < 0.08  # -2 to 3.4 cm, and a wander of 1.6.
    toes_down = 2 * np.arcsin(after.quat[:, :, 2]).mean(1)  # rad
    assert abs(np.quantile(toes_down, 0.25)) < 0.05 and 0.27 < np.quantile(toes_down, 0.9) < 0.4
    assert 0.02 < (after.pos[:, 0, 1] - poses[:, 1]).std() < 0.05  # m: a hip's roll of 0.046 rad moves its foot.
    knee, elbow = (7 + g1.joint_names.index(f"left_{name}_joint") for name in ("knee", "elbow"))
    assert poses[:, knee].min() < 0.35 and np.quantile(poses[:, knee], 0.9) < 0.75
    assert 0.4 < np.ptp(poses[:, elbow]) <= 0.6


def test_a_restyled_copy_slides_smoothly(g1):
    standing = standing_clip(g1)
    long = replace(standing, qpos=standing.qpos[[0] * 3000], fps=50)
    _, *copies = terms.MotionReference(speeds=(1.0,) * 20, restyle=1).clips(terms.Scene(World(g1), [long]))
    velocities = np.diff([clip.qpos[:, :2] for clip in copies], axis=1) * 50
    speeds = velocities.std((1, 2))
    assert speeds.min() < 0.04 and speeds.max() == pytest.approx(0.25 * 0.76, abs=0.04)
    assert abs(np.diff(velocities, axis=1)).max() < 0.1


def test_a_half_second_that_always_fails_is_set_aside(g1):
    (walk,) = load_clips(["builtin:walk"], g1)
    scene = terms.Scene(World(g1))
    sampler = StartSampler(scene, Library.from_clips([replace(walk, qpos=walk.qpos[:151], fps=50)], 24), 0.5)
    frames = torch.tensor([80] * 30 + [130] * 30 + [149] * 30)  # The last half-second is failed as often as passed.
    nothing = scene.constant(sampler.no_counts)

    def attempts_at(progress):
        state = terms.State(scene, torch.zeros(90, 36), torch.zeros(90, 35), variables={"frame": frames})
        state.progress = torch.tensor(progress)
        return sampler.attempted(nothing, state, frames != 149)

    assert sampler.set_aside(attempts_at(0.1)) == {}
    assert sampler.set_aside(attempts_at(0.5)) == {"walk": [1.5]}
    starts = sampler.draw(nothing, 2000, attempts_at(0.5))
    assert set((starts // 25).tolist()) == {0, 1, 4, 5}
