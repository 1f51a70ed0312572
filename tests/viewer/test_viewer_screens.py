"""The video, the window and the refusals, through the command line."""

import os
import signal
import socket
import subprocess
import sys
import threading
from ctypes.util import find_library
from unittest import mock

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
import torch
import trimesh
from gymnasium.envs.classic_control import CartPoleEnv

from rl_ext import api
from rl_ext.motion.clip import Clip

needs_egl = pytest.mark.skipif(not find_library("EGL"), reason="needs EGL: apt install libegl1 libgl1-mesa-dri")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")

HOPPER = """
<mujoco>
  <asset><mesh name="hull" file="hull.stl"/></asset>
  <worldbody>
    <body name="base" pos="0 0 0.3">
      <freejoint/>
      <geom type="mesh" mesh="hull" group="3" rgba="1 0 0 1"/>
      <body name="foot"><joint name="ankle" axis="0 1 0"/><geom size="0.05" pos="0 0 -0.25" group="3"/></body>
    </body>
  </worldbody>
</mujoco>
"""
HOPPER_CFG = """
mjcf = "hopper.xml"
standing_height = 0.3
anchor = "base"
feet = ["foot"]
foot_phases = [0.0]
servos.ankle = { kp = 10, kd = 1, torque_limit = 10, action_scale = 0.5 }
"""


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with mock.patch.dict(os.environ):  # Drawing sets variables, which other tests must not inherit.
        yield


def frames_of(path):
    with imageio.get_reader(path) as reader:
        return np.array(list(reader.iter_data()), int)


def run_apart(*args, **env):
    command = [sys.executable, "-m", "rl_ext", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | env)


@needs_egl
def test_a_trackers_video_shows_a_moving_robot_and_its_ghost(rl_ext, tiny_run, tmp_path):
    assert "0.2 s" in rl_ext("play", tiny_run("g1-track"), "--video", tmp_path / "a.mp4", "--seconds", 0.2)
    frames = frames_of(tmp_path / "a.mp4")[:, 60:]  # Below the caption.
    assert len(frames) == 5
    assert (frames[-1].min(-1) > 150).sum() > 500  # The pale shell.
    assert (frames[-1, ..., 1] > frames[-1, ..., ::2].max(-1) + 10).sum() > 500  # The green ghost.
    assert (np.abs(frames[-1] - frames[0]).max(-1) > 40).sum() > 100
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


@needs_egl
def test_a_users_mesh_robot_is_filmed_for_as_long_as_its_clip(rl_ext, tmp_path):
    trimesh.creation.box((0.3, 0.2, 0.1)).export(tmp_path / "hull.stl")
    (tmp_path / "hopper.xml").write_text(HOPPER)
    (tmp_path / "hopper.toml").write_text(HOPPER_CFG)
    Clip("hop", np.tile([5, 5, 0.3, 1, 0, 0, 0, 0], (6, 1)), 60.0, ("ankle",)).save(tmp_path / "hop.npz")
    rl_ext("motion", "play", tmp_path / "hop.npz", "--robot", tmp_path / "hopper.toml", "--video", tmp_path / "a.mp4")
    frames = frames_of(tmp_path / "a.mp4")
    assert len(frames) == 3
    assert (frames[0, ..., 0] > frames[0, ..., 1] + 80).sum() > 5000  # The red hull.


def test_a_video_starts_late_on_the_same_episode_as_its_seed_gives(rl_ext, tiny_run, tmp_path):
    def film(name, *flags):
        rl_ext("play", tiny_run("gym"), "--video", tmp_path / f"{name}.mp4", *flags)
        return frames_of(tmp_path / f"{name}.mp4")[-1]

    whole = film("whole", "--seed", 1, "--seconds", 0.16)
    late = film("late", "--seed", 1, "--seconds", 0.04, "--start", 0.12)
    other = film("other", "--seed", 2, "--seconds", 0.16)
    assert (np.abs(late - whole) > 80).sum() < 10 < 100 < (np.abs(other - whole) > 80).sum()


@needs_egl
def test_a_run_is_filmed_from_a_thread_and_leaves_torch_as_it_was(tiny_run, tmp_path):
    run = api.load(tiny_run("g1-velocity"))
    state = torch.get_rng_state()
    thread = threading.Thread(target=run.play, kwargs={"video": str(tmp_path / "a.mp4"), "seconds": 0.04, "seed": 3})
    thread.start()
    thread.join()
    assert len(frames_of(tmp_path / "a.mp4")) == 1
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(api.UsageError, match="video"):
        run.play(vidoe="a.mp4")


@linux_only
@pytest.mark.slow
def test_a_gym_viewer_ends_on_sigterm(tiny_run):
    command = [sys.executable, "-m", "rl_ext", "play", tiny_run("gym"), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            assert any(line.startswith("Open http://127.0.0.1") for line in viewer.stdout)
            viewer.terminate()
            assert viewer.wait(60) == -signal.SIGTERM
        finally:
            viewer.kill()


def test_a_gym_video_shows_the_environments_picture(rl_ext, tiny_run, tmp_path):
    rl_ext("play", tiny_run("gym"), "--video", tmp_path / "a.mp4", "--seconds", 1)
    frames = frames_of(tmp_path / "a.mp4")
    assert frames.shape == (25, 400, 600, 3)
    assert (np.abs(frames[3, 60:] - frames[0, 60:]) > 40).any()


class Black(CartPoleEnv):
    def render(self):
        return np.zeros((64, 64, 3), np.uint8)


class Blind(CartPoleEnv):
    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self):
        super().__init__()


@pytest.mark.parametrize(("env", "words"), [(Black, "only black"), (Blind, "no render mode")])
def test_an_environment_with_nothing_to_show_gives_no_video(refusal, tiny_run, tmp_path, monkeypatch, env, words):
    run = tiny_run("gym")
    monkeypatch.setattr(gym.spec("CartPole-v1"), "entry_point", env)
    assert words in refusal("play", run, "--video", tmp_path / "a.mp4")
    assert not list(tmp_path.iterdir())


def test_a_missing_drawing_package_is_named(refusal, tiny_run, monkeypatch):
    run = tiny_run("gym")
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert "pip install" in refusal("play", run)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--video old.mp4", "exists"),
        ("--video a.gif", ".mp4"),
        ("--video nowhere/a.mp4", "no folder nowhere"),
        ("--video a.mp4 --seconds nan", "--seconds must"),
        ("--video a.mp4 --viewer native", "opens no viewer"),
        ("--video a.mp4 --motion absent.npz", "absent.npz"),
        ("--video a.mp4 --start -1", "--start must"),
        ("--video a.mp4 --seed -1", "--seed must"),
        ("--seconds 3", "Add --video"),
        ("--start 3", "Add --video"),
        ("--port 70000", "--port must"),
        ("--port 9000 --viewer native", "Drop --port"),
    ],
)
def test_mistakes_are_refused_and_change_no_file(refusal, tiny_run, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.mp4").write_text("mine")
    assert words in refusal("play", tiny_run("g1-track"), *flags.split())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@needs_egl
def test_a_start_past_the_end_names_the_length(refusal, g1, tmp_path):
    Clip("still", np.tile(g1.standing, (15, 1)), 30.0, tuple(g1.joint_names)).save(tmp_path / "still.npz")
    assert "only 0.50 s" in refusal(
        "motion", "play", tmp_path / "still.npz", "--video", tmp_path / "a.mp4", "--start", 2
    )
    assert not (tmp_path / "a.mp4").exists()


def test_a_taken_port_is_named(refusal, tiny_run):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"Port {port} is taken" in refusal("play", tiny_run("g1-velocity"), "--port", port)


@linux_only
@pytest.mark.parametrize("recipe", ["g1-velocity", "gym"])
def test_a_window_with_no_display_points_to_the_other_screens(refusal, tiny_run, recipe):
    assert "Drop --viewer native" in refusal("play", tiny_run(recipe), "--viewer", "native")


@linux_only
@pytest.mark.slow
def test_a_video_with_no_gl_driver_names_the_fix(tiny_run, tmp_path):
    no_driver = {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json"), "MUJOCO_GL": ""}
    result = run_apart("play", tiny_run("g1-velocity"), "--video", tmp_path / "a.mp4", **no_driver)
    assert result.returncode == 1
    assert "apt install" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
