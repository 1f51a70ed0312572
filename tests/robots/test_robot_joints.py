"""Joints with no servo, closed chains, soles and stored robots."""

from dataclasses import replace

import mujoco
import numpy as np
import onnx
import pytest

from rl_ext import api
from rl_ext.errors import UsageError
from rl_ext.runs.run_folder import open_run
from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot import Robot
from rl_ext.sim.robot_cfg import migrate_format_1
from rl_ext.tasks.robots import load_robot, robot_names

TRUNK = '<geom type="box" size="0.22 0.08 0.05" mass="6"/>'
ROD = '<geom size="0.005" fromto="0 0 0 {}" mass="0.02"/>'
# A parallelogram on the trunk's back: the coupler stays level, and the rocker turns as the crank does.
LINKAGE = f"""
<body name="crank" pos="0 0 0.06"><joint name="crank" axis="0 1 0"/>{ROD.format("0 0 0.1")}
  <body name="coupler" pos="0 0 0.1"><joint name="coupler" KIND/>{ROD.format("0.1 0 0")}</body></body>
<body name="rocker" pos="0.1 0 0.06"><joint name="rocker" axis="0 1 0"/>{ROD.format("0 0 0.1")}</body>"""
CLOSURE = '<equality><connect body1="coupler" body2="rocker" anchor="0.1 0 0"/></equality>'


def placed(robot, qpos):
    data = mujoco.MjData(robot.model)
    data.qpos = qpos
    mujoco.mj_forward(robot.model, data)
    return data


def test_poses_skip_ball_and_passive_joints(quadruped):
    joints = '<body><joint name="tail" type="ball"/>{0}</body><body><joint name="ear"/>{0}</body>'
    slide = '<body><joint type="slide" range="0 0.1"/>{0}</body>'
    robot = (
        quadruped.edit(TRUNK, TRUNK + (joints + slide).format(ROD.format("0 0 0.1")))
        .configure('passive = ["ear"]')
        .load()
    )
    assert (robot.nq, robot.nv, len(robot.joint_names)) == (7 + 4 + 1 + 13, 6 + 3 + 1 + 13, 13)
    assert robot.joint_names[:2] == ["body4_joint", "front_left_roll"]
    assert [robot.model.actuator(i).name for i in range(13)] == robot.joint_names

    poses = robot.standing + np.random.default_rng(0).normal(0, 0.01, (2, 3, 20))
    qpos = robot.qpos_of(poses)
    data = placed(robot, qpos[1, 2])
    data.qvel = robot.qvel_of(np.arange(1.0, 20))
    assert [data.joint(name).qpos[0] for name in robot.joint_names] == poses[1, 2, 7:].tolist()
    assert [data.joint(name).qvel[0] for name in robot.joint_names] == list(range(7, 20))
    assert data.joint("tail").qpos.tolist() == [1, 0, 0, 0] and not data.joint("tail").qvel.any()
    np.testing.assert_array_equal(robot.pose_of(qpos), poses)
    np.testing.assert_array_equal(forward_kinematics(robot, poses[0]).pos, forward_kinematics(robot, qpos[0]).pos)
    assert any("passive" in notice and "tail, ear" in notice for notice in robot.notices)


@pytest.mark.parametrize("kind", ['axis="0 1 0"', 'type="ball"'])
def test_a_closed_chain_is_closed_when_standing(quadruped, kind):
    quadruped.edit(TRUNK, TRUNK + LINKAGE.replace("KIND", kind)).append(CLOSURE)
    quadruped.configure('passive = ["rocker"]' if "ball" in kind else 'passive = ["rocker", "coupler"]')
    quadruped.config.write_text(quadruped.config.read_text() + "crank = 1.2\n")
    robot = quadruped.load()
    data = placed(robot, robot.qpos_of(robot.standing))
    assert data.joint("rocker").qpos[0] == pytest.approx(1.2, abs=1e-6)
    np.testing.assert_allclose(data.body("coupler").xquat, [1, 0, 0, 0], atol=1e-6)


def test_a_spring_in_a_closed_chain_starts_unloaded(quadruped):
    coupler = 'axis="0 1 0"/><joint name="spring" type="slide" axis="1 0 0" stiffness="900"'
    quadruped.edit(TRUNK, TRUNK + LINKAGE.replace("KIND", coupler)).append(CLOSURE)
    quadruped.configure('passive = ["rocker", "coupler", "spring"]')
    quadruped.config.write_text(quadruped.config.read_text() + "crank = 1.2\n")
    robot = quadruped.load()
    data = placed(robot, robot.qpos_of(robot.standing))
    np.testing.assert_allclose([data.joint(name).qpos[0] for name in ("rocker", "spring")], [1.2, 0], atol=1e-4)


def test_a_linkage_gets_one_servo_and_trains(quadruped, init, tmp_path):
    robot, _ = init(quadruped.edit(TRUNK, TRUNK + LINKAGE.replace("KIND", 'axis="0 1 0"')).append(CLOSURE).model)
    assert robot.cfg.passive == ("coupler", "rocker") and "crank" in robot.joint_names
    recipe = api.recipe("velocity", robot=str(tmp_path / "guessed.toml"), num_envs=4, iterations=1)
    run = api.train(recipe, out=tmp_path / "run", threads=1)
    run.export(tmp_path / "policy.onnx")
    graph = onnx.load(tmp_path / "policy.onnx").graph
    widths = {item.name: item.type.tensor_type.shape.dim[1].dim_value for item in (*graph.input, *graph.output)}
    assert run.metrics["End/diverged"] == 0 and (widths["qpos"], widths["joint_targets"]) == (7 + 15, 13)


@pytest.mark.parametrize(
    "shape",
    [
        'type="box" size=".03 .02 .01"',
        'type="cylinder" size=".03 .01"',
        'type="ellipsoid" size=".03 .02 .01"',
        'type="mesh" mesh="wedge"',
    ],
)
def test_sole_heights_match_mujocos_distances(quadruped, shape):
    quadruped.edit('type="sphere" size="0.022"', f'{shape} euler=".3 .2 .1"')
    robot = quadruped.append('<asset><mesh name="wedge" vertex="0 0 0 .05 0 0 0 .03 0 0 0 .02"/></asset>').load()
    poses = robot.standing + np.random.default_rng(0).normal(0, 0.3, (8, 19))
    poses[:, 2] = 1
    floor = robot.model.geom("floor").id
    expected = [
        [mujoco.mj_geomDistance(robot.model, placed(robot, pose), floor, sole, 9, None) for sole in robot.soles]
        for pose in poses
    ]
    np.testing.assert_allclose(forward_kinematics(robot, poses).sole_height, expected, atol=1e-4)


def test_a_foot_point_is_under_the_middle_of_the_sole(quadruped):
    quadruped.edit('type="sphere" size="0.022"', 'type="box" size=".03 .02 .01" pos=".04 0 0"')
    quadruped.config.write_text(quadruped.config.read_text().replace("0.75", "1.5"))  # The shins are then upright.
    np.testing.assert_allclose(quadruped.load().foot_points, [[0.04, 0, -0.01]] * 4, atol=1e-9)


def test_toes_join_their_foots_sole(quadruped):
    quadruped.edit(
        '<geom class="paw"/>', '<geom class="paw"/><body name="toe" pos="0 0 -.1"><geom class="paw"/></body>', 1
    )
    without = quadruped.load()
    robot = quadruped.configure('toes = ["toe"]').load()
    assert len(robot.friction_slots(robot.physics_model(2))["geom_friction"]) == len(without.soles) + 1 == 5
    drop = (
        forward_kinematics(without, robot.standing[None]).sole_height
        - forward_kinematics(robot, robot.standing[None]).sole_height
    )
    np.testing.assert_allclose(drop, [[0.1 * np.cos(0.75), 0, 0, 0]], atol=1e-6)


def test_overlapping_bodies_are_named_until_they_are_excluded(quadruped):
    quadruped.edit('conaffinity="0"', 'conaffinity="1"').edit('pos="0.19 -0.11 0"', 'pos="0.19 0.1 0"')
    assert "front_left_thigh with front_right_thigh" in quadruped.load().notices[0]
    pair = 'exclude = [["front_left_thigh", "front_right_thigh"]]'
    notice = quadruped.configure(pair).load().notices[0]
    assert "overlap" in notice and "front_left_thigh with front_right_thigh" not in notice
    robot = quadruped.configure("self_collision = false").load()
    assert robot.notices == [] and placed(robot, robot.standing + np.eye(19)[2]).ncon == 0


def test_servos_on_both_of_two_coupled_joints_get_a_notice(quadruped):
    quadruped.append('<equality><joint joint1="rear_left_knee" joint2="rear_right_knee"/></equality>')
    assert "rear_left_knee follow other joints" in quadruped.load().notices[0]


def test_the_built_in_robots_need_no_notice(g1, quadruped):
    assert g1.notices == quadruped.load().notices == []


def test_a_format_1_robot_keeps_its_spare_hinges_and_foot_points(quadruped):
    quadruped.edit(
        "</worldbody>",
        '<geom type="sphere" size="1"/><body pos="0 0 9"><joint name="spare"/><geom class="paw"/></body></worldbody>',
    )
    cfg = {
        "mjcf": "old.xml",
        "standing_height": 0.3,
        "anchor": "trunk",
        "feet": ("front_left_paw",),
        "foot_phases": (0.0,),
        "servos": {"*": {"kp": 30.0, "kd": 0.8, "torque_limit": 25.0, "action_scale": 0.25}},
        **{"standing": {}, "hands": (), "limbs": (), "gait_period": 0.5, "arm_swing": {}},
    }
    robot = Robot.unpack({"cfg": migrate_format_1(cfg), "xml": quadruped.model.read_text(), "assets": {}})
    assert robot.joint_names[-1] == "spare" and robot.model.body_geomnum[0] == 1 and not robot.foot_points.any()
    assert migrate_format_1(cfg).keys() == robot.pack()["cfg"].keys()


def test_the_stored_g1_is_todays(g1, request):
    stored = open_run(str(request.config.rootpath / "tests" / "stored" / "format-1" / "g1-velocity")).robot
    assert replace(stored.cfg, hardware=g1.cfg.hardware) == g1.cfg and stored.same_as(g1)


def test_a_robot_is_the_same_until_its_physics_changes(quadruped):
    robot = quadruped.load()
    assert robot.same_as(quadruped.append("<!-- A remark. -->").load())
    assert not robot.same_as(quadruped.edit('mass="6"', 'mass="6.1"').load())


def test_a_package_registers_a_robot(quadruped, monkeypatch):
    (quadruped.folder / "zoo_robots.py").write_text(f"DOG = {str(quadruped.config)!r}")
    metadata = quadruped.folder / "zoo-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: zoo\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[rl_ext.robots]\ndog = zoo_robots:DOG\ncat = zoo_robots:CAT\n")
    monkeypatch.syspath_prepend(quadruped.folder)
    assert robot_names() == ["g1", "cat", "dog"] and len(load_robot("dog").feet) == 4
    with pytest.raises(UsageError, match="The names are: g1, cat, dog"):
        load_robot("dgo")
    with pytest.raises(UsageError, match="zoo_robots:CAT, which gives no path"):
        load_robot("cat")
