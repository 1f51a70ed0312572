"""Objects, terrain, other robots, meshes, and tasks that play their own episodes."""

import os
import shutil
from ctypes.util import find_library
from pathlib import Path
from unittest import mock

import imageio.v2 as imageio
import mujoco
import numpy as np
import pytest
import torch
import trimesh

from rl_ext import api, terms
from rl_ext.envs.term import DEFINED
from rl_ext.motion.clip import Clip
from rl_ext.policy.controller import Controller
from rl_ext.runs.run_folder import open_run
from rl_ext.sim.world import World
from rl_ext.tasks.robots import load_robot
from rl_ext.viewer import looks, web_ground
from rl_ext.viewer.follower import Follower
from rl_ext.viewer.meshes import g1_meshes
from rl_ext.viewer.playback import ClipPlayback
from rl_ext.viewer.player import Player
from rl_ext.viewer.show import robot_playback
from rl_ext.viewer.stage import Stage

needs_egl = pytest.mark.skipif(not find_library("EGL"), reason="needs EGL: apt install libegl1 libgl1-mesa-dri")
EXAMPLES = Path(__file__).parents[2] / "examples"
PIT = terms.Terrain(kinds=("stairs", "tiles", "slope"), levels=2, patch_size=5.0)
BALL = terms.FreeObject(shape="sphere", size=(0.11,), mass=0.4)


class Ahead(terms.Command):
    def build(self, scene):
        command = scene.constant([[0.5, 0, 0]])
        return lambda state: command.expand(len(state.qpos), -1)


class BallLanded(terms.Termination):
    def build(self, scene):
        return lambda state: scene.over_ground(state.object_pos_w[:, 0]) < 0.2


class BallHeight(terms.Reward):
    def build(self, scene):
        return lambda state: state.object_pos_w[:, 0, 2]


class HeavyBall(terms.Randomization):
    def build(self, scene):
        return lambda model, draws: model["body_mass"][:, scene.body("ball")].mul_(2)


@pytest.fixture(scope="module")
def ball_run(tmp_path_factory):
    """A ball drops from 0.7 m beside a robot on terrain, and ends the episode as it lands."""
    recipe = api.recipe("velocity", presets=["rough"], num_envs=8, iterations=1, steps_per_env=4)
    recipe = recipe.replace(task={"terrain": PIT}).with_terms(
        objects={"ball": BALL},
        starts={"ball": terms.PlaceObject(object="ball", low=(0.6, -0.1, 0.7), high=(0.7, 0.1, 0.7))},
        commands={"command": Ahead()},
        rewards={"ball_height": BallHeight()},
        terminations={"landed": BallLanded()},
        randomizations={"heavy": HeavyBall()},
    )
    return api.train(recipe, out=tmp_path_factory.mktemp("runs") / "ball", device="cpu", threads=1).path


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):  # Drawing sets variables, which other tests must not inherit.
        yield


def still(robot, *poses, world=None):
    playback = ClipPlayback(robot, [Clip("still", np.array([*poses, poses[-1]]), 50.0, tuple(robot.joint_names))])
    playback.world = world or playback.world
    playback.restart()
    return playback


def test_an_episode_ends_where_a_termination_ends_it(ball_run):
    playback = robot_playback(Controller.load(open_run(ball_run)))
    balls = np.array([playback.qpos[36:39] for _ in playback.tour()])
    seconds = len(balls) * playback.dt
    assert seconds == pytest.approx(np.sqrt(2 * 0.5 / 9.81), abs=0.021)  # A free fall of 0.5 m.
    assert playback.caption() == f"episode 2   0.00 s   last: landed at {seconds:.2f} s"
    playback.step()
    playback.restart()
    assert playback.qpos[38] - playback.world.ground.height_at(playback.qpos[36:38]) == pytest.approx(0.7, abs=1e-5)
    assert Player(playback).status() == "failures 1"


def test_a_time_out_ends_an_episode_and_is_no_failure(ball_run):
    controller = Controller.load(open_run(ball_run))
    controller.recipe = controller.recipe.replace(env={"episode_seconds": 0.1})
    playback = robot_playback(controller)
    assert len(list(playback.tour())) == 5
    assert playback.caption().endswith("time out at 0.10 s")
    assert playback.driver.falls == 0


@needs_egl
def test_a_ball_is_filmed_where_the_code_of_rewards_and_randomizations_is_absent(
    rl_ext, refusal, ball_run, tmp_path, monkeypatch
):
    monkeypatch.delitem(DEFINED, BallHeight.kind)
    monkeypatch.delitem(DEFINED, HeavyBall.kind)
    rl_ext("play", ball_run, "--video", tmp_path / "a.mp4", "--seconds", 0.04)
    with imageio.get_reader(tmp_path / "a.mp4") as reader:
        picture = reader.get_data(0).astype(int)
    assert (picture[..., 0] > picture[..., 2] + 80).sum() > 300  # The orange ball.
    assert (picture[60:-60].min(-1) > 150).sum() > 500  # The pale shell.
    monkeypatch.delitem(DEFINED, BallLanded.kind)
    assert "--import" in refusal("play", ball_run, "--video", tmp_path / "b.mp4")


def test_the_seed_chooses_the_episode(ball_run, monkeypatch):
    starts = []
    monkeypatch.setattr("rl_ext.viewer.show.show", lambda player, screen: starts.append(player.playback.qpos))
    for seed in (1, 1, 2):
        torch.rand(1)
        api.load(ball_run).play(seed=seed)
    assert (starts[0] == starts[1]).all()
    assert (starts[0] != starts[2]).any()


def test_the_camera_follows_the_ground_and_a_jump_but_not_a_fall(g1):
    world = World(g1, terrain=PIT)
    bottom = world.ground.spawns[1, 1]
    assert bottom[2] < -0.3
    for lift, rise in ((0, 0), (-0.6, 0), (0.5, 0.5)):
        pose = g1.standing.copy()
        pose[:3] += bottom + np.array([0, 0, lift])
        target = Follower(still(g1, pose, world=world)).target
        np.testing.assert_allclose(target, bottom + np.array([0, 0, g1.standing[2] + rise]), atol=1e-6)


def test_the_default_view_holds_raised_hands_and_feet(g1):
    pose = g1.standing.copy()
    pose[7:] = g1.joint_values({"*_shoulder_pitch_joint": -3.0, "*_elbow_joint": 1.5})
    stage = Stage(still(g1, pose))
    camera = mujoco.MjvCamera()
    scene = mujoco.MjvScene(stage.model, 1000)
    stage.aim(camera)
    stage.pose(camera)
    mujoco.mjv_updateScene(stage.model, stage.data, stage.options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
    eye = scene.camera[0]
    own = stage.model.geom_bodyid > 0
    offsets = stage.data.geom_xpos[own] - eye.pos
    assert stage.data.geom_xpos[own, 2].max() > 1.45
    heights = (np.abs(offsets @ eye.up) + stage.model.geom_rbound[own]) / (offsets @ eye.forward)
    assert 0.7 < heights.max() / (eye.frustum_top / eye.frustum_near) < 1


def test_the_browsers_terrain_is_the_one_that_the_robot_stands_on(g1):
    world = World(g1, terrain=PIT)
    scene = mock.Mock()
    web_ground.WebGround(scene, world.ground, distance=3.0).add_around(np.zeros(3))
    meshes = [call.args[1] for call in scene.add_mesh_trimesh.call_args_list]
    meshes.append(trimesh.Trimesh(*scene.add_mesh_simple.call_args.args[1:]))
    assert all((mesh.face_normals[:, 2] > 0).all() for mesh in meshes)
    triangles = np.concatenate([mesh.triangles for mesh in meshes])
    covered = trimesh.triangles.area(triangles * [1, 1, 0]).sum()
    assert covered == pytest.approx(np.ptp(triangles[..., 0]) * np.ptp(triangles[..., 1]))  # No hole and no overlap.

    data = mujoco.MjData(world.model)
    data.qpos[2] = 100
    mujoco.mj_forward(world.model, data)
    points = triangles[np.random.default_rng(0).choice(len(triangles), 300)].mean(1)
    down = np.array([0, 0, -1.0])
    gaps = np.array([mujoco.mj_ray(world.model, data, at - down, down, None, 1, -1, None) - 1 for at in points])
    # A square with one raised corner may be split along either diagonal.
    assert np.median(np.abs(gaps)) < 1e-4
    assert np.abs(gaps).max() < PIT.step_height / 2


@pytest.fixture
def linked(tmp_path):
    """A quadruped whose shapes are all in a hidden group, with a passive parallelogram on its back."""
    rod = '<geom size="0.005" fromto="0 0 0 {}" mass="0.02" contype="0" conaffinity="0"/>'.format
    linkage = f"""
    <body name="crank" pos="0 0 0.06"><joint name="crank" axis="0 1 0"/>{rod("0 0 0.1")}
      <body name="coupler" pos="0 0 0.1"><joint name="coupler" type="ball"/>{rod("0.1 0 0")}</body></body>
    <body name="rocker" pos="0.1 0 0.06"><joint name="rocker" axis="0 1 0"/>{rod("0 0 0.1")}</body>"""
    closure = '<equality><connect body1="coupler" body2="rocker" anchor="0.1 0 0"/></equality></mujoco>'
    trunk = '<geom type="box" size="0.22 0.08 0.05" mass="6"/>'
    xml = (EXAMPLES / "quadruped.xml").read_text().replace(trunk, trunk + linkage).replace("</mujoco>", closure)
    (tmp_path / "quadruped.xml").write_text(xml.replace("<geom ", '<geom group="3" '))
    (tmp_path / "robot.toml").write_text('passive = ["rocker"]\n' + (EXAMPLES / "quadruped.toml").read_text())
    return load_robot(str(tmp_path / "robot.toml"))


def test_a_clip_moves_the_passive_joints_that_its_chains_tie_to_it(linked):
    pose = linked.standing.copy()
    pose[7 + linked.joint_names.index("crank")] = 0.9
    stage = Stage(still(linked, pose))
    stage.pose(mujoco.MjvCamera())
    assert stage.data.joint("rocker").qpos[0] == pytest.approx(0.9, abs=1e-5)
    np.testing.assert_allclose(linked.pose_of(stage.data.qpos), pose)


def test_an_object_does_not_hide_a_robot_that_has_only_collision_shapes_and_has_no_ghost(linked):
    playback = still(linked, linked.standing, world=World(linked, {"ball": BALL}))
    playback.ghost = linked.standing
    stage = Stage(playback)
    bodies = stage.model.geom_bodyid[stage.model.geom_group <= 2]
    assert set(bodies) == set(stage.model.geom_bodyid)
    scene = mujoco.MjvScene(stage.model, 1000)
    stage.add_ghost(scene)
    ghosts = {stage.model.geom_bodyid[geom.objid] for geom in scene.geoms[: scene.ngeom] if geom.rgba[3]}
    assert ghosts == set(bodies) - {0, stage.model.body("ball").id}


@pytest.fixture
def menagerie(tmp_path, monkeypatch, g1):
    """A stand-in for a clone of MuJoCo Menagerie, laid out as the real one, with a red cube on each link."""
    folder = tmp_path / "menagerie" / "unitree_g1"
    (folder / "assets").mkdir(parents=True)
    trimesh.creation.box((0.1, 0.1, 0.1)).apply_translation((0.2, 0, 0)).export(folder / "assets" / "cube.STL")
    geoms = '<geom class="visual" mesh="cube" pos="0 0.1 0"/><geom type="mesh" mesh="cube" group="3"/>'
    links = "".join(f'<body name="{name}"><joint/>{geoms}</body>' for name in g1.body_names[2:])
    (folder / "g1.xml").write_text(f"""
    <mujoco>
      <compiler meshdir="assets"/>
      <default><default class="visual"><geom group="2" type="mesh" material="red" contype="0"/></default></default>
      <asset><material name="red" rgba="1 0 0 1"/><mesh file="cube.STL"/></asset>
      <worldbody><body name="pelvis"><freejoint/>{geoms}{links}</body></worldbody>
    </mujoco>""")
    monkeypatch.setenv("MENAGERIE_ROOT", str(folder.parent))
    return folder


def test_meshes_take_the_place_of_the_g1s_shapes(menagerie, g1):
    playback = still(g1, g1.standing, world=World(g1, {"ball": BALL}))
    playback.reshape = g1_meshes(g1)
    model = playback.display_spec().compile()
    shown = looks.visible_geoms(model)
    cubes = shown[model.body_rootid[model.geom_bodyid[shown]] == 1]
    assert model.geom_bodyid[cubes].tolist() == list(range(1, len(g1.body_names)))
    np.testing.assert_allclose(model.geom_pos[cubes], [[0.2, 0.1, 0]] * len(cubes), atol=1e-6)
    assert (model.geom_rgba[cubes] == [1, 0, 0, 1]).all()
    assert model.body("ball").id in model.geom_bodyid[shown]


@needs_egl
def test_meshes_are_filmed_on_request_or_say_why_not(rl_ext, refusal, menagerie, linked, tmp_path):
    film = ("motion", "play", "builtin:stand", "--meshes", "--seconds", 0.04, "--video")
    rl_ext(*film, tmp_path / "a.mp4")
    with imageio.get_reader(tmp_path / "a.mp4") as reader:
        picture = reader.get_data(0).astype(int)
    assert (picture[..., 0] > picture[..., 1] + 80).sum() > 2000
    with pytest.raises(api.UsageError, match="Drop --meshes"):
        g1_meshes(linked)
    shutil.rmtree(menagerie)
    assert "MENAGERIE_ROOT" in refusal(*film, tmp_path / "b.mp4")
