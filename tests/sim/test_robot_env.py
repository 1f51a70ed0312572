import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from rl_ext import api, terms
from rl_ext.envs.frames import Axes
from rl_ext.envs.interface import Interface
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.motion.clip import Clip
from rl_ext.motion.library import Library
from rl_ext.motion.sources import load_clips
from rl_ext.sim.placement import Placement
from rl_ext.sim.world import World
from rl_ext.terms.start_sampler import StartSampler


@pytest.fixture(scope="module")
def walk(g1):
    return load_clips(["builtin:walk"], g1)[0]


def still(robot, frames, name="still", x=0.0, fps=50.0):
    qpos = np.tile(robot.standing, (frames, 1)).astype(np.float32)
    qpos[:, 0] = x
    return Clip(name, qpos, fps, tuple(robot.joint_names))


def calm(name, robot, clips=(), count=8, **changes):
    torch.manual_seed(0)
    recipe = api.recipe(name, presets=(), **changes).with_terms(randomizations={"pushes": None})
    world = World(robot, recipe.task.objects, recipe.task.terrain)
    return RobotEnv(recipe.env, recipe.task, world, clips, Placement.choose("cpu", threads=1), count)


def test_axes_are_the_columns_of_the_rotation():
    rotation = Rotation.random(20, rng=0)
    axes = Axes(torch.device("cpu"))(torch.tensor(rotation.as_quat(scalar_first=True), dtype=torch.float32))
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
    task = api.recipe("track", presets=(), odometry=odometry).task
    interface = Interface(World(g1), task, task.groups)

    def see(poses, speeds):
        *own, window = (torch.tensor(x[None]).float() for x in (poses[0], speeds, np.zeros(29), poses[1:]))
        return interface.observe(*interface.sense(*own, {"reference": window}))[0]

    poses, speeds = walk.qpos[[98, 100, 102, 106, 112, 124]].astype(float), np.random.default_rng(0).normal(size=35)
    turn, moved = Rotation.from_euler("z", 2.0), poses.copy()
    moved[:, :3] = turn.apply(poses[:, :3]) + np.array([3, -2, 0])
    moved[:, 3:7] = (turn * Rotation.from_quat(poses[:, 3:7], scalar_first=True)).as_quat(scalar_first=True)
    moved_speeds = np.r_[turn.apply(speeds[:3]), speeds[3:]]
    torch.testing.assert_close(see(moved, moved_speeds), see(poses, speeds), atol=1e-4, rtol=0)


def test_a_clips_end_is_a_time_out_and_no_window_crosses_into_the_next_clip(g1):
    env, ends = calm("track", g1, [still(g1, 6, "a", x=0), still(g1, 9, "b", x=50)]), 0
    for _ in range(40):
        obs, _, dones, extras = env.step(torch.zeros(8, 29))
        assert torch.equal(dones, extras["time_outs"]) and torch.equal(dones, extras["exhausted"])
        assert (env.state().commands["reference"][:, :, 0].std(1) == 0).all()
        changed = (obs["state"] != extras["final_obs"]["state"]).any(1)
        assert torch.equal(changed, dones)
        ends += dones.sum()
    assert ends >= 8 * 40 / 8
    assert env.report()["End/time_out"] == pytest.approx(ends / (8 * 40))


def test_the_time_limit_exhausts_no_clip(g1):
    env = calm("track", g1, [still(g1, 5000)])
    env.max_episode_length = 1
    *_, extras = env.step(torch.zeros(8, 29))
    assert extras["time_outs"].all() and not extras["exhausted"].any()


@pytest.mark.parametrize(("cause", "column", "value"), [("height", 2, 1.1), ("drift", 0, 0.6), ("rotation", 6, 1.0)])
def test_failures_are_terminal_and_counted_by_cause(g1, cause, column, value):
    env = calm("track", g1, [still(g1, 5000)], task={"starts": {"disturb": None}})
    qpos = env.sim.qpos.clone()
    qpos[:, column] = value
    qpos[:, 3:7] /= qpos[:, 3:7].norm(dim=1, keepdim=True)
    env.sim.reset(torch.arange(8) < 2, qpos, env.sim.qvel.clone(), qpos[:, 7:])
    _, rewards, dones, extras = env.step(torch.zeros(8, 29))
    assert dones.tolist() == [True] * 2 + [False] * 6 and not extras["time_outs"].any()
    assert rewards[:2].max() < rewards[2:].min()
    assert {name: share for name, share in env.report().items() if "End/" in name and share} == {f"End/{cause}": 0.25}


@pytest.mark.parametrize("task", ["track", "velocity"])
def test_a_diverged_world_is_restarted_counted_and_leaks_nothing(g1, walk, task):
    env = calm(task, g1, [walk])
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
    env = calm("track", g1, [walk], env={"action_delay": 1}, task={"observations": {"up": {"delay": (0, 3)}}})
    for _ in range(3):
        env.step(torch.randn(8, 29))
    env.clone_states(torch.tensor([0, 0, 0, 0, 4, 4, 4, 4]))
    for _ in range(3):
        obs, rewards, *_ = env.step(torch.ones(8, 29))
    assert (obs[:4] == obs[0]).all() and (obs[4:] == obs[4]).all() and rewards[0] != rewards[4]


def test_starts_gather_in_and_just_before_where_episodes_fail(g1):
    torch.manual_seed(0)
    library = Library.from_clips([still(g1, 201, "a"), still(g1, 201, "b")], 24)
    sampler = StartSampler(terms.Scene(World(g1)), library, failure_share=0.5)
    counts = torch.tensor(sampler.no_counts).float()
    frames = torch.arange(200)
    for _ in range(20):
        counts = sampler.counted(counts, torch.cat([frames, frames + 225]), torch.cat([frames == 110, frames < 0]))
    starts = sampler.draw(counts, 20_000)
    assert ((starts >= 75) & (starts < 125)).float().mean() == pytest.approx(0.95 * (0.5 + 0.5 / 8), abs=0.02)
    assert set(starts.tolist()) == {*range(200), *range(225, 425)}


class Steps(terms.Observation):
    group: str = "privileged"

    def build(self, scene):
        return lambda state: state.steps[:, None]


class Constant(terms.Reward):
    value: float

    def build(self, scene):
        return lambda state: torch.full_like(state.seconds, self.value)


def only(robot, count=8, **parts):
    """Return a velocity environment in which each of `parts` holds nothing but the given terms."""
    task = api.recipe("velocity", presets=()).task
    changes = {part: dict.fromkeys(getattr(task, part)) | given for part, given in parts.items()}
    recipe = api.recipe("velocity", presets=()).with_terms(**changes)
    return RobotEnv(recipe.env, recipe.task, World(robot), (), Placement.choose("cpu", threads=1), count)


@pytest.mark.parametrize(("cost", "reward", "floored"), [(-0.1, 0.25 * 0.8 + 0.75 / np.e - 0.2, 0), (-1, 0, 1)])
def test_the_reward_is_a_weighted_mean_less_the_costs_and_at_least_zero(g1, cost, reward, floored):
    rewards = {
        "plain": Constant(weight=1, value=0.8),
        "error": Constant(weight=3, scale=0.5, value=0.5),
        "cost": Constant(weight=cost, value=2),
        "off": Constant(weight=0, value=1),
    }
    env = only(g1, rewards=rewards)
    assert env.step(torch.zeros(8, 29))[1].tolist() == pytest.approx([0.1 * reward] * 8)
    report = env.report()
    shares = {name: share for name, share in report.items() if name.startswith("Reward/")}
    assert shares == pytest.approx({"Reward/plain": 0.2, "Reward/error": 0.75 / np.e, "Reward/cost": 2 * cost})
    assert (report["Task/reward"], report["Task/floored"]) == pytest.approx((reward, floored))


def test_a_history_is_oldest_first_and_filled_by_an_episodes_first_frame(g1):
    env = only(g1, observations={"up": terms.Up(), "steps": Steps(history=3)}, randomizations={})
    env.max_episode_length = 4
    seen = [env.get_observations()["privileged"][0].tolist()]
    seen += [env.step(torch.zeros(8, 29))[0]["privileged"][0].tolist() for _ in range(5)]
    assert seen == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 0], [0, 0, 1]]


def test_each_episode_has_its_own_delay_and_noise_stays_within_its_spread(g1):
    torch.manual_seed(0)
    observations = {"up": terms.Up(), "late": Steps(delay=(1, 3)), "noisy": Steps(noise=0.25)}
    env = only(g1, count=64, observations=observations, randomizations={})
    late, noisy = torch.stack([env.step(torch.zeros(64, 29))[0]["privileged"] for _ in range(6)]).unbind(2)
    steps = torch.arange(1.0, 7)[:, None]
    lags = 6 - late[-1]
    assert set(lags.tolist()) == {1, 2, 3} and torch.equal(late, (steps - lags).clamp(min=0))
    assert 0.24 < (noisy - steps).abs().max() <= 0.25


def test_a_reward_sees_the_command_and_the_last_action_that_the_actor_saw(g1):
    calls = []

    def from_pose(state):
        calls.append("pose")
        return state.qpos[:, 2:3]

    def from_command(state):
        return state.commands["command"][:, :1].clone()

    class Count(terms.Command):
        def build(self, scene):
            return lambda state: state.steps[:, None].expand(-1, 3)

    class Recalled(terms.Reward):
        def build(self, scene):
            return lambda s: (s.cached(from_command) + 0 * s.cached(from_pose))[:, 0] + s.last_action[:, 0] / 100

    class Seen(terms.Observation):
        def build(self, scene):
            return lambda s: torch.cat([s.cached(from_command), s.last_action[:, :1], 0 * s.cached(from_pose)], 1)

    env = only(g1, commands={"command": Count()}, rewards={"r": Recalled()}, observations={"seen": Seen()})
    calls.clear()
    for step in (1, 2, 3):
        command, last_action, _ = env.get_observations()["state"][0].tolist()
        obs, rewards, *_ = env.step(torch.full((8, 29), step / 10))
        assert rewards[0] == pytest.approx(0.1 * (command + last_action / 100))
        assert obs["state"][0].tolist() == pytest.approx([step, step / 10, 0])
    assert len(calls) == 3


def test_a_standing_robots_feet_carry_its_weight_and_its_torques_are_the_servos(g1):
    class Loads(terms.Observation):
        group: str = "privileged"

        def build(self, scene):
            feet = [scene.contact(foot, "ground") for foot in scene.robot.cfg.feet]
            knee = scene.joints("left_knee_*")
            return lambda s: torch.cat([sum(s.contact_force_w[:, f] for f in feet), s.joint_torque[:, knee]], 1)

    env = only(g1, observations={"up": terms.Up(), "loads": Loads()}, starts={}, randomizations={})
    assert not env.get_observations()["privileged"].any()
    for _ in range(20):
        *_, lift, torque = env.step(torch.zeros(8, 29))[0]["privileged"][0].tolist()
    assert lift == pytest.approx(9.81 * g1.model.body_mass.sum(), rel=0.1)
    servo = g1.kp[3] * (g1.standing[10] - env.sim.qpos[0, 10].item()) - g1.kd[3] * env.sim.qvel[0, 9].item()
    assert torque == pytest.approx(servo, rel=0.1)
