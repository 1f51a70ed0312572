from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from rl_ext.envs.env_cfg import EnvCfg
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.motion.clip import Clip
from rl_ext.motion.library import Library
from rl_ext.motion.sources import load_clips
from rl_ext.sim.native import NativeSim
from rl_ext.tasks.body import Body
from rl_ext.tasks.imitation import Imitation
from rl_ext.tasks.starts import StartSampler
from rl_ext.tasks.tracking import Tracking, TrackingCfg, TrackingInterface
from rl_ext.tasks.velocity import Velocity, VelocityCfg, VelocityInterface

CALM = EnvCfg(push_speed=0)


@pytest.fixture(scope="module")
def walk(g1):
    return load_clips(["builtin:walk"], g1)[0]


def still(robot, frames, name="still", x=0.0, fps=50.0):
    qpos = np.tile(robot.standing, (frames, 1)).astype(np.float32)
    qpos[:, 0] = x
    return Clip(name, qpos, fps, tuple(robot.joint_names))


def tracking(robot, clips, count=8, cfg=CALM, **task):
    torch.manual_seed(0)
    task = Tracking(TrackingCfg(**task), robot, clips, TrackingInterface(robot, True), cfg.sim.substeps)
    return RobotEnv(cfg, NativeSim(robot, cfg.sim, count, 1), task)


def test_axes_are_the_columns_of_the_rotation(g1):
    rotation = Rotation.random(20, rng=0)
    axes = Body(g1, True).axes(torch.tensor(rotation.as_quat(scalar_first=True), dtype=torch.float32))
    np.testing.assert_allclose(axes.transpose(1, 2), rotation.as_matrix(), atol=1e-6)


def test_library_velocities_are_mujocos(g1, walk):
    library, expected = Library.from_clips([walk], 0), np.zeros(35)
    for frame in (60, 133, 250):
        mujoco.mj_differentiatePos(g1.model, expected, 0.04, *library.qpos[[frame - 1, frame + 1]].astype(float))
        np.testing.assert_allclose(library.qvel[frame], expected, atol=5e-3)


@pytest.mark.parametrize("fps", [29.876, 50, 120])
def test_any_rate_gives_the_same_motion_in_time(g1, fps):
    clip = still(g1, round(2 * fps) + 1, fps=fps)
    clip.qpos[:, 0] = 0.6 * np.arange(len(clip.qpos)) / fps
    clip.qpos[1::2, 3:7] *= -1  # The same rotation.
    library = Library.from_clips([clip], 0)
    np.testing.assert_allclose(library.qpos[:, 0], 0.6 * 0.02 * np.arange(len(library.qpos)), atol=1e-5)
    np.testing.assert_allclose(library.qvel, np.tile(np.eye(35)[0] * 0.6, (len(library.qvel), 1)), atol=1e-4)


@pytest.mark.parametrize("odometry", [True, False])
def test_the_actor_sees_the_same_wherever_the_scene_is_put(g1, walk, odometry):
    def see(poses, speeds):
        tensors = (torch.tensor(x[None], dtype=torch.float32) for x in (poses[0], speeds, np.zeros(29), poses[1:]))
        return TrackingInterface(g1, odometry).observe(*tensors)

    poses, speeds = walk.qpos[[98, 100, 102, 106, 112, 124]].astype(float), np.random.default_rng(0).normal(size=35)
    turn, moved = Rotation.from_euler("z", 2.0), poses.copy()
    moved[:, :3] = turn.apply(poses[:, :3]) + np.array([3, -2, 0])
    moved[:, 3:7] = (turn * Rotation.from_quat(poses[:, 3:7], scalar_first=True)).as_quat(scalar_first=True)
    moved_speeds = np.r_[turn.apply(speeds[:3]), speeds[3:]]
    torch.testing.assert_close(see(moved, moved_speeds), see(poses, speeds), atol=1e-4, rtol=0)


def test_a_clips_end_is_a_time_out_and_no_window_crosses_into_the_next_clip(g1):
    env, ends = tracking(g1, [still(g1, 6, "a", x=0), still(g1, 9, "b", x=50)]), 0
    for _ in range(40):
        obs, _, dones, extras = env.step(torch.zeros(8, 29))
        assert torch.equal(dones, extras["time_outs"])
        assert (env.worlds["goal"][:, :, 0].std(1) == 0).all()
        changed = (obs["state"] != extras["final_obs"]["state"]).any(1)
        assert torch.equal(changed, dones)
        ends += dones.sum()
    assert ends >= 8 * 40 / 8
    assert env.report()["End/time_out"] == pytest.approx(ends / (8 * 40))


@pytest.mark.parametrize(("cause", "column", "value"), [("height", 2, 1.1), ("drift", 0, 0.6), ("rotation", 6, 1.0)])
def test_failures_are_terminal_and_counted_by_cause(g1, cause, column, value):
    env = tracking(g1, [still(g1, 5000)], start_noise=0)
    qpos = env.sim.qpos.clone()
    qpos[:, column] = value
    qpos[:, 3:7] /= qpos[:, 3:7].norm(dim=1, keepdim=True)
    env.sim.reset(torch.arange(8) < 2, qpos, env.sim.qvel.clone())
    _, rewards, dones, extras = env.step(torch.zeros(8, 29))
    assert dones.tolist() == [True] * 2 + [False] * 6 and not extras["time_outs"].any()
    assert rewards[:2].max() < rewards[2:].min()
    assert {name: share for name, share in env.report().items() if "End/" in name and share} == {f"End/{cause}": 0.25}


@pytest.mark.parametrize("task", ["tracking", "velocity"])
def test_a_diverged_world_is_restarted_counted_and_leaks_nothing(g1, walk, task):
    env = tracking(g1, [walk])
    if task == "velocity":
        env = RobotEnv(CALM, env.sim, Velocity(VelocityCfg(), g1, VelocityInterface(g1, True, True)))
    for step in range(4):
        actions, kick = torch.zeros(8, 29), torch.zeros(8, 6)
        actions[step], kick[4 + step] = torch.nan, [torch.nan, torch.inf, 1e4, 1e30][step]
        env.sim.push(kick)
        obs, rewards, dones, extras = env.step(actions)
        assert dones[[step, 4 + step]].all() and extras["time_outs"][[step, 4 + step]].all()
        assert all(part.abs().max() < 100 for part in (*obs.values(), *extras["final_obs"].values(), rewards))
    report = env.report()
    assert report["End/diverged"] == 0.25
    assert report["Task/reward"] < 1 and all(abs(value) < 1000 for value in report.values())


def test_cloned_worlds_then_move_alike(g1, walk):
    env = tracking(g1, [walk], cfg=replace(CALM, action_delay=1.0))
    for _ in range(3):
        env.step(torch.randn(8, 29))
    env.clone_states(torch.tensor([0, 0, 0, 0, 4, 4, 4, 4]))
    for _ in range(3):
        obs, rewards, *_ = env.step(torch.ones(8, 29))
    assert (obs[:4] == obs[0]).all() and (obs[4:] == obs[4]).all() and rewards[0] != rewards[4]


def test_starts_gather_in_and_just_before_where_episodes_fail(g1):
    torch.manual_seed(0)
    library = Library.from_clips([still(g1, 201, "a"), still(g1, 201, "b")], 24)
    sampler, frames = StartSampler(library, failure_share=0.5), torch.arange(200)
    for _ in range(20):
        sampler.record(torch.cat([frames, frames + 225]), torch.cat([frames == 110, frames < 0]))
    starts = sampler.draw(20_000)
    assert ((starts >= 75) & (starts < 125)).float().mean() == pytest.approx(0.95 * (0.5 + 0.5 / 8), abs=0.02)
    assert set(starts.tolist()) == {*range(200), *range(225, 425)}


def test_a_student_gets_the_trackers_targets_and_the_clips_velocity(g1, walk):
    task = Imitation(TrackingCfg(), g1, [walk], odometry=True, substeps=2)
    worlds = {"frame": torch.tensor([200, 210, 220]), "qpos": torch.zeros(3, 36)}
    worlds["goal"] = task.goal(worlds)
    groups, residual = task.teaching(worlds), torch.randn(3, 29)
    inputs = worlds["qpos"], None, worlds["goal"]
    expected = TrackingInterface(g1, True).act(residual, *inputs)
    torch.testing.assert_close(task.interface.act(residual + groups["replay"], *inputs), expected)
    speed = (walk.qpos[-100, 0] - walk.qpos[-200, 0]) * walk.fps / 100
    np.testing.assert_allclose(groups["command"], [[speed, 0, 0]] * 3, atol=0.06)
