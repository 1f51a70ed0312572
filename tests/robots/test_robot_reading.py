"""Models as their makers publish them."""

import shutil

import mujoco
import numpy as np
import pytest
import trimesh

from rl_ext.errors import UsageError
from rl_ext.sim.reading import read_model
from rl_ext.sim.robot import Robot
from rl_ext.sim.robot_checks import hold

BOX = trimesh.creation.box([0.2, 0.1, 0.06])
FREE = "<freejoint/>"


def compiled(path):
    source = read_model(path.name, path.parent)
    return mujoco.MjSpec.from_string(source.xml, assets=source.assets).compile(), " ".join(source.notices)


def mesh_shape(filename, kind="visual"):
    return f'<{kind}><geometry><mesh filename="{filename}"/></geometry></{kind}>'


def assert_same_physics(ours, theirs):
    for field in (
        "body_mass",
        "body_inertia",
        "body_pos",
        "jnt_range",
        "dof_armature",
        "geom_size",
        "actuator_gainprm",
    ):
        np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field), field)


def test_a_scene_with_nested_includes_is_the_same_robot_and_needs_no_file(quadruped):
    quadruped.edit('mass="6"', 'mass="6.123456789012"')
    clean = quadruped.load().physics_model(2)
    parts = quadruped.folder / "parts"
    (parts / "meshes").mkdir(parents=True)
    BOX.export(parts / "meshes" / "shell.stl")
    (parts / "assets.xml").write_text('<mujocoinclude><asset><mesh file="shell.stl"/></asset></mujocoinclude>')
    quadruped.edit('angle="radian"/>', 'angle="radian" meshdir="meshes"/><!-- a -- b --><include file="assets.xml"/>')
    quadruped.edit(FREE, FREE + '<geom type="mesh" mesh="shell" contype="0" mass="0"/>').model.rename(parts / "dog.xml")
    floor = '<worldbody><geom name="floor" type="plane" size="0 0 1"/></worldbody>'
    quadruped.model.write_text(f'<mujoco><include file="parts/dog.xml"/>{floor}</mujoco>')
    packed = quadruped.load().pack()
    shutil.rmtree(parts)
    robot = Robot.unpack(packed)
    assert robot.model.nmesh == 1 and robot.notices == []
    assert_same_physics(robot.physics_model(2), clean)


def test_an_attached_model_brings_its_meshes(quadruped):
    (quadruped.folder / "head").mkdir()
    BOX.export(quadruped.folder / "head" / "head.stl")
    (quadruped.folder / "head" / "head.xml").write_text(
        '<mujoco><asset><mesh file="head.stl"/></asset>'
        '<worldbody><body name="head"><joint name="neck"/><geom type="mesh" mesh="head"/></body></worldbody></mujoco>'
    )
    quadruped.edit("<worldbody>", '<asset><model name="head" file="head/head.xml"/></asset><worldbody>')
    robot = quadruped.edit(FREE, FREE + '<attach model="head" body="head" prefix="my_"/>').load()
    assert "my_neck" in robot.joint_names and robot.model.body("my_head").mass == pytest.approx(1000 * BOX.volume)


def test_other_moving_bodies_are_left_out_and_named(quadruped):
    clean = quadruped.load().physics_model(2)
    ball = '<body name="ball"><freejoint/><geom class="paw"/></body><body name="hook" mocap="true"/>'
    quadruped.edit("<worldbody>", f'<worldbody>{ball}<camera mode="targetbody" target="ball"/>')
    quadruped.edit("</worldbody>", '<body name="lid"><joint name="spare"/><geom class="paw"/></body></worldbody>')
    robot = quadruped.append('<equality><weld body1="hook" body2="trunk"/></equality>').load()
    assert_same_physics(robot.physics_model(2), clean)
    assert robot.model.neq == 0 and "hold trunk to the world" in robot.notices[0]
    assert "ball, hook, lid, with the joints spare, are left out" in robot.notices[1]


@pytest.mark.parametrize("shape", ['<geom name="floor" {}/>', '<body name="table"><geom {}/></body>'])
def test_scenery_is_kept_on_request_and_never_dropped_in_silence(quadruped, shape):
    quadruped.edit("<worldbody>", "<worldbody>" + shape.format('type="box" size="1 1 .02"'))
    flat = quadruped.load()
    raised = quadruped.configure("scenery = true").load()
    assert "1 solid shape besides its floor, which training leaves out" in flat.notices[0]
    assert "which training keeps" in raised.notices[0] and raised.body_names[1] == "trunk"
    assert 0.3 * (hold(raised, 2).height - hold(flat, 2).height) == pytest.approx(0.02, abs=0.008)


@pytest.mark.parametrize("joints", ["", '<joint name="x" type="slide" axis="1 0 0"/><joint name="pitch"/>'])
def test_a_fixed_or_planar_model_is_set_free(quadruped, joints):
    clean = quadruped.load().physics_model(2)
    robot = quadruped.edit(FREE, joints).load()
    assert_same_physics(robot.physics_model(2), clean)
    assert "free joint" in robot.notices[0]


def test_what_meets_the_makers_floor_meets_ours_and_nothing_else_changes(quadruped):
    quadruped.edit('contype="1" conaffinity="0"', 'contype="4" conaffinity="0"')
    quadruped.edit('mass="6"', 'mass="6" contype="2" conaffinity="1"')  # It would meet paws that were given bit 1.
    model = (
        quadruped.edit("<worldbody>", '<worldbody><geom type="plane" size="0 0 1" contype="0" conaffinity="4"/>')
        .load()
        .model
    )
    meets = model.geom_contype[:, None] & model.geom_conaffinity > 0
    meets |= meets.T
    assert meets[0, 1:].tolist() == [False] + [True] * 12 and not meets[1:, 1:].any()


def test_a_model_whose_shapes_never_collide_can_be_told_to(quadruped):
    quadruped.edit('contype="1"', 'contype="0"')
    with pytest.raises(UsageError, match='ground_contact = "all"'):
        quadruped.load()
    assert hold(quadruped.configure('ground_contact = "all"').load(), 1).stands


def test_a_makers_options_and_actuator_defaults_do_not_reach_training(quadruped):
    quadruped.edit('<joint armature="0.01"/>', '<joint armature="0.01"/><general dyntype="filter" dynprm="9"/>')
    quadruped.edit('angle="radian"', 'angle="radian" settotalmass="18"')
    robot = quadruped.append('<option gravity="0 0 0"><flag contact="disable"/></option><size memory="2K"/>').load()
    assert robot.model.na == 0 and robot.model.body("trunk").mass == pytest.approx(12) and hold(robot, 1).height > 0.5
    assert "turns off contact" in robot.notices[0] and "gravity" in robot.notices[1]


@pytest.mark.parametrize(
    ("written", "meshdir"),
    [
        ("package://dog_description/meshes/shell.stl", ""),
        ("package://renamed_since/meshes/shell.stl", ""),
        ("../meshes/shell.stl", "../meshes"),
        ("meshes/shell.stl", "meshes"),
        ("..\\meshes\\SHELL.STL", ""),
        ("file:///home/maker/ws/dog_description/meshes/shell.stl", ""),
    ],
)
def test_a_urdfs_mesh_is_found(urdf, written, meshdir):
    path = urdf(mesh_shape(written), f'<mujoco><compiler meshdir="{meshdir}"/></mujoco>')
    (path.parents[1] / "meshes").mkdir()
    BOX.export(path.parents[1] / "meshes" / "shell.stl")
    model, notices = compiled(path)
    assert model.nmesh == 1 and not notices


@pytest.mark.parametrize("kind", ["stl_ascii", "dae", "ply", "glb"])
def test_meshes_in_formats_that_mujoco_lacks_keep_their_size(urdf, kind):
    name = f"shell.{kind[:3]}"
    path = urdf(mesh_shape(name) + mesh_shape(f"small/{name}"))
    (path.parent / "small").mkdir()
    BOX.export(path.parent / name, kind)
    BOX.copy().apply_scale(0.5).export(path.parent / "small" / name, kind)
    model, _ = compiled(path)
    sizes = np.sort(model.geom_aabb[model.geom_dataid >= 0, 3:])
    np.testing.assert_allclose(sizes, [[0.03, 0.05, 0.1], [0.015, 0.025, 0.05]], atol=1e-6)


def test_a_collada_mesh_in_centimetres_is_scaled(urdf):
    path = urdf(mesh_shape("shell.dae"))
    text = BOX.copy().apply_scale(100).export(file_type="dae").decode()
    (path.parent / "shell.dae").write_text(text.replace("<up_axis>", '<unit meter="0.01" name="cm"/><up_axis>'))
    model, _ = compiled(path)
    np.testing.assert_allclose(np.sort(model.geom_aabb[model.geom_dataid >= 0, 3:]), [[0.03, 0.05, 0.1]], atol=1e-6)


def test_lost_meshes_are_named_and_a_box_of_the_same_inertia_collides(urdf):
    path = urdf(mesh_shape("gone.dae") + mesh_shape("pointer.stl", "collision"))
    (path.parent / "pointer.stl").write_text("version https://git-lfs.github.com/spec/v1\n")
    model, notices = compiled(path)
    assert "gone.dae, pointer.stl (unreadable)" in notices and "trunk collide as boxes" in notices
    # A cube of mass m and half-side h has the inertia 2 m h² / 3, and the trunk has m / 200.
    np.testing.assert_allclose(model.geom_size[model.geom_bodyid == 1][-1], np.sqrt(3 / 400))
    assert model.body_mass.sum() == pytest.approx(7.8, abs=1e-4)


def test_a_lost_mesh_that_a_mass_depends_on_is_refused(quadruped):
    quadruped.edit(FREE, FREE + '<geom type="mesh" mesh="gone"/>').append('<asset><mesh file="gone.stl"/></asset>')
    with pytest.raises(UsageError, match=r"The mass of 'trunk' comes from gone\.stl"):
        quadruped.load()


@pytest.mark.parametrize(("link", "kind"), [("world", "floating"), ("world", "fixed"), ("base_footprint", "fixed")])
def test_the_trunk_is_the_root_whatever_it_is_mounted_on(urdf, link, kind):
    mount = (
        f'<joint name="mount" type="{kind}"><parent link="{link}"/><child link="trunk"/><origin xyz="0 0 .4"/></joint>'
    )
    model, _ = compiled(urdf(extra=f'<link name="{link}"/>{mount}<gazebo><sensor:camera/></gazebo>'))
    assert model.body(1).name == "trunk" and model.nq == 7 + 8 and model.body("FL_foot").mass == 0.05


def test_a_link_with_no_inertial_weighs_nothing_and_an_impossible_inertia_is_named(urdf):
    joint = '<joint name="{0}" type="fixed"><parent link="trunk"/><child link="{0}"/></joint>'
    guard = '<link name="guard"><collision><geometry><sphere radius="0.1"/></geometry></collision></link>'
    flat = '<inertial><mass value="1"/><inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/></inertial>'
    model, notices = compiled(
        urdf(extra=f'{guard}<link name="box">{flat}</link>{joint.format("guard")}{joint.format("box")}')
    )
    assert model.body_mass.sum() == pytest.approx(8.8, abs=1e-4) and "inertia of box is impossible" in notices


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", '<mujoco><include file="b.xml"/></mujoco>', "includes 'b.xml', which is not there"),
        ("a.xml", '<mujoco><include file="a.xml"/></mujoco>', "included twice"),
        ("a.xml", '<mujoco><asset><model file="a.xml"/></asset></mujoco>', "attaches itself"),
        ("a.xml", "<mujoco/>", "has no body"),
        ("a.xml", "<mujoco>\n<!-- \n -->\n</robot>", "line 4"),
        ("a.xml", '<mujoco><worldbody><body poss="1"/></worldbody></mujoco>', "poss"),
        ("a.sdf", "<sdf/>", "neither MJCF nor URDF"),
        ("a.xacro", '<robot><xacro:leg name="a"/></robot>', "Run `xacro"),
        ("a.urdf", '<robot><link name="a"/><joint name="j"><limit lower="0,5"/></joint></robot>', "0,5.> of 'j'"),
        ("a.usd", "\0\1", "must be MJCF or URDF"),
    ],
)
def test_a_file_that_is_no_model_is_refused_with_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read_model(name, tmp_path)
