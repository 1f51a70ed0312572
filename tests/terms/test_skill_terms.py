"""The terms of touching and rising, against values worked by hand and against MuJoCo."""

import math
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch

from rl_ext import terms
from rl_ext.envs.env_cfg import EnvCfg
from rl_ext.envs.palm import Palm
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.envs.variation import Variation
from rl_ext.errors import UsageError
from rl_ext.motion.clip import Clip
from rl_ext.sim.placement import Placement
from rl_ext.sim.robot import Robot
from rl_ext.sim.world import World
from rl_ext.tasks import rise, touch


def env_of(task, g1, count, training=True):
    torch.manual_seed(0)
    return RobotEnv(EnvCfg(), task, World(g1), [], Placement.choose("cpu", threads=1), count, training)


def posed(scene, qpos):
    data = mujoco.MjData(scene.model)
    data.qpos = qpos
    mujoco.mj_forward(scene.model, data)
    engine = {"body_pos_w": scene.constant(data.xpos[None]), "body_quat_w": scene.constant(data.xquat[None])}
    return terms.State(scene, scene.constant(data.qpos[None]), torch.zeros(1, 35), **engine), data


def test_an_intent_holds_the_lean_and_the_hands_as_mujoco_places_them_and_no_sway(g1):
    pose = np.r_[1, 2, 0.7, 0.8, 0, 0, 0.6, np.random.default_rng(0).uniform(-0.5, 0.5, 29)]
    qpos = np.tile(pose, (200, 1))
    qpos[:, 0] += 0.5 * np.arange(200) / 50
    qpos[:, 2] += 0.05 * np.sin(2 * np.pi * np.arange(200) / 20)  # Two bounces in a stride.
    scene = terms.Scene(World(g1), [Clip("glide", qpos.astype(np.float32), 50, tuple(g1.joint_names))])
    terms.MotionReference().build(scene)
    state, data = posed(scene, pose)
    state = terms.State(scene, state.qpos, state.qvel, variables={"frame": torch.tensor([65])})
    root = data.body("pelvis").xmat.reshape(3, 3)
    lean = data.body("torso_link").xmat.reshape(3, 3)[:, 2] @ root
    hands = [(data.body(name).xpos - pose[:3]) @ root for name in g1.cfg.hands]
    wanted = np.r_[0.5 * root[0, :2], 0, 0.7, lean[:2], *hands]
    np.testing.assert_allclose(terms.ClipIntent().build(scene)(state)[0], wanted, atol=1e-4)


@pytest.mark.parametrize(("nearer", "paid"), [(0, 0.5), (0.008, 0.75), (-0.008, 0.25), (1, 1)])
def test_progress_is_the_palms_speed_towards_the_point(g1, nearer, paid):
    scene = terms.Scene(World(g1), [])
    places = torch.tensor([[[0.0, 0, 1], [nearer, 0, 1]]])
    variables = {"palm_places_w": places, "point_w": torch.tensor([[2.0, 0, 1]])}
    state = terms.State(scene, torch.zeros(1, 36), torch.zeros(1, 35), variables=variables, steps=torch.tensor([2]))
    assert touch.Progress().build(scene)(state).item() == pytest.approx(paid, abs=1e-4)


def test_a_fallen_robot_does_not_slide(g1):
    model = g1.physics_model(4)
    data = mujoco.MjData(model)
    data.qpos = np.r_[0, 0, 0.15, 1, 0, -1, 0, np.zeros(29)]
    data.ctrl[[0, 6]] = -1.5  # The soles, which always had friction, are in the air.
    mujoco.mj_step(model, data, 200)
    data.qvel[1] = 1
    mujoco.mj_step(model, data, 300)
    assert abs(data.qvel[1]) < 0.2


@pytest.mark.parametrize("training", [True, False])
def test_fallen_robots_just_touch_the_floor_on_every_side(g1, training):
    env = env_of(replace(rise.rise(), starts={"fallen": terms.Fallen(halfway_share=0.4)}), g1, 200, training)
    model = env.scene.model
    floor = model.geom("floor").id
    shapes = np.flatnonzero((model.geom_contype & 1 > 0) & (model.geom_bodyid > 0))
    for qpos in env.sim.qpos[:20].double().numpy():
        data = posed(env.scene, qpos)[1]
        gap = min(mujoco.mj_geomDistance(model, data, floor, shape, 1.0, None) for shape in shapes)
        assert gap == pytest.approx(0, abs=1e-4)
    up = env.state().up_b
    assert (up[:, :2].amax(0) > 0.9).all() and (up[:, :2].amin(0) < -0.9).all()
    assert (up[:, 2].abs() < 1e-5).float().mean() == pytest.approx(0.6 if training else 1, abs=0.1)


def test_the_harness_holds_up_half_the_robots_and_only_in_training(g1):
    scene = terms.Scene(World(g1))
    torch.manual_seed(0)
    held = Variation(scene, {"harness": terms.Harness(most=0.5)}, 2000).fields()["body_gravcomp"][:, g1.anchor]
    shares = held * scene.model.body_mass[g1.anchor] / scene.model.body_mass.sum()
    assert [(shares == 0).float().mean(), shares.max()] == pytest.approx([0.5, 0.5], abs=0.03)
    assert not Variation(terms.Scene(World(g1), training=False), {"harness": terms.Harness()}, 10).fields()


def test_the_harness_slows_a_free_fall(g1):
    task = terms.TaskCfg(
        observations={"up": terms.Up()},
        rewards={"height": rise.Height()},
        randomizations={"harness": terms.Harness(most=0.8)},
    )
    env = env_of(task, g1, 16)
    qpos = env.sim.qpos + torch.eye(36)[2] * 5
    env.sim.reset(torch.ones(16, dtype=torch.bool), qpos, env.sim.qvel, qpos[:, 7:])
    for _ in range(25):
        env.step(torch.zeros(16, 29))
    wanted = -9.81 * 0.5 * (1 - 0.8 * env.variation.draws[:, 0].relu())
    torch.testing.assert_close(env.sim.qvel[:, 2], wanted, atol=0.15, rtol=0)


def test_the_rewards_of_rising(g1):
    scene = terms.Scene(World(g1))
    rewards = [term().build(scene) for term in (rise.Height, rise.Uprightness, rise.OnFeet, rise.AtEase)]
    standing, data = posed(scene, g1.standing)
    ahead, _, ankle = data.xpos[g1.feet].mean(0)
    on_feet = math.exp(-(abs(ahead) + ankle) / 0.38)
    assert [reward(standing).item() for reward in rewards] == pytest.approx([1, 1, on_feet, 1], abs=1e-3)
    lying, _ = posed(scene, np.r_[0, 0, 0.19, 0.5**0.5, 0, 0.5**0.5, 0, g1.standing[7:]])
    height, uprightness, on_feet, at_ease = (reward(lying).item() for reward in rewards)
    assert [height, uprightness, at_ease] == pytest.approx([0.25, 0.5, 0], abs=1e-6) and on_feet < 0.1


def test_a_robot_that_stays_down_fails_after_six_seconds(g1):
    env = env_of(rise.rise(), g1, 2, training=False)
    steps = [env.step(torch.zeros(2, 29)) for _ in range(305)]
    (ended,) = [number for number, (_, _, dones, _) in enumerate(steps, 1) if dones.any()]
    assert ended == pytest.approx(300, abs=1) and not steps[ended - 1][3]["time_outs"].any()


def test_the_palm_is_where_mujoco_has_the_right_hands_mass(g1):
    scene = terms.Scene(World(g1))
    qpos = np.r_[1, 2, 0.9, 0.5**0.5, 0, 0, 0.5**0.5, np.random.default_rng(0).uniform(-0.3, 0.3, 29)]
    state, data = posed(scene, qpos)
    palm = data.body("right_wrist_yaw_link").xipos
    np.testing.assert_allclose(Palm(scene).place_w(state)[0], palm, atol=1e-5)
    sole = data.geom_xpos[g1.friction_slots(scene.model)["geom_friction"], 2].min() - 0.01
    np.testing.assert_allclose(Palm(scene).sensed(state)[0], [palm[1] - 2, 1 - palm[0], palm[2] - sole], atol=1e-5)


def test_a_robot_with_no_hand_cannot_touch(g1):
    packed = g1.pack()
    packed["cfg"]["hands"] = ()
    with pytest.raises(UsageError, match="no hand"):
        env_of(touch.touch(), Robot.unpack(packed), 1)


def test_points_lie_all_round_from_the_knee_to_over_the_head(g1):
    x, y, z = env_of(touch.touch(), g1, 500).worlds["command/command"].unbind(1)
    assert z.min() < 0.4 and z.max() > 1.3 and 1.5 < x.hypot(y).max() < 1.6
    assert min(x.max(), y.max(), -x.min(), -y.min()) > 1.3


@pytest.mark.parametrize("training", [True, False])
def test_a_touched_point_moves_on_but_not_in_training(g1, training):
    task = touch.touch()
    task.commands["command"] = touch.PointToTouch(seconds=1e9)
    env = env_of(task, g1, 2, training)
    env.step(torch.zeros(2, 29))
    points = env.worlds["variable/point_w"]
    points[0] = Palm.of(env.scene).place_w(env.state())[0]
    before = points.clone()
    for _ in range(14):
        env.step(torch.zeros(2, 29))
    assert (points != before).any(1).tolist() == [not training, False]


def test_narrow_stance(g1):
    scene = terms.Scene(World(g1))
    cost = terms.NarrowStance(share=0.9).build(scene)
    assert cost(posed(scene, g1.standing)[0]).item() == 0
    width = np.ptp(posed(scene, g1.standing)[1].xpos[g1.feet, 1])
    crossed = g1.standing.copy()
    crossed[7 + 1] = -0.2
    state, data = posed(scene, crossed)
    assert cost(state).item() == pytest.approx(0.9 * width - np.ptp(data.xpos[g1.feet, 1]), abs=1e-5)
