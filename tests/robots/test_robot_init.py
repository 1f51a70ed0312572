"""`rl-ext robot init`."""

import shutil
from pathlib import Path

import gymnasium
import mujoco
import mujoco_menagerie
import numpy as np
import pytest

from rl_ext.sim.kinematics import forward_kinematics
from rl_ext.sim.robot_checks import chatter
from rl_ext.tasks.robots import load_robot

G1 = Path(__file__).parents[2] / "tasks" / "robots" / "g1.xml"
GYMNASIUM = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
PAWS = ("front_left_paw", "front_right_paw", "rear_left_paw", "rear_right_paw")


def assert_stands(robot):
    """In MuJoCo's default solver and time step, not in ours."""
    assert np.abs(forward_kinematics(robot, robot.standing[None]).sole_height).max() < 0.01 * robot.standing[2]
    model = robot.physics_model(10)
    data = mujoco.MjData(model)
    data.qpos = robot.qpos_of(robot.standing)
    data.ctrl = robot.standing[7:]
    mujoco.mj_step(model, data, 1000)
    assert data.qpos[2] > 0.8 * robot.standing[2] and data.xmat[1, 8] > 0.95


def test_the_guess_for_the_g1_is_near_its_own_config(init, g1):
    robot, report = init(G1)
    for key in ("anchor", "feet", "hands", "foot_phases", "arm_swing"):
        assert getattr(robot.cfg, key) == getattr(g1.cfg, key)
    assert {"left_knee_link", "right_elbow_link"} <= set(robot.cfg.limbs)
    assert robot.cfg.gait_period == pytest.approx(0.7, abs=0.05)
    np.testing.assert_allclose(robot.standing[:19], g1.standing[:19], atol=0.25)
    assert "feet = left_ankle_roll_link, right_ankle_roll_link" in report and "Its pose is balanced" in report


def test_a_urdf_gets_bent_knees_its_makers_torques_and_an_armature(init, urdf):
    robot, _ = init(urdf())
    assert robot.cfg.feet == ("FL_foot", "FR_foot", "RL_foot", "RR_foot") and robot.cfg.foot_phases == (0, 0.5, 0.5, 0)
    assert robot.torque_limit.tolist() == [21] * 8 and robot.model.dof_armature[6:].all() and robot.notices == []
    assert robot.cfg.mjcf == "dog_description/urdf/dog.urdf"
    assert_stands(robot)


def test_a_mimic_joint_is_passive_and_follows(init, urdf):
    path = urdf()
    path.write_text(
        path.read_text().replace('"FL_knee" type="revolute">', '"FL_knee" type="revolute"><mimic joint="FR_knee"/>')
    )
    robot, _ = init(path)
    qpos = robot.qpos_of(robot.standing)
    assert robot.cfg.passive == ("FL_knee",)
    assert qpos[robot.model.joint("FL_knee").qposadr] == pytest.approx(qpos[robot.model.joint("FR_knee").qposadr])
    assert_stands(robot)


def test_the_standing_keyframe_is_taken_as_it_is(init, quadruped):
    keys = {"lying": "0 1.4 -2.6 ", "home": "0.05 0.9 -1.7 "}
    quadruped.edit("<worldbody>", '<worldbody><body><joint type="slide"/><geom class="paw"/></body>')
    quadruped.append(
        "".join(f'<keyframe><key name="{k}" qpos="9 0 0 1 1 0 0 0 {4 * v}"/></keyframe>' for k, v in keys.items())
    )
    robot, report = init(quadruped.model)
    assert robot.standing[7:].tolist() == [0.05, 0.9, -1.7] * 4 and "keyframe 'home'" in report


def test_torque_limits_come_from_each_kind_of_actuator(init, quadruped):
    quadruped.append(
        """<tendon><fixed name="pull"><joint joint="rear_left_knee" coef="0.5"/></fixed></tendon><actuator>
        <motor joint="front_left_hip" gear="10" ctrlrange="-2 2"/>
        <position joint="front_left_knee" kp="50" ctrlrange="-1 1" forcerange="-33 33"/>
        <general joint="rear_left_hip" gainprm="7" ctrlrange="-1 1"/>
        <motor tendon="pull" ctrlrange="-30 30"/></actuator>"""
    )
    robot, report = init(quadruped.model)
    limits = {"front_left_hip": 20, "front_left_knee": 33, "rear_left_hip": 7, "rear_left_knee": 15}
    assert dict(zip(robot.joint_names, robot.torque_limit, strict=True)) == limits
    assert len(robot.cfg.passive) == 8 and "It does not stand unaided" in report


@pytest.mark.parametrize("euler", ["-1.5707963 0 0", "0 0 3.1415927"])
def test_a_model_that_is_y_up_or_faces_backwards_is_turned(init, quadruped, euler):
    quadruped.edit(
        '<body name="trunk" pos="0 0 0.5">', f'<body name="base"><freejoint/><body name="trunk" euler="{euler}">'
    )
    robot, _ = init(quadruped.edit("\n      <freejoint/>", "").edit("</worldbody>", "</body></worldbody>").model)
    feet = forward_kinematics(robot, robot.standing[None], robot.body_ids(PAWS)).pos[0]
    assert robot.cfg.feet == PAWS and np.sign(feet[:, :2]).tolist() == [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    assert_stands(robot)


def test_a_root_at_floor_level_is_moved_to_the_trunk(init, quadruped):
    quadruped.edit(
        '<body name="trunk" pos="0 0 0.5">', '<body name="base"><freejoint/><body name="trunk" pos="0 0 .4">'
    )
    robot, _ = init(quadruped.edit("\n      <freejoint/>", "").edit("</worldbody>", "</body></worldbody>").model)
    assert robot.cfg.root_offset == (0, 0, -0.4) and robot.cfg.anchor == "trunk"
    assert_stands(robot)


@pytest.mark.parametrize("scale", [0.2, 5])
def test_tiny_and_huge_robots_stand_and_do_not_chatter(init, quadruped, scale):
    spec = mujoco.MjSpec.from_file(str(quadruped.model))
    for item in (*spec.bodies, *spec.geoms):
        item.pos *= scale
    for geom in spec.geoms:
        geom.size *= scale
        geom.fromto *= scale
        geom.mass *= scale**3
    for joint in spec.joints:
        joint.armature = 0
    quadruped.model.write_text(spec.to_xml())
    robot, _ = init(quadruped.model)
    assert robot.cfg.gait_period == pytest.approx(0.46 * scale**0.5, rel=0.1) and not chatter(robot)[0]
    assert_stands(robot)


@pytest.mark.parametrize(("name", "feet"), [("ant", 4), ("humanoid", 2), ("walker2d_v5", 2), ("hopper", 1)])
def test_gymnasiums_walkers_get_their_feet(init, name, feet):
    robot, _ = init(GYMNASIUM / f"{name}.xml")
    assert len(robot.feet) == feet and not any("chatter" in notice or "overlap" in notice for notice in robot.notices)
    assert np.abs(forward_kinematics(robot, robot.standing[None]).sole_height).max() < 0.01


def test_a_sole_of_many_rails_keeps_those_at_its_edges(init, quadruped):
    rails = (
        f'<geom name="rail{i}" size=".01" fromto="-.02 {i / 200} 0 .02 {i / 200} 0" mass=".01"/>' for i in range(6)
    )
    upright_shin = "0 0.6 -0.6 "
    key = f'<keyframe><key name="home" qpos="0 0 1 1 0 0 0 {4 * upright_shin}"/></keyframe>'
    robot, _ = init(quadruped.edit('<geom class="paw"/>', "".join(rails), 1).append(key).model)
    assert [name for geom in robot.soles if (name := robot.model.geom(geom).name)] == ["rail0", "rail5"]


def test_legs_that_are_drawn_folded_are_unfolded(init, quadruped):
    quadruped.edit('range="-2.6 -0.5"', 'range="0 3.1"').edit(
        'shin" pos="0 0 -0.2"', 'shin" pos="0 0 -0.2" euler="0 3.14159 0"'
    )
    robot, _ = init(quadruped.model)
    assert len(robot.feet) == 4 and robot.cfg.standing_height > 0.25
    assert_stands(robot)


def test_odd_names_stay_text(init, quadruped):
    quadruped.edit("front_left_knee", "knee[*] &quot;é\\").edit("front_left_paw", "#paw&#10;x = 1")
    robot, _ = init(quadruped.model)
    assert 'knee[*] "é\\' in robot.joint_names and robot.cfg.feet[0] == "#paw\nx = 1"
    assert_stands(robot)


def test_a_menagerie_robot_is_read_from_the_packages_cache(rl_ext, refusal, quadruped, tmp_path, monkeypatch):
    monkeypatch.setenv("MENAGERIE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MENAGERIE_BASE_URL", (tmp_path / "no-archives").as_uri())
    monkeypatch.delenv("MENAGERIE_ROOT", raising=False)
    folder = mujoco_menagerie.Cache().model_path(mujoco_menagerie.get("unitree_go2"))
    folder.mkdir(parents=True)
    shutil.copy(quadruped.model, folder / "go2.xml")
    (folder / "scene.xml").write_text('<mujoco><include file="go2.xml"/></mujoco>')
    (folder / ".complete").touch()
    for name in ("menagerie:unitree_go2", "menagerie:unitree_go2/go2"):
        rl_ext("robot", "init", name, "--out", tmp_path / "go2.toml", "--overwrite")
        robot = load_robot(str(tmp_path / "go2.toml"))
        assert robot.cfg.mjcf == name and robot.cfg.feet == PAWS
    assert "Did you mean 'unitree_go" in refusal("robot", "init", "menagerie:unitree_go", "--out", tmp_path / "a.toml")
    assert "MENAGERIE_ROOT" in refusal("robot", "init", "menagerie:unitree_h1", "--out", tmp_path / "a.toml")


def test_mistakes_are_named_and_nothing_is_overwritten(refusal, quadruped, tmp_path):
    out = tmp_path / "new.toml"
    before = quadruped.config.read_text()
    assert "--overwrite" in refusal("robot", "init", quadruped.model, "--out", quadruped.config)
    assert ".toml" in refusal("robot", "init", quadruped.model, "--out", quadruped.model, "--overwrite")
    assert "no model file" in refusal("robot", "init", tmp_path / "absent.xml", "--out", out)
    (tmp_path / "ball.xml").write_text('<mujoco><worldbody><body><geom size="1"/></body></worldbody></mujoco>')
    assert "no limb to stand on" in refusal("robot", "init", tmp_path / "ball.xml", "--out", out)
    assert "rl-ext robot init" in refusal("train", "g1-velocity", "--robot", quadruped.model, "--out", tmp_path / "run")
    assert quadruped.config.read_text() == before and not out.exists()
