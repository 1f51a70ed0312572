"""The small robots that fail as public ones do, against the values in their expected.json."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

from rl_ext import api
from rl_ext.sim.robot import Robot
from rl_ext.sim.robot_checks import hold
from rl_ext.tasks.robots import load_robot


@pytest.fixture
def load(shared):
    return lambda name: load_robot(str(shared / "motions" / "failing" / "robots" / f"{name}.toml"))


def test_spare_hinges_are_left_out_and_named(load, g1):
    robot = load("g1_23_spare_hinges")
    assert robot.joint_names == load("g1_23").joint_names and len(robot.joint_names) == 23
    assert all(name in robot.notices[0] for name in set(g1.joint_names) - set(robot.joint_names))


def test_a_foot_on_the_shin_is_measured_at_its_sole(load):
    robot = load("foot_on_shin")
    data = mujoco.MjData(robot.model)
    data.qpos = robot.standing
    mujoco.mj_kinematics(robot.model, data)
    heights = data.xpos[robot.feet, 2] + (data.xmat[robot.feet, 6:] * robot.foot_points).sum(1)
    assert np.abs(heights).max() < 0.03 and data.xpos[robot.feet, 2].min() > 0.15


def test_geoms_that_are_paired_with_the_floor_are_soles(load):
    robot = load("contact_pairs")
    assert [robot.model.geom(sole).name for sole in robot.soles] == ["fl_sole", "fr_sole", "hl_sole", "hr_sole"]
    assert hold(robot, 1).stands


def test_a_ball_joint_is_passive(load):
    robot = load("ball_joint")
    assert len(robot.joint_names) == 12 and robot.nq == 23 and "tail" in robot.notices[0] and hold(robot, 1).stands


def test_a_plain_urdf_floats_and_keeps_its_feet(load):
    robot = load("plain_urdf")
    assert robot.nq == 7 + 8 and robot.model.body_mass.sum() == pytest.approx(7.76) and len(robot.soles) == 4


def test_joints_with_no_armature_get_a_notice_until_they_are_given_one(load):
    robot = load("no_armature")
    assert "have no armature, and chatter at this time step" in robot.notices[0]
    servos = {pattern: replace(servo, armature=0.03) for pattern, servo in robot.cfg.servos.items()}
    mended = Robot(replace(robot.cfg, servos=servos), robot.pack()["xml"], {})
    assert mended.notices == [] and hold(mended, 0.6, 0.15).top_speeds.max() < 20


@pytest.mark.parametrize("name", ["g1_23_spare_hinges", "light_trunk", "contact_pairs", "ball_joint", "plain_urdf"])
def test_it_trains_without_diverging(shared, tmp_path, name):
    config = shared / "motions" / "failing" / "robots" / f"{name}.toml"
    run = api.train(
        api.recipe("velocity", robot=str(config), num_envs=8, iterations=1), out=tmp_path / "run", threads=1
    )
    assert run.metrics["End/diverged"] == 0 and run.metrics["Task/reward"] > 0
