"""Torch kinematics against MuJoCo's."""

import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

from rl_ext import terms
from rl_ext.envs.linkage import Linkage, sole_corners
from rl_ext.envs.stride import Stride
from rl_ext.sim.world import World
from rl_ext.tasks.robots import load_robot
from rl_ext.world_model.dynamics import Clearances

TRUNK = '<geom type="box" size="0.22 0.08 0.05" mass="6"/>'
# A tilted body with a slide and an off-centre hinge, which carries a fixed one.
ARM = """<body pos="0.1 0 0.06" euler="0.3 0.2 0.1"><joint name="a_knee" type="slide" axis="1 2 0" range="-1 1"/>
<joint name="b_knee" axis="0 1 1" pos="0.02 0.03 0"/><geom type="sphere" size="0.01" mass="0.1"/>
<body pos="0 0.1 0.1" euler="1 0 0"><geom type="sphere" size="0.01" mass="0.1"/></body></body>"""


@pytest.fixture(params=["g1", "arm"])
def scene(request, tmp_path):
    if request.param == "g1":
        return terms.Scene(World(load_robot()))
    examples = Path(__file__).parents[2] / "examples"
    (tmp_path / "quadruped.xml").write_text((examples / "quadruped.xml").read_text().replace(TRUNK, TRUNK + ARM))
    return terms.Scene(World(load_robot(shutil.copy(examples / "quadruped.toml", tmp_path))))


def random_qpos(robot, count):
    qpos = robot.qpos_of(robot.standing + np.random.default_rng(0).normal(0, 0.3, (count, len(robot.standing))))
    qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    return qpos


def placed(robot, qpos):
    data = mujoco.MjData(robot.model)
    data.qpos = qpos
    mujoco.mj_kinematics(robot.model, data)
    return data


def test_bodies_are_where_mujoco_puts_them(scene):
    robot = scene.robot
    bodies = range(1, robot.model.nbody)
    linkage = Linkage(scene, bodies)
    qpos = random_qpos(robot, 5)
    pose = linkage(scene.constant(qpos[:, robot.joint_qpos]), scene.constant(qpos[:, 3:7]))
    links, to_body = linkage.rotations(bodies)
    for world, row in enumerate(qpos):
        data = placed(robot, row)
        np.testing.assert_allclose(
            linkage.points(bodies)(pose)[:, :, world].numpy() + row[:3], data.xpos[1:], atol=1e-5
        )
        np.testing.assert_allclose((to_body @ pose.turns[links])[:, :, world], data.xquat[1:], atol=1e-5)


def test_sweeps_are_the_height_rows_of_mujocos_jacobians(scene):
    robot = scene.robot
    bodies = list(range(1, robot.model.nbody))
    linkage = Linkage(scene, bodies)
    points = linkage.points(bodies)
    (qpos,) = random_qpos(robot, 1)
    data = placed(robot, qpos)
    mujoco.mj_comPos(robot.model, data)
    pose = linkage(scene.constant(qpos[None, robot.joint_qpos]))
    sweeps = linkage.sweeps(pose, scene.constant(data.xmat[1][None, 6:]))[0]
    rises = (torch.nn.functional.pad(points(pose)[:, :, 0], (0, 1), value=1) @ sweeps) * linkage.carried(points).T
    for body, found in zip(bodies, rises, strict=True):
        jacobian = np.zeros((3, robot.nv))
        mujoco.mj_jacBody(robot.model, data, jacobian, None, body)
        np.testing.assert_allclose(found, jacobian[2, robot.joint_dofs], atol=1e-5)


def test_a_clearances_slopes_match_its_differences(g1):
    scene = terms.Scene(World(g1))
    clearances = Clearances(scene)
    rng = np.random.default_rng(1)
    qpos = scene.constant(g1.standing + rng.normal(0, 0.02, (6, 36)))
    qpos[:, 3:7] = torch.nn.functional.normalize(qpos[:, 3:7])
    direction = scene.constant(rng.normal(0, 1, (6, 36)))

    def sensed(amount):
        place, quat, joints = (qpos + amount * direction).tensor_split([3, 7], 1)
        return terms.Sensed(scene, torch.cat([place, torch.nn.functional.normalize(quat), joints], 1), qpos[:, 1:])

    def linearized(amount):
        now = sensed(amount)
        posture = torch.cat([now.up_b, now.root_pos_w[:, 2:], now.joint_pos], 1)
        return clearances.linearized(clearances(sensed(0.0)), posture)

    slopes = torch.autograd.functional.jvp(linearized, torch.zeros(()), torch.ones(()))[1]
    differences = (clearances(sensed(2e-4)).values - clearances(sensed(-2e-4)).values) / 4e-4
    assert differences.abs().max() > 10
    torch.testing.assert_close(slopes, differences, atol=0.1, rtol=0.02)


def test_the_corners_of_the_g1s_soles_are_its_spheres(g1):
    bodies, centres, radii = sole_corners(terms.Scene(World(g1)))
    assert bodies == [foot for foot in g1.feet for _ in range(4)]
    np.testing.assert_allclose(centres[:4, :2], [[-0.05, -0.018], [-0.05, 0.018], [0.125, -0.022], [0.125, 0.022]])
    np.testing.assert_allclose(radii, 0.01)


def test_the_strides_targets_put_the_g1s_feet_where_its_rhythm_has_them(g1):
    scene = terms.Scene(World(g1))
    commands = {"command": torch.tensor([[0.5, 0.0, 0.0], [0.5, 0.0, 0.0], [0.01, 0.0, 0.0]])}
    lead = (0.0637 + 0.01) / 0.7  # The servos' lag and half a step, in strides.
    memory = {"gait_phase": torch.tensor([0.21, 0.42, 0.21]) - lead}  # The left foot at its top, and landing.
    sensed = terms.Sensed(scene, torch.zeros(3, 36), torch.zeros(3, 35), commands=commands, memory=memory)
    # The targets hold to first order, so a hundredth of each move is checked.
    joints = scene.standing.lerp(Stride(scene).targets()(sensed), 0.01)
    poses = np.c_[np.tile(g1.standing[:7], (3, 1)), joints]
    left = g1.feet[0]
    moves = [100 * (placed(g1, pose).xpos[left] - placed(g1, g1.standing).xpos[left]) for pose in poses]
    np.testing.assert_allclose(moves, [[0, 0, 0.068], [0.5 * 0.5 * 0.58 * 0.7, 0, 0], [0, 0, 0]], atol=0.004)
    assert placed(g1, np.r_[g1.standing[:7], Stride(scene).targets()(sensed)[0]]).xmat[left][8] > 0.995
