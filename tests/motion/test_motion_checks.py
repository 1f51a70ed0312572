"""Faults of a clip itself, and the edits that answer them."""

from dataclasses import replace

import motion_writers as writers
import mujoco
import numpy as np
import pytest
from motion_writers import WRITERS, assert_same_poses, motion, read
from scipy.spatial.transform import Rotation

from rl_ext.errors import UsageError
from rl_ext.motion import edits
from rl_ext.motion.checks import find_problems
from rl_ext.motion.clip import Clip
from rl_ext.motion.effort import needed_torques
from rl_ext.motion.ground import body_heights
from rl_ext.motion.sources import load_clips
from rl_ext.tasks.robots import load_robot


def clip_of(robot, qpos, fps=50, **fields):
    return Clip("take", np.asarray(qpos, np.float32), fps, tuple(robot.joint_names), **fields)


def problems(robot, clip, **options):
    return {problem.kind: problem for problem in find_problems([clip], robot, **options)[0]}


def test_the_lowest_point_is_mujocos_distance_to_the_floor(g1):
    rng = np.random.default_rng(0)
    turns = Rotation.random(20, random_state=0).as_quat()
    qpos = np.column_stack([rng.uniform(0, 1, (20, 3)), turns, rng.uniform(*g1.joint_limits.T, (20, 29))])
    expected = [writers.lowest_point(g1, pose) for pose in qpos]
    np.testing.assert_allclose(body_heights(g1, qpos).min(1), expected, atol=1e-5)


def test_a_robot_on_its_back_neither_floats_nor_is_buried(g1):
    pose = np.array([0, 0, 1, 0.5**0.5, 0, -(0.5**0.5), 0, *np.zeros(29)])
    pose[[7, 13]] = -0.8
    lifted = clip_of(g1, np.tile(pose, (60, 1)))
    lying = edits.grounded(lifted, g1)
    assert writers.lowest_point(g1, lying.qpos[0]) == pytest.approx(0, abs=1e-5)
    assert list(problems(g1, lifted)) == ["feet float"] and not problems(g1, lying)
    lying.qpos[20:30, 2] -= 0.1
    assert problems(g1, lying)["body sinks"].frames == [(20, 29)]


def test_a_joint_too_fast_for_its_motor_is_named_with_its_time(g1):
    qpos = np.tile(g1.standing, (100, 1))
    qpos[51:, 7 + 20] += 0.5  # 25 rad/s: too fast for a wrist's pitch,
    qpos[81:, 7 + 19] += 0.5  # but not for its roll.
    found = problems(g1, clip_of(g1, qpos))["joint speed"]
    assert (found.part, found.frames, found.seconds) == ("left_wrist_pitch_joint", [(50, 50)], ((1.0, 1.0),))
    assert [found.precedes(time) for time in (0.9, 1.5, 2.1)] == [False, True, False]
    assert not problems(g1, clip_of(g1, qpos), quick=True)


def test_the_motors_speeds_are_unitrees(g1, shared):
    from rl_ext.motion.readers.g1 import speed_limits

    table = np.genfromtxt(shared / "g1/joints.csv", delimiter=",", names=True, dtype=None)
    assert speed_limits(table["joint"].tolist()).tolist() == table["speed_limit"].tolist()


def test_torques_in_flight_are_those_that_drove_a_simulation(g1):
    model = g1.physics_model(substeps=20)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    data = mujoco.MjData(model)
    data.qpos[:] = g1.standing
    data.qpos[2] = 20
    poses, torques = [], []
    for step in range(1500):
        data.ctrl[:] = g1.standing[7:] + 0.5 * np.sin(step * 0.002 + np.arange(29)) * min(step / 500, 1) ** 2
        mujoco.mj_step(model, data)
        poses.append(data.qpos.copy())
        torques.append(data.actuator_force.copy())
    clip = Clip("fall", np.array(poses[::10]), 100, tuple(g1.joint_names))
    found = needed_torques(clip, g1, body_heights(g1, clip.qpos))
    expected = np.array(torques[::10])
    assert np.abs(found - expected)[80:130].max() < 0.1 * np.abs(expected[80:130]).max()


def test_on_one_foot_the_ankle_holds_the_weights_moment(g1):
    pose = g1.standing.copy()
    pose[7 + 6] = -1.2  # The right leg is raised.
    pose[7 + 9] = 1.8
    data = mujoco.MjData(g1.model)
    data.qpos[:] = pose
    mujoco.mj_forward(g1.model, data)
    ankle = g1.model.joint("left_ankle_roll_joint")
    masses = g1.model.body_mass.copy()
    masses[ankle.bodyid] = 0
    moment = np.cross(data.xipos - data.xanchor[ankle.id], masses[:, None] * g1.model.opt.gravity).sum(0)
    clip = clip_of(g1, np.tile(pose, (5, 1)))
    torques = needed_torques(clip, g1, body_heights(g1, clip.qpos))
    assert torques[2, 5] == pytest.approx(moment @ data.xaxis[ankle.id], rel=1e-3)


def test_a_swing_too_hard_for_a_shoulder_is_named(g1):
    time = np.arange(150) / 50
    qpos = np.tile(g1.standing, (150, 1))
    qpos[:, 7 + 18] = 1.5  # A straight arm.
    assert not problems(g1, clip_of(g1, qpos))
    qpos[:, 2] += 1  # On the floor, the ankles would have to hold the recoil.
    qpos[:, 7 + 15] = -0.5 + 1.7 * np.sin(17 * time) * np.exp(-(((time - 1.5) / 0.6) ** 4))
    found = problems(g1, clip_of(g1, qpos))["joint torque"]
    assert found.part == "left_shoulder_pitch_joint" and 0.8 < found.seconds[0][0] < found.seconds[-1][1] < 2.2


def test_a_robot_with_a_passive_joint_is_read_checked_and_mirrored(shared, tmp_path):
    robot = load_robot(str(shared / "motions/failing/robots/ball_joint.toml"))
    still = np.tile(robot.standing, (9, 1))
    writers.save_npz(tmp_path / "a.npz", qpos=still, fps=50)
    clip, _ = read(tmp_path / "a.npz", robot)
    assert not problems(robot, edits.grounded(clip, robot))
    assert_same_poses(edits.mirrored(clip, robot).qpos, still)


def hops(robot, fps):
    """Stand, and fly for 0.3 s under gravity, three times."""
    time = np.arange(0, 3, 1 / fps) % 1
    flight = (0.15**2 - (time - 0.5) ** 2) * 9.81 / 2
    qpos = np.tile(robot.standing, (len(time), 1))
    qpos[:, 2] += flight.clip(0)
    return qpos


@pytest.mark.parametrize(("true", "assumed"), [(120, 30), (60, 30), (30, 120)])
def test_gravity_shows_a_wrong_rate(g1, true, assumed):
    found = problems(g1, clip_of(g1, hops(g1, true), assumed, rate_assumed=True), quick=True)
    assert f"for {assumed} fps, and {true} fits" in found["wrong rate"].detail
    assert "wrong rate" not in problems(g1, clip_of(g1, hops(g1, true), true, rate_assumed=True))
    assert "wrong rate" not in problems(g1, clip_of(g1, hops(g1, true), assumed))


def test_the_gait_shows_a_wrong_rate_and_never_doubts_a_right_one(g1, shared):
    for clip in load_clips([str(shared / "motions/clips")], g1):
        assert "wrong rate" not in problems(g1, replace(clip, rate_assumed=True), quick=True), clip.name
        if "_walk" in clip.name and clip.name != "twist2_walk_006":  # That one takes only three long steps.
            slowed = replace(clip.resampled(120), fps=30, rate_assumed=True)
            assert "120 fits" in problems(g1, slowed, quick=True)["wrong rate"].detail


def test_a_lead_out_ends_standing_on_the_floor_with_no_jump(g1):
    (fast,) = load_clips(["builtin:fast"], g1)
    speeds = np.linalg.norm(np.diff(fast.qpos[:, :2], axis=0), axis=1)
    cut = edits.trimmed(fast, 0, int(speeds.argmax()))
    longer = edits.with_lead_out(cut, g1)
    assert list(problems(g1, cut)) == ["moving end"] and not problems(g1, longer)
    np.testing.assert_array_equal(longer.qpos[: len(cut.qpos)], cut.qpos)
    np.testing.assert_allclose(longer.qpos[-1, 7:], g1.standing[7:], atol=1e-6)
    assert writers.lowest_point(g1, longer.qpos[-1]) == pytest.approx(0, abs=1e-4)
    assert np.abs(np.diff(longer.qpos[len(cut.qpos) - 1 :, :2], axis=0)).max() < 1.1 * speeds.max()


def test_start_undoes_a_move_and_a_turn(g1, tmp_path, rl_ext):
    (walk,) = load_clips(["builtin:walk"], g1)
    turn = Rotation.from_rotvec([0, 0, 2.5])
    quat = (turn * Rotation.from_quat(walk.qpos[:, 3:7], scalar_first=True)).as_quat(scalar_first=True)
    moved = np.column_stack([turn.apply(walk.qpos[:, :3]) + np.array([4, -2, 0]), quat, walk.qpos[:, 7:]])
    WRITERS["own"][0](tmp_path / "a.npz", g1, moved)
    rl_ext("motion", "convert", tmp_path / "a.npz", "--start", 0, 0, 0, "--out", tmp_path / "b.npz")
    assert_same_poses(read(tmp_path / "b.npz", g1)[0].qpos, walk.qpos, 1e-4)
    rl_ext("motion", "convert", "builtin:walk", "--start", 4, -2, np.degrees(2.5), "--out", tmp_path / "c.npz")
    assert_same_poses(read(tmp_path / "c.npz", g1)[0].qpos, moved, 1e-4)


@pytest.mark.parametrize("yaw_rate", [0, 0.5])
def test_repeating_a_cycle_gives_the_motion_that_it_was_cut_from(g1, tmp_path, rl_ext, yaw_rate):
    time = np.arange(151) / 50
    yaw = yaw_rate * time
    qpos = np.tile(g1.standing, (151, 1))
    qpos[:, :2] = np.c_[np.sin(yaw), 1 - np.cos(yaw)] if yaw_rate else np.outer(time, [0.5, 0.1])
    qpos[:, [3, 6]] = np.c_[np.cos(yaw / 2), np.sin(yaw / 2)]
    qpos[:, 7 + 15] = np.sin(2 * np.pi * time)
    WRITERS["own"][0](tmp_path / "a.npz", g1, qpos[:51])
    rl_ext("motion", "convert", tmp_path / "a.npz", "--repeat", 3, "--out", tmp_path / "b.npz")
    assert_same_poses(read(tmp_path / "b.npz", g1)[0].qpos, qpos, 1e-5)


def test_a_clip_that_is_no_cycle_is_not_repeated(g1):
    qpos = motion(g1).copy()
    qpos[-1, 7 + 18] += 1
    with pytest.raises(UsageError, match="left_elbow_joint differs"):
        edits.repeated(clip_of(g1, qpos), 2)
