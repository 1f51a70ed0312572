"""Exports for robots' runtimes, loaded by an independent copy of their rules where there is one."""

import importlib
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml

from rl_ext import api, terms
from rl_ext.errors import UsageError

STEPS = 70  # Past the stand, and past the steps at which Unitree's runtime rounds its frame down.


@pytest.fixture
def runtimes(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared)
    return importlib.import_module("runtimes")


def targets_of(robot, clip):
    """Return the targets that a loaded policy sends for a set series of states, with no physics between them."""
    rng = np.random.default_rng(0)
    memory = np.zeros((1, *robot.shapes["memory"]), np.float32)
    sent = []
    for step in range(STEPS):
        qpos = clip[step] + rng.normal(0, 0.05, 36) * (step > 0)
        qpos[3:7] /= np.linalg.norm(qpos[3:7])
        qpos[:3] = 0
        inputs = {
            "qpos": qpos,
            "qvel": rng.normal(0, 0.3, 35),
            "memory": memory[0],
            "command": np.array([0.5, -0.1, 0.3]) * (step > 5),
            "reference": clip[np.minimum(step + np.array([0, 2, 6, 12, 24]), len(clip) - 1)],
        }
        feed = {name: inputs[name][None].astype(np.float32) for name in robot.shapes}
        targets, memory = robot.session.run(["joint_targets", "next_memory"], feed)
        sent.append(targets[0])
    return np.array(sent)


@pytest.mark.parametrize(
    ("format", "name", "switches"),
    [
        ("unitree", "g1-track", {}),
        ("unitree", "g1-velocity", {}),
        ("beyondmimic", "g1-track", {}),
        ("beyondmimic", "g1-track", {"clamp": True}),
        ("beyondmimic", "g1-track", {"plain": True}),
    ],
)
def test_a_runtime_sends_the_targets_of_our_own_file(runtimes, hardware_run, g1, tmp_path, format, name, switches):
    run = api.load(hardware_run(name, **switches))
    own = runtimes.judge.Robot(run.export(tmp_path / "own.onnx"))
    tracks = name == "g1-track"
    if format == "unitree":
        loaded = runtimes.Unitree(run.export(tmp_path / "folder", format=format), tracks)
    else:
        loaded = runtimes.BeyondMimic(run.export(tmp_path / "theirs.onnx", format=format))
    clip = loaded.clip() if tracks else np.tile(g1.standing, (STEPS, 1))

    expected = targets_of(own, clip)
    assert expected.std(0).min() > 0.003
    np.testing.assert_allclose(targets_of(loaded, clip), expected, atol=1e-3)
    assert not loaded.needs_odometry
    np.testing.assert_allclose(loaded.gains(), [g1.kp, g1.kd])
    np.testing.assert_allclose(clip[[0, -1], 7:], [g1.standing[7:]] * 2, atol=1e-6)


def test_the_plain_layout_is_the_bare_154_values_in_both_formats(hardware_run, tmp_path):
    run = api.load(hardware_run("g1-track", plain=True))
    session = onnxruntime.InferenceSession(run.export(tmp_path / "plain.onnx", format="beyondmimic"))
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["observation_names"] == "command,motion_anchor_ori_b,base_ang_vel,joint_pos,joint_vel,actions"
    assert metadata["observation_history_lengths"] == "1,1,1,1,1,1"

    folder = run.export(tmp_path / "folder", format="unitree")
    config = yaml.safe_load((folder / "params/deploy.yaml").read_text())
    assert [len(term["scale"]) for term in config["observations"].values()] == [58, 6, 3, 29, 29, 29]
    assert list(config["actions"]) == ["JointPositionAction"]

    # RoboJuDo holds step 0 until it is told to play, and the policy must balance meanwhile.
    obs = np.random.default_rng(0).normal(size=(1, 154)).astype(np.float32)
    actions = session.run(["actions"], {"obs": obs, "time_step": np.zeros((1, 1), np.float32)})[0]
    assert np.abs(actions).max() > 0.01
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(folder / "exported/policy.onnx").run(None, {"obs": obs})[0], actions
    )


def test_unitrees_files_hold_nothing_that_its_loader_misreads(rl_ext, hardware_run, tmp_path):
    said = rl_ext("export", hardware_run("g1-track"), "--format", "unitree", "--out", tmp_path)
    assert "from standing to standing" in said
    model = onnx.load(tmp_path / "exported/policy.onnx")
    assert model.ir_version <= 10
    assert all(
        dim.dim_value > 0
        for port in (*model.graph.input, *model.graph.output)
        for dim in port.type.tensor_type.shape.dim
    )
    motion = tmp_path / "params/motion.npz"
    with zipfile.ZipFile(motion) as archive, np.load(motion) as arrays:
        assert not any(entry.compress_type for entry in archive.infolist())
        assert all(array.dtype == np.float32 and array.flags.c_contiguous for array in arrays.values())

    rl_ext("export", hardware_run("g1-velocity"), "--format", "unitree", "--out", tmp_path)
    assert not motion.exists()


@pytest.mark.parametrize("name", ["g1-tokens", "g1-steer", "g1-vae-steer"])
def test_latent_policies_of_a_hardware_teacher_export(hardware_run, tmp_path, name):
    run = api.load(hardware_run(name))
    assert "hardware" in run.recipe.presets
    assert "torque_change" in run.recipe.task.rewards
    assert (run.export(tmp_path, format="unitree") / "exported/policy.onnx").exists()


@pytest.mark.parametrize(
    ("name", "flags", "fix"),
    [
        ("g1-velocity", ["--format", "beyondmimic"], "Use --format unitree"),
        ("g1-track", ["--format", "beyondmimic", "--motion", "builtin:gaits"], "Name one with --motion"),
        ("g1-track", ["--motion", "builtin:walk"], "add --format unitree"),
        ("g1-track", ["--format", "unitree"], "writes a folder"),
    ],
)
def test_what_does_not_fit_names_its_fix_and_writes_nothing(refusal, hardware_run, tmp_path, name, flags, fix):
    assert fix in refusal("export", hardware_run(name), "--out", tmp_path / "out.onnx", *flags)
    assert not list(tmp_path.iterdir())


def test_a_policy_with_odometry_is_sent_to_hardware(refusal, tmp_path):
    assert "--hardware" in refusal("export", "pretrained:g1-velocity", "--format", "unitree", "--out", tmp_path)


def test_a_strangers_folder_is_left_alone(refusal, hardware_run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "--overwrite" in refusal("export", hardware_run("g1-track"), "--format", "unitree", "--out", tmp_path)


class Compass(terms.Observation):
    def build(self, scene):
        return lambda sensed: 100 * sensed.root_quat_w


def test_a_walker_that_reads_its_heading_is_refused(tmp_path):
    recipe = api.recipe("velocity", hardware=True, device="cpu", iterations=40, num_envs=8, steps_per_env=4)
    run = api.train(recipe.with_terms(observations={"compass": Compass()}), out=tmp_path / "run", threads=1)
    with pytest.raises(UsageError, match="such as its heading"):
        run.export(tmp_path / "folder", format="unitree")
