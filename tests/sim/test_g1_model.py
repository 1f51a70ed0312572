import mujoco
import numpy as np
import pytest

from rl_ext.sim.kinematics import forward_kinematics


def random_states(robot, count):
    rng = np.random.default_rng(0)
    quat = rng.normal(size=(count, 4))
    angles = rng.uniform(*robot.joint_limits.T, (count, 29))
    qpos = np.c_[rng.normal(size=(count, 3)), quat / np.linalg.norm(quat, axis=1, keepdims=True), angles]
    return qpos, rng.normal(size=(count, 35))


def dynamics(model, qpos, qvel):
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = qpos, qvel, 0.3
    mujoco.mj_forward(model, data)
    mass = np.zeros((model.nv, model.nv))
    for column, unit in zip(mass, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, column, unit)
    return data.xpos.copy(), data.xmat.copy(), mass, data.qfrc_bias.copy()


def test_kinematics_mass_matrix_and_bias_forces_match_the_reference(g1, shared):
    reference = mujoco.MjModel.from_xml_path(str(shared / "g1" / "reference.xml"))
    ours = g1.physics_model(4)
    assert g1.joint_names == [reference.joint(j).name for j in range(1, 30)]
    np.testing.assert_allclose(ours.jnt_range, reference.jnt_range)
    np.testing.assert_allclose(ours.actuator_forcerange, reference.actuator_forcerange)
    for state in zip(*random_states(g1, 10), strict=True):
        for actual, expected in zip(dynamics(ours, *state), dynamics(reference, *state), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_sole_height_is_the_distance_to_the_floor(g1):
    qpos, _ = random_states(g1, 10)
    qpos[:, 2] = 2
    data = mujoco.MjData(g1.model)
    for pose, height in zip(qpos, forward_kinematics(g1, qpos).sole_height, strict=True):
        data.qpos = pose
        mujoco.mj_kinematics(g1.model, data)
        floor = g1.model.geom("floor").id
        gaps = [mujoco.mj_geomDistance(g1.model, data, floor, sole, 10, None) for sole in g1.soles]
        assert height.min() == pytest.approx(min(gaps), abs=1e-5)
