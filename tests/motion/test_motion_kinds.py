"""What a file leaves unsaid: which G1 it is for, its rate, which way is up, and what lies beside it."""

import json
import pickle

import joblib
import motion_writers as writers
import numpy as np
import pytest
from motion_writers import ROOT_NAMES, WRITERS, assert_same_poses, motion, read, save_csv, save_npz, unitree_rows
from scipy.spatial.transform import Rotation

from rl_ext.errors import UsageError
from rl_ext.motion.clip import Clip
from rl_ext.motion.edits import placed
from rl_ext.motion.sources import ReadOptions, load_clips, read_motions
from rl_ext.tasks.robots import load_robot

ABSENT = {  # Indices among the 29.
    "g1_27": [13, 14],
    "g1_25": [20, 21, 27, 28],
    "g1_23_unitree": [13, 14, 20, 21, 27, 28],
    "g1_23_no_wrists": [19, 20, 21, 26, 27, 28],
    "g1_21": [13, 14, 19, 20, 21, 26, 27, 28],
}


def smaller(qpos, kind):
    """Return the columns that this G1 has, and what they mean on the full one."""
    whole = qpos.copy()
    whole[:, np.add(ABSENT[kind], 7)] = 0
    return np.delete(qpos, np.add(ABSENT[kind], 7), axis=1), whole


def save_pickle(path, fields):
    path.write_bytes(pickle.dumps(fields))


@pytest.mark.parametrize("kind", ABSENT)
@pytest.mark.parametrize("contacts", [None, "binary", "smooth"])
def test_a_table_of_a_smaller_g1_gives_each_joint_its_own_angle(g1, tmp_path, kind, contacts):
    stored, whole = smaller(motion(g1), kind)
    wave = 0.5 + 0.45 * np.sin(np.arange(60)[:, None] / 6 + [0, np.pi])
    extra = {None: np.empty((60, 0)), "binary": wave.round(), "smooth": wave}[contacts]
    save_csv(tmp_path / "a.csv", np.hstack([unitree_rows(stored), extra]))
    # 27 joints and two contacts are as many columns as the full G1 has.
    clip, said = read(tmp_path / "a.csv", g1, joints=kind if (kind, contacts) == ("g1_27", "smooth") else None)
    assert_same_poses(clip.qpos, whole)
    assert f"lacks {len(ABSENT[kind])} of the robot's joints" in said
    assert ("foot contacts" in said) == bool(contacts)


@pytest.mark.parametrize("kind", ["g1_23_unitree", "g1_23_no_wrists"])
@pytest.mark.parametrize("evidence", ["axes", "local bodies", "bodies", "names", "flag", None])
def test_the_two_23_joint_g1s_are_told_apart_or_refused(g1, tmp_path, kind, evidence):
    qpos = motion(g1).copy()
    qpos[:, 19:] = 0.1 + 0.001 * np.arange(17)  # A posture that could be either's.
    stored, whole = smaller(qpos, kind)
    kept = np.delete(np.arange(29), ABSENT[kind])
    fields = writers.gmr_fields(stored)
    if evidence == "axes":
        turns = np.zeros((60, 27, 3))
        turns[:, 1:24] = g1.model.jnt_axis[1 + kept] * stored[:, 7:, None]
        fields = {"take": writers.asap_fields(stored) | {"pose_aa": turns}}
    elif evidence == "local bodies":
        local, _ = writers.bodies(g1, np.hstack([np.tile([0, 0, 0, 1, 0, 0, 0], (60, 1)), whole[:, 7:]]))
        fields |= {"local_body_pos": local, "link_body_list": g1.body_names[1:]}
    elif evidence == "bodies":
        fields = writers.body_fields(g1, whole, joints=kept)
    elif evidence == "names":
        fields |= {"dof_names": [g1.joint_names[joint] for joint in kept]}
    save_pickle(tmp_path / "a.pkl", fields)
    if evidence is None:
        with pytest.raises(UsageError, match="--joints g1_23_unitree or --joints g1_23_no_wrists"):
            read(tmp_path / "a.pkl", g1)
    else:
        assert_same_poses(read(tmp_path / "a.pkl", g1, joints=kind if evidence == "flag" else None)[0].qpos, whole)


def test_real_clips_show_by_their_posture_which_23_joints_they_have(g1, shared, tmp_path):
    for clip in load_clips([str(shared / "motions/clips")], g1):
        for kind in ("g1_23_unitree", "g1_23_no_wrists"):
            stored, whole = smaller(clip.qpos, kind)
            save_pickle(tmp_path / "a.pkl", writers.gmr_fields(stored))
            try:
                (reading,) = read_motions([str(tmp_path / "a.pkl")], g1, ReadOptions())
            except UsageError as error:
                assert "--joints" in str(error) and clip.name == "kimodo_dance"
            else:
                assert_same_poses(reading.clip.qpos, whole)


def test_real_clips_show_by_their_feet_whether_the_base_is_the_torso(g1, shared, tmp_path):
    for clip in load_clips([str(shared / "motions/clips")], g1):
        for body in (0, 15):
            writers.instinct(tmp_path / "a.npz", g1, clip.qpos[:300], body)
            assert_same_poses(read(tmp_path / "a.npz", g1)[0].qpos, clip.qpos[:300], 1e-5)


def test_a_base_that_the_feet_do_not_show_needs_the_flag(g1, tmp_path):
    still = np.tile(g1.standing, (9, 1))
    writers.instinct(tmp_path / "a.npz", g1, still)
    with pytest.raises(UsageError, match="--base torso"):
        read(tmp_path / "a.npz", g1)
    assert_same_poses(read(tmp_path / "a.npz", g1, base="torso")[0].qpos, still)
    assert read(tmp_path / "a.npz", g1, base="pelvis")[0].qpos[0, 2] == pytest.approx(0.76 + 0.044)


def test_a_still_pose_with_contact_columns_has_unitrees_order(g1, tmp_path):
    still = np.tile(g1.standing, (9, 1))
    save_csv(tmp_path / "a.csv", np.hstack([unitree_rows(still), np.ones((9, 2))]))
    assert_same_poses(read(tmp_path / "a.csv", g1)[0].qpos, still)


def test_columns_picks_one_of_two_motions_in_a_table(g1, tmp_path):
    save_csv(tmp_path / "a.csv", np.hstack([motion(g1)[::-1], np.ones((60, 2)), motion(g1), np.zeros((60, 21))]))
    with pytest.raises(UsageError, match=r"95 columns.*--columns"):
        read(tmp_path / "a.csv", g1)
    assert_same_poses(read(tmp_path / "a.csv", g1, columns=(39, 74))[0].qpos, motion(g1))


def test_names_and_rate_come_from_the_file_beside_it(g1, tmp_path):
    pos, quat = writers.bodies(g1, motion(g1))
    order = [29, 15, 0, 6, 12]  # The root is not the first.
    save_npz(
        tmp_path / "motion.npz",
        joint_pos=np.column_stack([np.zeros(60), motion(g1)[:, :6:-1], np.ones(60)]),
        body_pos_w=np.concatenate([pos[:, order], np.ones((60, 1, 3))], axis=1),
        body_quat_w=quat[:, [*order, 0]],
    )
    body_names = [*(g1.body_names[1 + i] for i in order), "door"]
    meta = {"joint_names": ["root", *g1.joint_names[::-1], "door_joint"], "body_names": body_names, "fps": 40}
    (tmp_path / "meta.json").write_text(json.dumps(meta))
    clip, said = read(tmp_path, g1)
    assert_same_poses(clip.qpos, motion(g1))
    assert clip.fps == 40 and "from meta.json" in said and "door_joint" in said
    (tmp_path / "meta.json").write_text(json.dumps(meta)[:-9])
    with pytest.raises(UsageError, match=r"meta\.json, which is beside it: .*cut short"):
        read(tmp_path, g1)


def test_a_file_keeps_what_it_holds_whatever_is_beside_it(g1, tmp_path):
    WRITERS["own"][0](tmp_path / "a.npz", g1, motion(g1))
    (tmp_path / "a.json").write_text(json.dumps({"dof_names": g1.joint_names[::-1], "framerate": 10}))
    clip, said = read(tmp_path, g1)
    (tmp_path / "meta.json").write_text("{damaged")
    assert (clip.fps, said) == (50, "") and read(tmp_path, g1)[0].fps == 50
    assert_same_poses(clip.qpos, motion(g1))


def test_a_joint_list_is_read_by_its_numbers(g1, tmp_path):
    WRITERS["goalkeeper"][0](tmp_path / "a.pt", g1, motion(g1)[:, [*range(7), *range(35, 6, -1)]])
    lines = [f"{28 - joint} {name}\r\n" for joint, name in enumerate(g1.joint_names)]
    (tmp_path / "joint_id.txt").write_text("".join(lines))
    assert_same_poses(read(tmp_path, g1)[0].qpos, motion(g1))
    (tmp_path / "joint_id.txt").write_text("".join(lines[:5] + lines[6:]))
    with pytest.raises(UsageError, match="none left out"):
        read(tmp_path, g1)


def test_bodies_that_stray_in_a_lead_in_are_reported_and_not_used(g1, tmp_path):
    fields = writers.body_fields(g1, motion(g1))
    fields["body_pos_w"][np.r_[:12, 45:60], 1:] += 0.4
    for names in ({}, {"joint_names": g1.joint_names}):
        save_npz(tmp_path / "a.npz", **fields, **names)
        clip, said = read(tmp_path / "a.npz", g1)
        assert_same_poses(clip.qpos, motion(g1))
        assert "disagree with its root and joints in frames 0-11, 45-59" in said


def test_a_packaged_library_gives_each_clip_its_name_and_rate(g1, tmp_path):
    takes = {"data/walk.motion": motion(g1)[:25], "C:\\data\\run.motion": motion(g1)[25:]}
    fields = writers.library_fields(g1, takes)
    joblib.dump(fields, tmp_path / "all.pt")
    clips = load_clips([str(tmp_path)], g1)
    assert [(clip.name, clip.fps) for clip in clips] == [("walk", 30), ("run", 50)]
    assert_same_poses(clips[1].qpos, motion(g1)[25:])
    joblib.dump(fields | {"motion_num_frames": np.array([25, 30])}, tmp_path / "all.pt")
    with pytest.raises(UsageError, match="do not divide its 60 frames"):
        load_clips([str(tmp_path)], g1)


@pytest.mark.parametrize(
    ("name", "fps"),
    [
        ("take.bvh_60hz.csv", 60),
        ("take_12_FPS_120.csv", 120),
        ("take2.50fps.csv", 50),
        ("walk 29.97 fps.csv", 29.97),
        ("walk_100.0Hz.csv", 100),
        ("walk_60.csv", 30),
        ("set_12_fpsgame.csv", 30),
    ],
)
def test_a_rate_in_the_name_is_honoured(g1, tmp_path, name, fps):
    save_csv(tmp_path / name, motion(g1))
    assert read(tmp_path / name, g1)[0].fps == fps
    assert read(tmp_path / name, g1, fps=25)[0].fps == 25


def test_a_held_rate_beats_the_name_and_two_in_the_name_need_the_flag(g1, tmp_path):
    WRITERS["own"][0](tmp_path / "a_60hz.npz", g1, motion(g1))
    assert read(tmp_path / "a_60hz.npz", g1)[0].fps == 50
    save_csv(tmp_path / "a_120fps_to_30fps.csv", motion(g1))
    with pytest.raises(UsageError, match=r"more than one frame rate\. Give --fps"):
        read(tmp_path / "a_120fps_to_30fps.csv", g1)


@pytest.mark.parametrize(
    ("field", "fps"),
    [
        ({"framerate": 50}, 50),
        ({"FPS": [29.97]}, 29.97),
        ({"dt": np.float32(1 / 60)}, 60),
        ({"dt": 0.0167}, 60),
        ({"dt": 1 / 29.97}, 29.97),
        ({"timestamps": 1.7e9 + np.arange(60) / 120}, 120),
    ],
)
def test_a_rate_under_any_name_is_honoured(g1, tmp_path, field, fps):
    save_npz(tmp_path / "a.npz", qpos=motion(g1), **field)
    assert read(tmp_path / "a.npz", g1)[0].fps == pytest.approx(fps, rel=1e-9)


def test_a_time_column_or_a_title_gives_the_rate(g1, tmp_path):
    path = tmp_path / "a.csv"
    rows = unitree_rows(motion(g1))
    names = ROOT_NAMES + g1.joint_names
    times = np.arange(60) / 60
    for table, header in [
        (np.column_stack([times.round(3), rows]), ["Time (s)", *names]),
        (np.column_stack([rows, 1000 * times]), [*names, "time_ms"]),
        (np.column_stack([np.arange(60), times, rows]), ["Frame", "t", *names]),
        (np.column_stack([times, rows]), []),
        (rows, ["# fps: 60"]),
    ]:
        save_csv(path, table, header)
        clip, _ = read(path, g1)
        assert clip.fps == 60
        assert_same_poses(clip.qpos, motion(g1))
    save_csv(path, np.delete(np.column_stack([times, rows]), 9, axis=0), ["time", *names])
    with pytest.raises(UsageError, match=r"after frame 8.*missing"):
        read(path, g1)


@pytest.mark.parametrize("layout", ["own", "unitree", "gmr_4", "mjlab", "mimickit"])
def test_y_up_is_named_and_the_flag_turns_it(g1, tmp_path, layout):
    x, y, z = motion(g1)[:, :3].T
    turn = Rotation.from_rotvec([-np.pi / 2, 0, 0]) * Rotation.from_quat(motion(g1)[:, 3:7], scalar_first=True)
    WRITERS[layout][0](
        tmp_path / "a", g1, np.column_stack([x, z, -y, turn.as_quat(scalar_first=True), motion(g1)[:, 7:]])
    )
    with pytest.raises(UsageError, match=r"seems to have y up.*--up y"):
        read(tmp_path / "a", g1)
    assert_same_poses(read(tmp_path / "a", g1, up="y")[0].qpos, motion(g1))


@pytest.mark.parametrize("layout", ["unitree", "kimodo_csv"])
@pytest.mark.parametrize("yaw", [np.pi / 2, -np.pi / 2])
def test_a_walk_along_y_is_not_taken_for_y_up(g1, tmp_path, layout, yaw):
    walk = placed(Clip("walk", motion(g1)[:20], 50, tuple(g1.joint_names)), 0, 0.75, yaw)
    WRITERS[layout][0](tmp_path / "a.csv", g1, walk.qpos)
    assert_same_poses(read(tmp_path / "a.csv", g1)[0].qpos, walk.qpos)


def test_other_columns_and_a_still_arm_are_not_taken_for_degrees_or_an_object(g1, tmp_path):
    qpos = motion(g1).copy()
    qpos[:, -4:] = [1, 0, 0, 0]  # An elbow and a wrist, which look like a quaternion.
    save_npz(tmp_path / "a.npz", qpos=writers.with_object(qpos), fps=50)
    header = [*ROOT_NAMES, *g1.joint_names, *(f"{name}_torque" for name in g1.joint_names)]
    save_csv(tmp_path / "b.csv", np.hstack([unitree_rows(qpos), np.full((60, 29), 20)]), header)
    for name in ("a.npz", "b.csv"):
        assert_same_poses(read(tmp_path / name, g1)[0].qpos, qpos)


def test_names_that_the_bodies_contradict_are_refused(g1, tmp_path):
    save_npz(
        tmp_path / "a.npz", **writers.body_fields(g1, motion(g1), joints=writers.ISAAC), joint_names=g1.joint_names
    )
    with pytest.raises(UsageError, match=r"Its names match, but its bodies lie|far outside"):
        read(tmp_path / "a.npz", g1)


def test_a_flag_that_does_not_apply_is_said_so(g1, tmp_path):
    WRITERS["own"][0](tmp_path / "a.npz", g1, motion(g1))
    _, said = read(tmp_path / "a.npz", g1, joints="g1_21", base="torso", columns=(1, 36))
    assert all(f"--{flag} does not apply" in said for flag in ("joints", "base", "columns"))


def test_a_robot_that_lies_on_its_side_is_not_taken_for_y_up(g1, tmp_path):
    qpos = np.tile([0, 0.76, 0.25, 0.5**0.5, -(0.5**0.5), 0, 0, *g1.standing[7:]], (9, 1))
    qpos[:, 2] -= writers.lowest_point(g1, qpos[0])
    WRITERS["own"][0](tmp_path / "a.npz", g1, qpos)
    assert read(tmp_path / "a.npz", g1)[1] == ""


def test_json_with_a_comment_is_blamed_on_the_comment(g1, tmp_path):
    WRITERS["json"][0](tmp_path / "a.json", g1, motion(g1))
    (tmp_path / "a.json").write_text("// take 3\n" + (tmp_path / "a.json").read_text())
    with pytest.raises(UsageError, match=r"not valid JSON.*line 1"):
        read(tmp_path / "a.json", g1)


def test_a_loop_is_announced_and_kept(g1, tmp_path):
    writers.mimickit(tmp_path / "a.pkl", g1, motion(g1))
    assert not read(tmp_path / "a.pkl", g1)[0].loops
    save_pickle(tmp_path / "a.pkl", pickle.loads((tmp_path / "a.pkl").read_bytes()) | {"loop_mode": 1})
    clip, said = read(tmp_path / "a.pkl", g1)
    clip.save(tmp_path / "a.npz")
    assert "--repeat" in said and read(tmp_path / "a.npz", g1)[0].loops


def test_files_that_fail_elsewhere_give_their_known_values(g1, shared):
    folder = shared / "motions/failing"
    flags = {"y_up.pkl": {"up": "y"}, "fast_rate_unstated.csv": {"fps": 120}}
    for name, known in json.loads((folder / "expected.json").read_text())["motions"].items():
        readings = read_motions([str(folder / name)], g1, ReadOptions(**flags.get(name, {})))
        clips = known.get("clips", {readings[0].clip.name: known})
        assert [reading.clip.name for reading in readings] == list(clips)
        for (clip, *_), right in zip(readings, clips.values(), strict=True):
            assert (clip.fps, len(clip.qpos)) == (right["fps"], right["frames"]), name
            assert_same_poses(clip.qpos[[0, -1]], np.array([right["qpos_first"], right["qpos_last"]]), 1e-3)


def test_files_that_fail_elsewhere_give_their_known_messages(g1, shared, rl_ext):
    folder = shared / "motions/failing"
    assert "too slow for 30 fps, and 120 fits" in read(folder / "fast_rate_unstated.csv", g1)[1]
    assert "in frames 0-24" in read(folder / "bodies_slide_from_root.npz", g1)[1]
    assert "it loops" in read(folder / "one_looping_stride.pkl", g1)[1]
    assert "--lead-out" in rl_ext("motion", "info", folder / "ends_at_speed.npz")
    assert rl_ext("motion", "info", folder / "lying_legs_raised.npz").splitlines()[1].split()[-1] == "none"


def test_the_walk_as_people_save_it_is_the_walk(g1, shared):
    walk, _ = read(shared / "motions/clips/kimodo_walk.npz", g1)
    for path in (shared / "motions/failing/walk").iterdir():
        clip, _ = read(path, g1, up="y" if path.stem == "y_up" else None)
        assert clip.fps == (50 if "50" in path.name else 30), path.name
        assert_same_poses(clip.qpos, walk.qpos[: len(clip.qpos)], 1e-3)


@pytest.mark.parametrize("robot", ["g1_23", "g1_23_spare_hinges"])
def test_a_smaller_g1_gets_each_joints_own_angle(g1, shared, robot):
    folder = shared / "motions/failing"
    small = load_robot(str(folder / f"robots/{robot}.toml"))
    columns = [*range(7), *(7 + g1.joint_names.index(name) for name in small.joint_names)]
    for name in ("asap_23_no_wrists.pkl", "gmr_23_no_wrists.pkl", "unitree_23.csv", "mjlab_23.npz", "dance_60hz.csv"):
        assert_same_poses(read(folder / name, small)[0].qpos, read(folder / name, g1)[0].qpos[:, columns])
