import shutil

import mujoco
import numpy as np
import pytest
import torch

from rl_ext.errors import UsageError
from rl_ext.sim.native import NativeSim
from rl_ext.sim.objects import FreeObject
from rl_ext.sim.protocol import SimCfg
from rl_ext.sim.robot import Robot
from rl_ext.sim.robot_cfg import RobotCfg, ServoCfg
from rl_ext.sim.terrain import Terrain
from rl_ext.sim.world import World

BALL = FreeObject(shape="sphere", size=(0.11,), mass=0.4)
SIZES = {
    "sphere": (0.1,),
    "box": (0.1, 0.2, 0.3),
    "capsule": (0.1, 0.2),
    "cylinder": (0.3, 0.1),
    "ellipsoid": (0.3, 0.2, 0.1),
}
# Its shin is only drawn, and its sole touches the floor only through a contact pair.
STILT = """<mujoco><size memory="64K"/><default><geom contype="0" conaffinity="0"/></default><worldbody>
<geom name="floor" type="plane" size="0 0 1"/>
<body name="trunk"><freejoint/><geom size=".1"/>
  <body name="shin"><joint name="hip" axis="0 1 0"/><geom type="capsule" size=".03" fromto="0 0 0 0 0 -.5"/>
    <body name="foot" pos="0 0 -.5"><joint name="ankle" axis="0 1 0"/>
      <geom name="sole" type="box" size=".2 .2 .05"/><geom size=".001" pos="0 .19 0" contype="1"/>
</body></body></body></worldbody>
<contact><pair geom1="sole" geom2="floor" friction=".7 .7"/></contact></mujoco>"""


@pytest.fixture(scope="module")
def stilt():
    servos = {"*": ServoCfg(kp=300, kd=10, torque_limit=200)}
    cfg = RobotCfg(
        mjcf="stilt", standing_height=0.55, anchor="trunk", feet=("foot",), foot_phases=(0.0,), servos=servos
    )
    return Robot(cfg, STILT, {})


def standing(world):
    model = world.physics_model(2)
    data = mujoco.MjData(model)
    data.qpos = np.r_[world.robot.standing, world.resting.ravel()]
    data.ctrl = world.robot.standing[7:]
    return model, data


def write_wedge(folder, height):
    """Write a model in two files whose mesh is a tetrahedron, 1 m under its body's origin."""
    (folder / "meshes").mkdir(parents=True)
    corners = f"v 0 0 0\nv .3 0 0\nv 0 .3 0\nv 0 0 {height}\n"
    (folder / "meshes" / "wedge.obj").write_text(corners + "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
    (folder / "assets.xml").write_text('<mujoco><asset><mesh file="wedge.obj"/></asset></mujoco>')
    (folder / "wedge.xml").write_text(
        """<mujoco><compiler meshdir="meshes"/><option timestep=".001"/>
        <include file="assets.xml"/><worldbody><light/>
        <geom name="floor" type="plane" size="1 1 1"/><body name="pelvis" pos="5 5 5"><freejoint name="root"/>
        <geom type="mesh" mesh="wedge" pos="0 0 -1" friction=".3"/></body></worldbody>
        <keyframe><key qpos="0 0 0 1 0 0 0"/></keyframe></mujoco>"""
    )
    return str(folder / "wedge.xml")


def test_an_empty_world_is_the_robots_own_model(g1):
    def dump(model):
        buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
        mujoco.mj_saveModel(model, buffer=buffer)
        return buffer.tobytes()

    assert dump(World(g1).physics_model(3)) == dump(g1.physics_model(3))


def test_objects_follow_the_robot_and_leave_its_motion_alone(g1):
    world = World(g1, {"b": BALL, "a": BALL})
    for model in (world.model, world.physics_model(2)):
        assert [model.body(body).name for body in range(model.nbody)] == [*g1.body_names, "b", "a"]
        assert model.jnt_qposadr[-2:].tolist() == [36, 43]
        assert model.jnt_dofadr[-2:].tolist() == [35, 41]
        assert model.body_mass[-2:].tolist() == [0.4, 0.4]
    poses = []
    for model, data in (standing(world), standing(World(g1))):
        data.qvel[0] = -1  # It falls away from the balls.
        mujoco.mj_step(model, data, 150)
        poses.append(data.qpos[:36])
    np.testing.assert_allclose(*poses, atol=1e-4)


@pytest.mark.parametrize("terrain", [None, Terrain(kinds=("stairs",), levels=1, platform_size=4, patch_size=8)])
def test_every_shape_rests_clear_of_the_rest(g1, terrain):
    world = World(g1, {shape: FreeObject(shape=shape, size=size) for shape, size in SIZES.items()}, terrain)
    model, data = standing(world)
    mujoco.mj_forward(model, data)
    bodies = model.geom_bodyid[data.contact.geom]
    assert (bodies.min(1) == 0).all()
    assert data.contact.dist[bodies.max(1) >= len(g1.body_names)].min(initial=0) > -1e-5
    mujoco.mj_step(model, data, 20)
    np.testing.assert_allclose(data.qpos[36:], world.resting.ravel(), atol=5e-3)


@pytest.mark.parametrize("robot", ["g1", "stilt"])
@pytest.mark.parametrize(("part", "height"), [("foot", 0.04), ("shin", 0.25)])
def test_a_thrown_ball_does_not_pass_through_a_leg(request, robot, part, height):
    robot = request.getfixturevalue(robot)
    model, data = standing(World(robot, {"ball": FreeObject(shape="sphere", size=(0.04,), mass=0.1)}))
    model.opt.gravity = 0
    mujoco.mj_forward(model, data)
    data.qpos[-7:-4] = [0.5, data.xpos[robot.feet[0], 1], height]
    data.qvel[-6] = -2
    mujoco.mj_step(model, data, 40)
    assert data.qpos[-7] > {"foot": 0.1, "shin": 0}[part]


def test_objects_stack(g1):
    crate = FreeObject(shape="box", size=(0.1, 0.1, 0.1), mass=1)
    model, data = standing(World(g1, {"lower": crate, "upper": crate}))
    data.qpos[43:46] = data.qpos[36:39]
    data.qpos[45] += 0.25
    mujoco.mj_step(model, data, 50)
    assert data.qpos[45] == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize("rolling", [0.0, 0.05, 0.1])
def test_rolling_friction_slows_a_ball_as_the_textbook_says(g1, rolling):
    model, data = standing(World(g1, {"ball": FreeObject(shape="sphere", size=(0.1,), rolling_friction=rolling)}))
    data.qvel[35:] = [0, 2, 0, -20, 0, 0]
    mujoco.mj_step(model, data, 100)
    assert 2 - data.qvel[36] == pytest.approx(rolling * 9.81 / 1.4, rel=0.15, abs=0.01)  # A solid ball, after 1 s.


@pytest.mark.parametrize("friction", [0.0, 0.1])
def test_a_box_slides_by_its_own_friction(g1, friction):
    model, data = standing(World(g1, {"box": FreeObject(shape="box", size=(0.2, 0.2, 0.05), friction=friction)}))
    data.qvel[36] = 2
    mujoco.mj_step(model, data, 100)
    assert 2 - data.qvel[36] == pytest.approx(friction * 9.81, rel=0.1, abs=1e-6)


@pytest.mark.filterwarnings("error")
def test_mesh_objects_keep_their_own_files_and_open_without_them(g1, tmp_path):
    objects = {
        "low": FreeObject(mjcf=write_wedge(tmp_path / "low", 0.1)),
        "high": FreeObject(mjcf=write_wedge(tmp_path / "high", 0.2), mass=6.0),
    }
    torch.save(World(g1, objects).pack(), tmp_path / "files.pt")
    for name in objects:
        shutil.rmtree(tmp_path / name)
    world = World(g1, objects, files=torch.load(tmp_path / "files.pt", weights_only=True))
    model, data = standing(world)
    assert model.body_mass[-2:] == pytest.approx([1000 * 0.3 * 0.3 * 0.1 / 6, 6.0])
    assert model.body_ipos[-2:, 2] == pytest.approx([0.1 / 4 - 1, 0.2 / 4 - 1])
    assert model.geom_friction[-1, 0] == 0.3
    assert world.resting[:, 2] == pytest.approx([1, 1], abs=1e-3)
    mujoco.mj_step(model, data, 30)
    np.testing.assert_allclose(data.qpos[36:], world.resting.ravel(), atol=0.01)
    assert world.model.nmesh == 2


@pytest.mark.parametrize(
    "bodies",
    [
        '<body pos="1 2 3" euler="90 0 0">{}</body>',
        '<frame pos="1 2 3" euler="30 0 0"><frame pos="1 1 1"><body euler="60 0 0">{}</body></frame></frame>',
    ],
)
def test_an_object_rests_the_way_up_that_its_file_gives_it(g1, tmp_path, bodies):
    log = bodies.format('<frame pos="0 .1 0"><geom type="cylinder" size=".05 .3"/></frame>')
    (tmp_path / "log.xml").write_text(f"<mujoco><worldbody>{log}</worldbody></mujoco>", encoding="utf-8-sig")
    world = World(g1, {"log": FreeObject(mjcf=str(tmp_path / "log.xml"))})
    assert world.resting[0, 2:] == pytest.approx([0.05 - 0.1, 0.5**0.5, 0.5**0.5, 0, 0], abs=1e-5)
    assert world.model.qpos0[36:] == pytest.approx(world.resting[0])


@pytest.mark.parametrize(
    ("bodies", "message"),
    [
        ("", "one body, and has 0"),
        ('<body><geom size="1"/><body><geom size="1"/></body></body>', "one body, and has 2"),
        ('<body><joint/><geom size="1"/></body>', "a free joint, and no other"),
        ('<body><geom size="1" contype="0" conaffinity="0"/></body>', "None of its geoms collides"),
        ('<body><geom size="1" mass="0"/></body>', "mass"),
        ("<body>", "XML"),
        (None, "does not exist"),
    ],
)
def test_a_file_that_is_no_object_is_refused(g1, tmp_path, bodies, message):
    if bodies is not None:
        (tmp_path / "thing.xml").write_text(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    with pytest.raises(UsageError, match=f"(?s)thing.*{message}"):
        World(g1, {"thing": FreeObject(mjcf=str(tmp_path / "thing.xml"))})


@pytest.mark.parametrize("name", ["pelvis", "world", ""])
def test_a_name_that_is_taken_is_refused(g1, name):
    with pytest.raises(UsageError, match=repr(name)):
        World(g1, {name: BALL})


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (FreeObject, {}, "either a shape or an mjcf"),
        (FreeObject, {"shape": "box", "size": (0.1,)}, "half x, half y, half z"),
        (FreeObject, {"shape": "ball", "size": (0.1,)}, "It takes: sphere"),
        (FreeObject, {"shape": "sphere", "size": (0.1,), "mass": 0.0}, "mass"),
        (FreeObject, {"mjcf": "a.xml", "size": (0.1,)}, "Drop its size"),
        (Terrain, {"kinds": ()}, "kinds"),
        (Terrain, {"kinds": ("lava",)}, "It takes: flat"),
        (Terrain, {"levels": 10**9}, "levels"),
        (Terrain, {"patch_size": 1e200}, "limits"),
        (Terrain, {"resolution": 0.01}, "limits"),
        (Terrain, {"step_width": 0.1}, "step_width"),
        (Terrain, {"slope": float("nan")}, "slope"),
    ],
)
def test_wrong_settings_are_refused(kind, settings, message):
    with pytest.raises(UsageError, match=message):
        kind(**settings)


@pytest.mark.parametrize(
    "terrain",
    [Terrain(levels=3), Terrain(kinds=("flat",)), Terrain(kinds=("stairs", "tiles"), patch_size=4.3, resolution=0.07)],
)
def test_the_heights_are_the_surface_that_rays_hit(g1, terrain):
    world = World(g1, terrain=terrain)
    ground = world.ground
    model, data = standing(world)
    data.qpos[2] = 100
    mujoco.mj_forward(model, data)

    def surface(points):
        down = np.array([0, 0, -1.0])
        return np.array([10 - mujoco.mj_ray(model, data, np.r_[xy, 10], down, None, 1, -1, None) for xy in points])

    rng = np.random.default_rng(0)
    cells = rng.integers(-30, np.add(ground.heights.shape, 30), (400, 2))
    heights = ground.heights[tuple(cells.clip(0, np.subtract(ground.heights.shape, 1)).T)]
    centres = ground.origin + (cells + 0.5) * ground.resolution
    np.testing.assert_allclose(surface(centres + np.array([1e-5, 3e-5])), heights, atol=1e-4)
    anywhere = centres + rng.uniform(-0.5, 0.5, centres.shape) * ground.resolution
    np.testing.assert_array_equal(ground.height_at(anywhere), heights)
    assert np.abs(surface(anywhere) - heights).max() <= terrain.step_height * 0.6

    spawns = ground.spawns.reshape(-1, 3)
    assert not spawns[0].any()
    for corner in ([1, 1], [1, -1], [-1, 1], [-1, -1]):
        np.testing.assert_allclose(surface(spawns[:, :2] + 0.95 * np.array(corner)), spawns[:, 2], atol=1e-4)


def test_levels_get_evenly_harder_up_to_the_settings():
    terrain = Terrain(levels=2, tile_height=0.1, slope=0.2, step_height=0.16)
    ground = terrain.generate()
    patches = ground.heights[1:-1, 1:-1].reshape(2, 80, 6, 80)
    rises = np.abs(np.diff(patches, axis=1)).max((1, 3))
    hardest = np.array([0, 0.1, 0.02, 0.02, 0.16, 0.16])
    np.testing.assert_allclose(rises, [hardest / 2, hardest], rtol=0.05)
    assert np.sign(ground.spawns[1, :, 2]).tolist() == [0, 0, 1, -1, 1, -1]
    np.testing.assert_array_equal(terrain.generate().heights, ground.heights)
    assert (Terrain(seed=1).generate().heights != Terrain().generate().heights).any()


def test_a_models_small_arena_does_not_limit_a_crowded_world(stilt):
    crate = FreeObject(shape="box", size=(0.2, 0.2, 0.1))
    world = World(stilt, {f"crate_{index}": crate for index in range(8)}, Terrain(kinds=("flat",), levels=1))
    sim = NativeSim(world, SimCfg(), 1, 1)
    qpos = torch.tensor(np.r_[stilt.standing, world.resting.ravel()]).float()[None]
    sim.reset(torch.tensor([True]), qpos, torch.zeros_like(sim.qvel), qpos[:, 7:9])
    for _ in range(10):
        sim.step()
    assert not torch.stack(sim.faults()).any()
    torch.testing.assert_close(sim.qpos, qpos, atol=0.01, rtol=0)


def test_a_robot_on_contact_pairs_stands_on_every_patch_and_beyond_with_its_own_friction(stilt):
    world = World(stilt, terrain=Terrain(levels=1))
    beyond = [[-20, 0, 0], [20, 0, 0], [0, -20, 0], [0, 60, 0], [-20, -20, 0]]
    places = np.r_[world.ground.spawns[0], beyond]
    friction = torch.tensor(world.physics_model(2).pair_friction).repeat(len(places), 1, 1)
    friction[::2, :, :2] = 0.02
    sim = NativeSim(world, SimCfg(), len(places), 1, fields={"pair_friction": friction})
    qpos = torch.tensor(stilt.standing).float().repeat(len(places), 1)
    qpos[:, :3] += torch.tensor(places)
    qvel = torch.zeros_like(sim.qvel)
    qvel[:, 0] = 0.5
    sim.reset(torch.ones(len(places), dtype=torch.bool), qpos, qvel, qpos[:, 7:])
    for _ in range(50):
        sim.step()
    moved = sim.qpos - qpos
    assert moved[:, 2].abs().max() < 0.01
    assert (moved[::2, 0] > 0.3).all()
    assert (moved[1::2, 0] < 0.1).all()
