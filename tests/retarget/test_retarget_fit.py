import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from retarget_humans import bvh, degrees_between, limb_errors, pose, smpl, squat
from retarget_robots import humanoid, replay

from rl_ext.errors import UsageError
from rl_ext.motion.gaits import builtin_clips
from rl_ext.motion.retarget import solver
from rl_ext.motion.retarget.banded import BandedProblem
from rl_ext.motion.retarget.bvh import read_bvh
from rl_ext.motion.retarget.human import perform
from rl_ext.motion.retarget.options import HumanOptions
from rl_ext.motion.retarget.retargeter import Retargeter
from rl_ext.motion.retarget.source import read_source
from rl_ext.sim.hardware import MotorCfg
from rl_ext.sim.robot import Robot
from rl_ext.tasks.robots import load_robot

G1_LANDMARKS = [
    f"{{}}_{part}_link" for part in ["hip_roll", "knee", "ankle_roll", "shoulder_roll", "elbow", "wrist_pitch"]
]
G1_FEET = ("left_ankle_roll_link", "right_ankle_roll_link")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def to_g1(g1):
    return Retargeter(g1)


def fit(retargeter, human, fps=30):
    return retargeter(perform(read_bvh(bvh(human, fps=fps).encode()), HumanOptions())[0])


def assert_sound(robot, poses, fps):
    seen = replay(robot, poses)
    assert min(gaps.min() for gaps in seen.floor_gaps.values()) > -0.003 and seen.overlap < 0.003
    assert (np.abs(poses[:, 7:] - poses[:, 7:].clip(*robot.joint_limits.T)) < 1e-6).all()
    assert np.abs(np.diff(poses[:, 7:], axis=0)).max() * fps < 20
    return seen


def test_the_banded_solver_matches_dense_least_squares():
    rng = np.random.default_rng(0)
    frames = 6
    size = 4
    problem = BandedProblem(frames, size)
    eye = np.eye(frames * size).reshape(frames, size, -1)  # Picks each frame's unknowns.
    own, earlier, later = (rng.normal(size=(count, 3, size)) for count in (frames, frames - 1, frames - 1))
    scattered = rng.normal(size=(3, size))
    weights = [rng.uniform(size=(frames - order, size)) for order in range(3)]
    blocks = [
        own @ eye,
        earlier @ eye[:-1] + later @ eye[1:],
        (scattered[:, None] @ eye[[1, 1, 4]])[:, 0],
        *(weight[..., None] * np.diff(eye, order, axis=0) for order, weight in enumerate(weights)),
    ]
    residuals = [rng.normal(size=block.shape[:-1]) for block in blocks]
    problem.add(own, residuals[0])
    problem.add_between(earlier, later, residuals[1])
    problem.add_scattered(np.array([1, 1, 4]), scattered, residuals[2])
    for order, weight in enumerate(weights):
        problem.add_differences(order, weight, residuals[3 + order] / weight)
    held = rng.uniform(size=(frames, size)) < 0.2
    dense = np.concatenate([block.reshape(-1, frames * size) for block in blocks]) * ~held.ravel()
    expected = np.linalg.lstsq(dense, -np.concatenate([residual.ravel() for residual in residuals]))[0]
    np.testing.assert_allclose(problem.solve(held).ravel(), expected, atol=1e-8)


def test_the_limbs_follow_and_sliding_feet_are_planted_flat(g1, to_g1):
    human = squat(drift=0.04)
    poses, fps, quality = fit(to_g1, human)
    seen = assert_sound(g1, poses, fps)
    errors = limb_errors(seen.landmarks(G1_LANDMARKS), human.landmarks())
    assert (len(poses), fps) == (46, 30) and errors.mean() < 2 and errors.max() < 7
    assert quality.limb_deg == pytest.approx(errors.mean(), abs=0.3) and not quality.poor
    for foot in G1_FEET:
        assert np.ptp(seen.places[foot], axis=0).max() < 0.003 and np.abs(seen.floor_gaps[foot]).max() < 0.001
        assert degrees_between(seen.frames[foot][..., 2], np.array([0, 0, 1])).max() < 1


def test_a_shaky_estimate_from_video_still_gets_planted_feet(g1, to_g1, tmp_path):
    rng = np.random.default_rng(0)
    poses, trans = smpl(squat(60), z_up=True)
    np.savez(tmp_path / "take.npz", poses=rng.normal(poses, 0.015), trans=rng.normal(trans, 0.006))
    performance, told = read_source(tmp_path / "take.npz", HumanOptions())
    ankle = replay(g1, to_g1(performance)[0]).places[G1_FEET[0]]
    assert "smoothed" in told.notes[-1] and np.ptp(ankle[3:-3], axis=0).max() < 0.005


def test_the_wrists_follow_the_hands(g1, to_g1):
    human = squat(hand=("XYZ", np.linspace(-1, 1, 46), 0.3, np.linspace(0.5, -0.5, 46)))
    seen = replay(g1, fit(to_g1, human)[0])
    for side, outward in (("left", 1), ("right", -1)):
        hand = human.turns[f"{side[0]}.hand"]
        for axis, truth in ((0, [outward, 0, 0]), (2, [0, 0, 1])):  # The G1's fingers and its thumb.
            assert (
                degrees_between(seen.frames[f"{side}_wrist_yaw_link"][..., axis], hand.apply(truth)[:, [2, 0, 1]]).max()
                < 9
            )


def test_a_hand_captured_back_to_front_does_not_spin_the_wrist(g1, to_g1):
    twist = np.where(np.arange(46) < 10, 0.3, np.linspace(2.8, 3.5, 46))
    roll = fit(to_g1, squat(hand=("X", twist)))[0][:, 7 + g1.joint_names.index("left_wrist_roll_joint")]
    assert np.ptp(roll) < 0.3


def test_thighs_folded_past_the_hips_range_stop_at_it(g1, to_g1):
    folding = np.linspace(0, 1, 90).clip(max=0.5) * 2
    human = pose(90, {"hips": ("X", -np.pi / 2), "thigh": ("X", -3.1 * folding), "shin": ("X", 0.5)})
    performance, _ = perform(read_bvh(bvh(human).encode()), HumanOptions(up="y"))
    hip = to_g1(performance)[0][:, 7:10]
    assert hip[-1, 0] < -2.3 and np.abs(hip[:, 1:]).max() < 1.2


@pytest.mark.parametrize("inward", [0.3, 0.42])
def test_hands_that_meet_or_overlap_touch(g1, to_g1, inward):
    arms = ("Y", -np.pi / 2 - np.linspace(-0.4, inward, 30).clip(max=inward - 0.03))
    poses, fps, _ = fit(to_g1, pose(30, {"arm": arms, "forearm": ("Y", -0.05)}))
    seen = assert_sound(g1, poses, fps)
    hands = [f"{side}_wrist_yaw_link" for side in ("left", "right")]
    left, right = (seen.places[hand][-1] + 0.11 * seen.frames[hand][-1, :, 0] for hand in hands)
    assert np.linalg.norm(left - right) < 0.11  # Each is 0.07 thick.


def test_arms_that_circle_and_pass_through_the_body_stay_outside_and_never_flip(g1, to_g1):
    swing = np.linspace(0, 1, 76)
    circling = ("XZ", -2.8 * np.sin(np.pi * swing) ** 2, -1.62 + 1.3 * np.sin(2 * np.pi * swing) ** 2)
    human = pose(76, {"arm": circling})
    poses, fps, _ = fit(to_g1, human)
    seen = assert_sound(g1, poses, fps)
    assert np.abs(np.diff(poses[:, 7:], 2, axis=0)).max() < 0.25
    assert limb_errors(seen.landmarks(G1_LANDMARKS), human.landmarks())[..., 2:].mean() < 6


def test_a_source_too_fast_for_the_motors_is_held_to_their_speed(g1, to_g1):
    poses, fps, _ = fit(to_g1, squat(forearm=("Y", -2.2 * (np.arange(46) > 20))), fps=60)
    assert_sound(g1, poses, fps)
    assert np.ptp(poses[:, 7 + g1.joint_names.index("left_elbow_joint")]) > 2


def test_a_robots_own_slow_motors_are_respected(g1):
    slow = MotorCfg(driving_torque=9, braking_torque=9, full_torque_speed=1, no_torque_speed=2)
    hardware = replace(g1.cfg.hardware, motors={"*_elbow_joint": slow})
    robot = Robot(replace(g1.cfg, hardware=hardware), g1.pack()["xml"], {})
    poses, fps, _ = fit(Retargeter(robot), squat(forearm=("Y", -2.2 * (np.arange(46) > 20))))
    assert 1 < np.abs(np.diff(poses[:, 7 + g1.joint_names.index("left_elbow_joint")])).max() * fps < 2


@pytest.mark.parametrize(("rate", "frames", "fps"), [(10, 91, 20), (120, 46, 120), (239.006, 46, 239.006)])
def test_the_clip_lasts_as_long_as_its_source_at_any_rate(to_g1, rate, frames, fps):
    poses, found, _ = fit(to_g1, squat(), rate)
    assert len(poses) == frames and found == pytest.approx(fps, rel=1e-4)


def test_two_frames_are_enough(to_g1):
    assert np.isfinite(fit(to_g1, squat(2))[0]).all()


def test_windows_leave_no_seam(to_g1, monkeypatch):
    human = squat(150, drift=0.02)
    whole = fit(to_g1, human)[0]
    monkeypatch.setattr(solver, "_WINDOW", 2.0)
    monkeypatch.setattr(solver, "_WINDOW_OVERLAP", 0.7)
    assert np.abs(np.diff(fit(to_g1, human)[0] - whole, 2, axis=0)).max() < 0.005


@pytest.mark.parametrize("build", [{}, {"size": 0.4, "ankle_roll": False}, {"size": 1.4, "arms": False}], ids=str)
def test_another_humanoid_needs_no_table(build):
    robot = humanoid(**build)
    human = squat(drift=0.04)
    poses, fps, _ = fit(Retargeter(robot), human)
    seen = assert_sound(robot, poses, fps)
    arms = build.get("arms", True)
    points = seen.landmarks(["{}_thigh", "{}_shin", "{}_foot", *(["{}_arm", "{}_forearm"] * arms)])
    truth = np.diff(human.landmarks(), axis=2)
    assert degrees_between(np.diff(points[:, :, :3], axis=2), truth[:, :, :2]).mean() < 3
    if arms:
        assert degrees_between(points[:, :, 4] - points[:, :, 3], truth[:, :, 3]).mean() < 3
        assert degrees_between(seen.frames["left_forearm"][..., 1], truth[:, 0, 4]).mean() < 3
    assert np.ptp(seen.places["left_foot"], axis=0).max() < 0.004 * build.get("size", 1)


def test_a_quadruped_is_refused(request):
    with pytest.raises(UsageError, match="has 4 feet"):
        Retargeter(load_robot(str(request.config.rootpath / "examples" / "quadruped.toml")))


@pytest.mark.parametrize("build", [{}, {"size": 0.4}, {"ankle_roll": False}], ids=str)
def test_every_humanoid_gets_the_gaits_at_a_speed_for_its_size(build):
    robot = humanoid(**build)
    (walk,) = builtin_clips("walk", robot)
    seen = assert_sound(robot, walk.qpos, walk.fps)
    size = build.get("size", 1)
    assert walk.qpos[-1, 0] - walk.qpos[-51, 0] == pytest.approx(0.6 * np.sqrt(size), rel=0.1)
    gaps = seen.floor_gaps["left_foot"]
    planted = (gaps[1:] < 0.001 * size) & (gaps[:-1] < 0.001 * size)
    sole = seen.places["left_foot"] + seen.frames["left_foot"] @ [0.03 * size, 0, -0.05 * size]
    slides = np.linalg.norm(np.diff(sole[:, :2], axis=0), axis=1)[planted] * walk.fps
    assert planted.mean() > 0.4 and slides.mean() < 0.01 and gaps.max() > 0.04 * size


def test_knees_and_hands_bear_a_crawl(g1, to_g1, shared):
    crawl, _ = read_source(shared / "motions" / "human" / "corpus" / "cmu_111_03.bvh.xz", HumanOptions())
    poses, fps, _ = to_g1(crawl)
    seen = assert_sound(g1, poses, fps)
    for side, name in enumerate(("left", "right")):
        for landmark, bodies, reach in ((1, ("hip_yaw", "knee"), 0), (5, ("wrist_pitch", "wrist_yaw"), 0.11)):
            source = crawl.points[:, side, landmark]
            rests = (source[:, 2] < 0.12) & (np.linalg.norm(np.gradient(source, axis=0), axis=1) * fps < 0.1)
            gaps = np.min([seen.floor_gaps[f"{name}_{body}_link"] for body in bodies], axis=0)
            link = f"{name}_{bodies[1]}_link"
            contact = seen.places[link] + reach * seen.frames[link][..., 0]  # The knee, or the palm.
            speeds = np.linalg.norm(np.gradient(contact[:, :2], axis=0), axis=1) * fps
            assert rests.sum() > fps / 2 and gaps[rests].mean() < 0.005 and speeds[rests].mean() < 0.02


@pytest.mark.slow
def test_the_judge_passes_real_captures(shared, rl_ext, tmp_path):
    humans = tmp_path / "humans"
    humans.mkdir()
    for name in ("cmu_walk", "cmu_daz_dance", "bandai_walk", "xsens_boxing", "pybvh_fingers", "pybvh_z_up"):
        (humans / f"{name}.bvh").symlink_to(shared / "motions" / "human" / "samples" / f"{name}.bvh")
    rl_ext("motion", "retarget", humans, "--out", tmp_path / "g1", "--workers", 1)
    judge = [sys.executable, shared / "retarget_judge.py", humans, tmp_path / "g1"]
    scores = json.loads(subprocess.run(judge, capture_output=True, check=True).stdout)
    goals = {"limb_deg": 4.5, "root_mm": 25, "skate_mm_s": 15, "float_mm": 3, "ground_frames": 0.02}
    goals |= {"self_frames": 0.01, "jumps_per_min": 6, "limit_frames": 0, "speed_frames": 0}
    assert not {key: scores[key] for key, most in goals.items() if scores[key] > most}
    assert max(clip["limb_deg"] for clip in scores["clips"].values()) < 8
