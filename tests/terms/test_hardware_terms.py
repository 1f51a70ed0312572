"""The terms of --hardware, against values worked by hand."""

import math
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch

from rl_ext import api, terms
from rl_ext.envs.env_cfg import EnvCfg
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.envs.variation import Variation
from rl_ext.errors import UsageError
from rl_ext.motion.clip import Clip
from rl_ext.motion.leads import from_and_to_standing
from rl_ext.schema import parse_config
from rl_ext.sim.hardware import HardwareCfg, motors_of, payloads_of
from rl_ext.sim.placement import Placement
from rl_ext.sim.robot import Robot
from rl_ext.sim.world import World
from rl_ext.terms.hardware_faults import fan_out

KNEE = 3
ANKLE_ROLL = 5
WAIST_YAW = 12
ELBOW = 18


@pytest.fixture
def scene(g1):
    return terms.Scene(World(g1))


def standing(scene, count=1, **given):
    qpos = scene.constant(scene.robot.standing).repeat(count, 1)
    return terms.State(scene, qpos, torch.zeros(count, 35), **given)


def with_hardware(g1, **figures):
    packed = g1.pack()
    packed["cfg"]["hardware"] = figures
    return Robot.unpack(packed)


def varied(scene, term, count=2000):
    torch.manual_seed(0)
    return Variation(scene, {"term": term}, count).fields()


def test_torque_change(scene):
    change = terms.TorqueChange().build(scene)
    state = standing(scene, 2, steps=torch.tensor([5, 1]), joint_torque=torch.zeros(2, 29))
    remember = scene.variables["torques"].step
    state.variables["torques"] = remember(state, state.variables["torques"] + 7)
    state.joint_torque[:, KNEE] = 29
    state.variables["torques"] = remember(state, state.variables["torques"])
    mean_limit = (5 * 88 + 4 * 139 + 6 * 50 + 10 * 25 + 4 * 5) / 29
    assert change(state).tolist() == pytest.approx([29 / mean_limit**2, 0])


def test_joint_acceleration(scene):
    cost = terms.JointAcceleration().build(scene)
    state = standing(scene)
    state.joint_vel[:, KNEE] = 1
    speeds = state.variables["joint_speeds"]
    assert cost(state).item() == 0
    state.joint_vel[:, KNEE] = 30
    state.variables["joint_speeds"] = scene.variables["joint_speeds"].step(state, speeds)
    assert cost(state).item() == pytest.approx(29)


def test_heat_is_that_of_the_hottest_joint(scene):
    torques = torch.zeros(1, 29)
    torques[0, KNEE] = 40
    torques[0, ANKLE_ROLL] = -25
    assert terms.Heat().build(scene)(standing(scene, joint_torque=torques)).item() == pytest.approx(0.25)


def test_foot_impact(scene):
    impact = terms.FootImpact(allowed=1.5).build(scene)
    weight = scene.model.body_mass.sum() * 9.81
    forces = scene.constant([[[1.2, 0, 1.6], [0, 0, 1.4]]]) * weight
    assert impact(standing(scene, contact_force_w=forces)).item() == pytest.approx(0.5)


def test_joint_limits(scene):
    state = standing(scene, 2)
    state.qpos[1, 7 + ANKLE_ROLL] = 0.2618
    state.qpos[1, 7 + KNEE] = -0.087267 - 0.02
    assert terms.JointLimits(margin=0.1).build(scene)(state).tolist() == pytest.approx([0, 0.22], abs=1e-5)


def test_calm_upper_body_leaves_the_legs_free(scene):
    state = standing(scene)
    state.qpos[0, 7 + KNEE] += 1
    state.qpos[0, 7 + ELBOW] += 0.3
    state.qpos[0, 7 + WAIST_YAW] -= 0.4
    assert terms.CalmUpperBody().build(scene)(state).item() == pytest.approx(0.5 / math.sqrt(17))


def test_too_fast(scene):
    state = standing(scene, 2)
    state.qvel[:, 6 + ELBOW] = torch.tensor([27.9, -28.1])
    assert terms.TooFast(share=0.8).build(scene)(state).tolist() == [False, True]


def test_walking_and_its_clock_rest_in_the_dead_zone(scene):
    commands = {"command": torch.tensor([[0.03, 0, 0.03], [0, 0, -0.06]])}
    state = standing(scene, 2, commands=commands, memory={"gait_phase": torch.full((2,), 1 / 12)})
    assert terms.Walking().build(scene)(state).tolist() == [[0], [1]]
    np.testing.assert_allclose(terms.WalkingClock().build(scene)(state), [[0, 0], [0.5, 0.75**0.5]], atol=1e-6)


def test_joint_offsets_and_reference_joints(scene):
    window = scene.constant(scene.robot.standing).repeat(1, 5, 1)
    window[0, 1, 7 + KNEE] += 0.1
    state = standing(scene, commands={"reference": window})
    state.qpos[0, 7 + KNEE] = 1
    assert terms.JointOffsets().build(scene)(state)[0, KNEE].item() == pytest.approx(0.331)
    seen = terms.ReferenceJoints().build(scene)(state)
    assert seen[0, [KNEE, 29 + KNEE]].tolist() == pytest.approx([0.669, 2.5], abs=1e-5)


def test_reference_anchor_turn_is_that_of_mujocos_torsos(scene, g1):
    poses = np.random.default_rng(0).normal(0, 0.5, (2, 36))
    poses[:, 3:7] /= np.linalg.norm(poses[:, 3:7], axis=1, keepdims=True)
    torsos = []
    for pose in poses:
        data = mujoco.MjData(g1.model)
        data.qpos = pose
        mujoco.mj_kinematics(g1.model, data)
        torsos.append(data.body("torso_link").xmat.reshape(3, 3))
    own, wanted = scene.constant(poses)
    sensed = terms.Sensed(scene, own[None], torch.zeros(1, 35), commands={"reference": wanted.repeat(1, 5, 1)})
    seen = terms.ReferenceAnchorTurn().build(scene)(sensed)
    np.testing.assert_allclose(seen[0], (torsos[0].T @ torsos[1])[:, :2].ravel(), atol=1e-5)


def test_reference_from_standing_learns_each_clip_bare_and_with_its_leads(g1):
    qpos = np.tile(g1.standing, (51, 1)).astype(np.float32)
    qpos[:, 0] = np.linspace(3, 4, 51)
    qpos[:, 7 + ELBOW] = 1.5
    clip = Clip("slide", qpos, 50, tuple(g1.joint_names))
    lengths = {}
    for training in (True, False):
        scene = terms.Scene(World(g1), [clip], training=training)
        terms.ReferenceFromStanding().build(scene)
        library = scene.shared["reference"].library
        lengths[training] = (library.last - library.first + 1).tolist()
    assert lengths == {True: [51, 25 + 60 + 51 + 60 + 75], False: [51]}

    led = from_and_to_standing(clip, g1).qpos
    np.testing.assert_allclose(led[85:136], qpos, atol=1e-6)
    np.testing.assert_allclose(led[[0, 24, -75, -1], 3:], np.tile(g1.standing[3:], (4, 1)), atol=1e-6)
    assert led[[0, -1], 0].tolist() == pytest.approx([2.4, 4.6], abs=1e-3)  # From and to 1 m/s in 1.2 s.
    assert np.abs(np.diff(led, axis=0)).max() < 0.025


def test_torque_curve(scene):
    state = standing(scene, 4)
    state.qvel[:, 6 + KNEE] = torch.tensor([5, 18.6, -18.6, 30])  # 18.6 is midway down the knee's slope.
    ranges = terms.TorqueCurve().hooks(scene).torque_range(state, None)[:, KNEE]
    np.testing.assert_allclose(ranges, [[-131, 111], [-131, 55.5], [-55.5, 131], [-131, 0]], atol=1e-3)


@pytest.mark.parametrize(("draw", "in_engine", "blend"), [(-1, 0, 0), (-0.8, 0, 0.25), (0, 0.02, 0.25), (1, 0.04, 0.5)])
def test_command_delay_splits_between_the_engine_and_a_blend(g1, draw, in_engine, blend):
    scene = terms.Scene(World(with_hardware(g1, latency=(0, 0.05), jitter=0, lost_share=0)))
    draws = torch.tensor([[float(draw)]])
    model = {"actuator_delay": torch.zeros(1, 29)}
    terms.CommandDelay().build(scene)(model, draws)
    driven = terms.CommandDelay().hooks(scene).drive(torch.zeros(1, 29), torch.ones(1, 29), draws)
    np.testing.assert_allclose(model["actuator_delay"], in_engine, atol=1e-6)
    np.testing.assert_allclose(driven, blend, atol=1e-6)


def test_command_delay_jitters_and_loses_commands(g1):
    scene = terms.Scene(World(with_hardware(g1, latency=(0.01, 0.01), jitter=0.002, lost_share=0.25)))
    torch.manual_seed(0)
    drive = terms.CommandDelay().hooks(scene).drive
    blends = drive(torch.zeros(4000, 1), torch.ones(4000, 1), torch.zeros(4000, 1))
    lost = blends == 1
    assert lost.float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert [blends[~lost].min().item(), blends[~lost].max().item()] == pytest.approx([0.4, 0.6], abs=0.005)


def test_one_draw_fans_out_into_uncorrelated_uniform_ones(scene):
    torch.manual_seed(0)
    draws = fan_out(scene, 29)(2 * torch.rand(20_000, 1) - 1).numpy()
    assert np.abs(np.cov(draws.T) - np.eye(29) / 3).max() < 0.03
    assert np.abs(draws.mean(0)).max() < 0.03


def test_joint_friction(scene):
    exact = varied(scene, terms.JointFriction())
    assert exact["dof_frictionloss"][:, 6 + KNEE].max().item() == pytest.approx(2.4, abs=0.01)
    assert exact["dof_damping"][:, 6 + KNEE].max().item() == pytest.approx(0.24, abs=0.01)
    assert not exact["dof_frictionloss"][:, :6].any()
    cheap = varied(scene, terms.JointFriction(dry_share=0.25))
    is_dry = cheap["dof_frictionloss"][:, 6 + KNEE] > 0
    assert is_dry.float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert cheap["dof_damping"][~is_dry, 6 + KNEE].mean().item() == pytest.approx((0.24 + 2.4 / 2) / 2, abs=0.03)


def test_servo_errors_keep_each_servo_a_spring_to_its_target(scene):
    fields = varied(scene, terms.ServoErrors(gains=0.1, armature=0.2))
    kp = fields["actuator_gainprm"][:, KNEE, 0]
    assert torch.equal(kp, -fields["actuator_biasprm"][:, KNEE, 1])
    for values, nominal, spread in (
        (kp, 99.0984, 0.1),
        (fields["actuator_biasprm"][:, KNEE, 2], -6.3088, 0.1),
        (fields["dof_armature"][:, 6 + KNEE], 0.0251019, 0.2),
    ):
        assert list((values / nominal).aminmax()) == pytest.approx([1 - spread, 1 + spread], abs=0.002)


def test_payloads(scene):
    model = {"body_mass": torch.zeros(1, scene.model.nbody)}
    terms.Payloads(scale=2).build(scene)(model, torch.tensor([[0.0, 1.0]]))
    loaded = {scene.model.body(body).name: mass for body, mass in enumerate(model["body_mass"][0].tolist()) if mass}
    assert loaded == pytest.approx({"torso_link": 2, "left_wrist_yaw_link": 1.4, "right_wrist_yaw_link": 1.4})


def test_imu_bias(scene):
    quat = np.array([0.5, -0.5, 0.5, 0.5])
    qpos = scene.constant([[0, 0, 0, *quat]])
    sense = terms.ImuBias().hooks(scene).sense
    seen_qpos, seen_qvel = sense(qpos, torch.zeros(1, 6), torch.tensor([[1, -0.4, 1, 0, -1]]))
    mujoco.mju_quatIntegrate(quat, np.array([0.025, -0.01, 0]), 1)
    np.testing.assert_allclose(seen_qpos[0, 3:], quat, atol=1e-4)
    np.testing.assert_allclose(seen_qvel[0], [0, 0, 0, 0.015, 0, -0.015])
    assert qpos[0, 3] == 0.5


def test_encoder_bias_misleads_the_actor_and_the_servo_alike(g1):
    task = replace(
        api.recipe("velocity", presets=()).task,
        starts={},
        observations={"joint_pos": terms.JointPos(), "offset": terms.LastTargetOffset()},
        randomizations={"bias": terms.EncoderBias()},
    )
    torch.manual_seed(0)
    env = RobotEnv(EnvCfg(), task, World(g1), [], Placement.choose("cpu", threads=1), 8)
    true = env.scene.standing
    bias = env.get_observations()["state"][:, :29] - true
    assert bias.abs().max().item() == pytest.approx(0.025, abs=0.001)
    seen = env.step(torch.zeros(8, 29))[0]["state"]
    torch.testing.assert_close(env.sim.ctrl, true - bias)
    torch.testing.assert_close(seen[:, :29], env.sim.qpos[:, 7:] + bias)
    torch.testing.assert_close(seen[:, 29:], -bias)  # As the exported controller works it out from its readings.


def test_a_robot_without_figures_gets_them_from_its_servos_and_mass(g1):
    robot = with_hardware(g1)
    assert [column[KNEE] for column in motors_of(robot)] == pytest.approx([111.2, 139, 20, 30, 2.78, 0.278])
    mass = g1.model.body_mass.sum()
    assert payloads_of(robot) == pytest.approx((0.06 * mass, 0.015 * mass))


@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        ({"latency": [20, 30]}, "latency must be"),
        ({"encoder_bais": 0.1}, "encoder_bais"),
        ({"motors": {"*": {"driving_torque": 1}}}, "braking_torque"),
    ],
)
def test_wrong_figures_are_refused(figures, cause):
    with pytest.raises(UsageError, match=cause):
        parse_config(HardwareCfg, figures, "robot.toml")
