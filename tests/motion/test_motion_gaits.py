import mujoco
import numpy as np
import pytest
from motion_writers import bodies, motion
from scipy.ndimage import uniform_filter1d
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from rl_ext.errors import UsageError
from rl_ext.motion.checks import find_problems
from rl_ext.motion.clip import Clip
from rl_ext.motion.edits import mirror_map, mirrored
from rl_ext.motion.footsteps import smoothstep
from rl_ext.motion.sources import load_clips
from rl_ext.motion.walking import Posture, walk
from rl_ext.sim.robot import Robot
from rl_ext.sim.robot_cfg import RobotCfg, ServoCfg


@pytest.fixture(scope="module")
def gaits(g1):
    return {clip.name: clip for clip in load_clips(["builtin:gaits"], g1)}


def replay(robot, clip):
    """Return the lowest point of each sole sphere [T, 2, 4, 3], the centre of mass, and the count of self-contacts."""
    model, data, soles, com, touches = robot.model, mujoco.MjData(robot.model), [], [], 0
    for frame in clip.qpos:
        data.qpos[:] = frame
        mujoco.mj_fwdPosition(model, data)
        soles.append(data.geom_xpos[robot.soles] - model.geom_size[robot.soles, :1] * [0, 0, 1])
        com.append(data.subtree_com[1].copy())
        for pair in model.geom_bodyid[data.contact.geom]:  # A shin and its own foot may overlap.
            touches += pair.all() and not (pair.max() in robot.feet and np.ptp(pair) <= 2)
    return np.array(soles).reshape(len(soles), 2, -1, 3), np.array(com), touches


def velocities(clip):
    """Return vx, vy and yaw rate in the heading frame, averaged over a stride."""
    yaw = np.unwrap(Rotation.from_quat(clip.qpos[:, 3:7], scalar_first=True).as_euler("ZYX")[:, 0])
    planar = np.diff(clip.qpos[:, 0] + 1j * clip.qpos[:, 1]) * np.exp(-1j * yaw[1:])
    return uniform_filter1d(np.column_stack([planar.real, planar.imag, np.diff(yaw)]) * clip.fps, 38, axis=0)


def test_the_walk_holds_its_speed_lifts_its_feet_and_swings_its_arms(g1, gaits):
    (clip,) = load_clips(["builtin:walk"], g1)
    np.testing.assert_array_equal(clip.qpos, gaits["walk"].qpos)
    assert (np.abs(velocities(clip)[:, 0] - 0.6) < 0.03).sum() / clip.fps >= 5
    soles, _, _ = replay(g1, clip)
    assert (soles[..., 2].min(2).max(0) >= 0.05).all()
    hands = bodies(g1, clip.qpos)[0][:, np.array(g1.body_ids(g1.cfg.hands)) - 1, 0]
    hand_lead, foot_lead = hands[:, 0] - hands[:, 1], soles[:, 0, 0, 0] - soles[:, 1, 0, 0]
    assert np.ptp(hand_lead) > 0.2 and np.corrcoef(hand_lead, foot_lead)[0, 1] < -0.9


def test_every_gait_starts_standing_and_is_smooth_and_within_limits(g1, gaits):
    assert 150 <= sum(clip.duration for clip in gaits.values()) <= 250
    for clip in gaits.values():
        np.testing.assert_allclose(clip.qpos[:2], [g1.standing] * 2, atol=1e-4)
        assert find_problems([clip], g1) == [[]], clip.name
        assert np.abs(np.diff(clip.qpos[:, 7:], axis=0)).max() * clip.fps < 15, clip.name
        assert clip.qpos[:, [7 + 3, 7 + 9]].min() > 0.25, f"{clip.name} straightens a knee"


def test_feet_stay_put_limbs_never_meet_and_the_pressure_stays_under_the_feet(g1, gaits):
    for clip in (clip for name, clip in gaits.items() if "mirrored" not in name):
        soles, com, touches = replay(g1, clip)
        assert touches == 0 and soles[..., 2].min() > -0.002, clip.name
        planted = soles[..., 2].min(2) < 1e-4
        slide = np.linalg.norm(np.diff(soles[..., :2], axis=0), axis=-1).max(2) * clip.fps
        slide = slide[planted[1:] & planted[:-1]]
        assert slide.mean() < 0.002 and slide.max() < 0.06, clip.name
        acceleration = np.diff(com, 2, axis=0) * clip.fps**2
        pressure = com[1:-1, :2] - com[1:-1, 2:] * acceleration[:, :2] / (9.81 + acceleration[:, 2:])
        for point, feet in zip(pressure, soles[1:-1], strict=True):
            support = ConvexHull(feet[feet[..., 2].min(1) < 0.0035][..., :2].reshape(-1, 2))
            assert (support.equations @ [*point, 1]).max() < 0.01, clip.name


def test_the_gaits_surround_and_fill_the_command_box(gaits):
    seen = np.concatenate([velocities(clip) for clip in gaits.values()])
    box = np.stack(np.meshgrid(*np.linspace([-0.3, -0.3, -0.8], [1.0, 0.3, 0.8], 5).T), -1).reshape(-1, 3)
    hull = ConvexHull(seen).equations
    assert (box @ hull[:, :3].T + hull[:, 3]).max() < 0
    assert np.linalg.norm((box[:, None] - seen) / [1.3, 0.6, 1.6], axis=-1).min(1).max() < 0.25
    np.testing.assert_allclose(seen[:, 1:].mean(0), 0, atol=1e-4)


def test_a_mirrored_clip_puts_each_body_at_its_twins_reflection(g1):
    qpos = motion(g1) + np.r_[np.zeros(7), np.random.default_rng(1).uniform(-0.5, 0.5, 29)]
    clip = Clip("take", qpos, 50, tuple(g1.joint_names))
    names = g1.body_names[1:]
    twins = [names.index(n.replace("left", "right") if "left" in n else n.replace("right", "left")) for n in names]
    (pos, quat), (twin_pos, twin_quat) = bodies(g1, qpos), bodies(g1, mirrored(clip, g1).qpos)
    np.testing.assert_allclose(twin_pos[:, twins], pos * [1, -1, 1], atol=1e-4)
    np.testing.assert_allclose(twin_quat[:, twins], quat * [1, -1, 1, -1], atol=1e-4)
    np.testing.assert_array_equal(mirrored(mirrored(clip, g1), g1).qpos, qpos)


def two_sticks(right_y):
    leg = '<body name="{0}" pos="0 {1} 0"><joint name="{0}" axis="0 {2} 0"/><geom size=".1"/></body>'
    legs = leg.format("a", 0.2, 1) + leg.format("b", right_y, -1)
    xml = f'<mujoco><worldbody><body name="root"><freejoint/><geom size=".1"/>{legs}</body></worldbody></mujoco>'
    servos = {"*": ServoCfg(kp=1, kd=1, torque_limit=1)}
    return Robot(
        RobotCfg(mjcf="sticks.xml", standing_height=0.1, anchor="root", feet=("a", "b"), servos=servos), xml, {}
    )


def test_another_robot_is_mirrored_by_its_shape_and_refused_the_gaits():
    order, signs = mirror_map(two_sticks(-0.2))
    assert (order.tolist(), signs.tolist()) == ([1, 0], [-1, -1])
    with pytest.raises(UsageError, match="mirror image of a, b"):
        mirror_map(two_sticks(-0.3))
    with pytest.raises(UsageError, match="The leg that ends in 'a' has under two joints"):
        load_clips(["builtin:walk"], two_sticks(-0.2))


def test_a_walk_in_a_posture_has_that_posture_and_still_keeps_its_feet_and_its_balance(g1):
    ease = smoothstep(np.arange(200) / 50)
    arm = np.outer(ease, -1.5 * (np.array(g1.joint_names) == "right_shoulder_pitch_joint"))
    qpos = walk(g1, np.outer(ease, [0.3, 0, 0]), Posture(0.18 * ease, 0.5 * ease, arm))
    soles, com, _ = replay(g1, Clip("bent", qpos, 50, tuple(g1.joint_names)))
    assert qpos[60:, 2] == pytest.approx(0.76 - 0.18, abs=0.015)
    assert Rotation.from_quat(qpos[60:, 3:7], scalar_first=True).as_euler("ZYX")[:, 1] == pytest.approx(0.5, abs=0.03)
    assert np.abs(soles[..., 2].min((1, 2))).max() < 0.005
    assert np.abs(com[60:, 0] - soles[60:, ..., 0].mean((1, 2))).max() < 0.05
    hands = bodies(g1, qpos)[0][60:, np.array(g1.body_ids(g1.cfg.hands)) - 1, 2]
    assert (hands[:, 1] - hands[:, 0]).mean() > 0.2
