"""The physics and the commands that a policy is scored in."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest

from rl_ext import api
from rl_ext.cli import main
from rl_ext.motion.reference import Reference
from rl_ext.policy.controller import Controller
from rl_ext.policy.own_episodes import own_env
from rl_ext.policy.rollout import Rollout, on_the_floor
from rl_ext.policy.soles import with_whole_soles
from rl_ext.runs.run_folder import open_run
from rl_ext.sim.robot import Robot
from rl_ext.sim.world import World

EXAMPLES = Path(__file__).parents[2] / "examples"


def stiff_run(folder, kp):
    """Return an untrained quadruped whose servos need fine time steps, and which trained in 40 an action."""
    shutil.copy(EXAMPLES / "quadruped.xml", folder)
    config = (EXAMPLES / "quadruped.toml").read_text()
    (folder / "robot.toml").write_text(config.replace("kp = 30", f"kp = {kp}").replace("limit = 25", "limit = 1e9"))
    changes = {"num_envs": 4, "iterations": 1, "steps_per_env": 4, "init_std": 0.01, "env": {"sim": {"substeps": 40}}}
    recipe = api.recipe("g1-velocity", robot=str(folder / "robot.toml"), **changes)
    return api.train(recipe, out=folder / "run", device="cpu", threads=1).path


def test_diverged_trials_fail_and_get_one_message_of_ours(scores, tmp_path):
    run = stiff_run(tmp_path, kp=3e6)
    result = scores(run, "--trials=4")
    assert result["diverged"] == 4 and result["success"] == result["stayed_up"] == 0
    assert {failure["rule"] for failure in result["failures"]} == {"diverged"}

    # In a process of its own, since MuJoCo prints from C, and warns of each thing only once.
    (tmp_path / "empty").mkdir()
    command = [sys.executable, "-m", "rl_ext", "eval", run, "--trials=4"]
    done = subprocess.run(command, cwd=tmp_path / "empty", capture_output=True, text=True, check=True)
    assert "warning" not in (done.stdout + done.stderr).lower()
    assert done.stdout.count("The physics diverged") == 1 and "diverged 4" in done.stdout
    assert not any((tmp_path / "empty").iterdir())


def test_eval_takes_at_least_the_runs_own_substeps(scores, tmp_path):
    run = stiff_run(tmp_path, kp=3000)
    result = scores(run, "--trials=1")
    assert result["diverged"] == 0 and result["stayed_up"] == 1
    assert own_env(Controller.load(open_run(str(run))), [], 1).sim.model.opt.timestep == 0.02 / 40


def test_commands_come_from_the_runs_own_range(tmp_path, capsys, scores):
    limits = ["--task.command-low", "2", "0", "0", "--task.command-high", "3", "0", "0"]
    small = ["--num-envs=16", "--iterations=1", "--threads=1", "--device=cpu"]
    frozen = "--algorithm.learning-rate=1e-12"  # What one update on 256 steps does differs from one CPU to the next.
    main(["train", "g1-velocity", "--init=pretrained:g1-velocity", *limits, *small, frozen, f"--out={tmp_path}"])
    closing = capsys.readouterr().out
    assert "vx 2 to 3, vy 0 to 0, yaw rate 0 to 0" in closing
    result = scores(tmp_path, "--trials=2")
    assert result["command_low"] == [2, 0, 0] and result["command_high"] == [3, 0, 0]
    # The usual commands end at 1.1 m/s. Whether it stays up at these is chance, so its speed is the evidence.
    assert result["median_speed"] > 1.5 and float(re.search(r"median speed ([\d.]+)", closing)[1]) > 1.5


def test_only_the_g1s_training_feet_are_replaced(g1):
    quadruped = World(Robot.from_file(EXAMPLES / "quadruped.toml"))
    assert with_whole_soles(quadruped) is quadruped

    whole = with_whole_soles(World(g1)).robot
    assert len(whole.soles) == 14 and len(g1.soles) == 8
    assert whole.body_names == g1.body_names
    np.testing.assert_array_equal(whole.model.body_mass, g1.model.body_mass)
    upright = g1.standing[None] - 0.1 * np.eye(36)[2]
    assert on_the_floor(whole, upright)[0, 2] == pytest.approx(on_the_floor(g1, upright)[0, 2], abs=1e-3)


def test_each_step_moves_the_g1_as_the_reference_model_does(shared, walk):
    model = mujoco.MjModel.from_xml_path(str(shared / "g1" / "reference.xml"))
    model.geom_friction[model.geom_priority == 1, 0] = 0.7
    data = mujoco.MjData(model)
    reference = Reference.of(walk)
    rollout = Rollout(Controller.load(open_run("pretrained:g1-track")), 1, friction=np.array([0.7]))
    rollout.start(reference.qpos[0], reference.qvel[0])
    gaps = []
    for frame in range(100):
        data.qpos = rollout.sim.qpos[0]
        data.qvel = rollout.sim.qvel[0]
        rollout.step(reference=reference.window(frame))
        data.ctrl = rollout.sim.ctrl[0]
        mujoco.mj_step(model, data, 4)
        gaps.append(np.sqrt(np.square(data.qvel - rollout.sim.qvel[0].numpy()).mean()))
    assert np.mean(gaps) < 0.01  # rad/s
