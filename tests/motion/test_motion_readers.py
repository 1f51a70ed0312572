import json
import pickle
import zipfile

import joblib
import motion_writers as writers
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from motion_writers import ISAAC, WRITERS, XYZW, assert_same_poses, motion, read, save_csv, save_npz
from scipy.spatial.transform import Rotation

from rl_ext.errors import UsageError
from rl_ext.motion.readers.containers import MAX_BYTES
from rl_ext.motion.sources import ReadOptions, load_clips, read_motions

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_is_chosen_by_content_and_gives_the_motion_back(g1, tmp_path, name):
    write, layout, fps = WRITERS[name]
    write(tmp_path / "take.dat", g1, motion(g1))
    (reading,) = read_motions([str(tmp_path / "take.dat")], g1, ReadOptions())
    assert (reading.layout, reading.clip.fps, reading.clip.joint_names) == (layout, fps, tuple(g1.joint_names))
    assert_same_poses(reading.clip.qpos, motion(g1))


def test_real_files_read_to_their_known_values(g1, shared):
    folder = shared / "motions/formats"
    for name, known in json.loads((folder / "expected.json").read_text())["clips"].items():
        clip, said = read(folder / name, g1, fps=60 if name == "unitree_csv/B_HandsUp.csv" else None)
        assert f"read as {known['format']}" in said
        assert (len(clip.qpos), clip.fps) == (known["frames"], pytest.approx(known["fps"], abs=0.01)), name
        assert_same_poses(clip.qpos[:1, :7], np.array([known["root_pos_0"] + known["root_quat_wxyz_0"]]), 1e-4)
        angles = [known["left_knee_frame10"], known["right_elbow_frame10"]]
        assert clip.qpos[10, [7 + 3, 7 + 25]] == pytest.approx(angles, abs=0.002 if "kimodo_npz" in name else 1e-5)
        speed = np.linalg.norm(np.diff(clip.qpos[:, :2], axis=0), axis=1).mean() * clip.fps
        assert speed == pytest.approx(known["mean_horizontal_speed"], abs=2e-4), name
        assert ("ground is not flat" in said) == ("terrain" in name)


def test_real_clips_are_told_apart_in_both_quaternion_orders(g1, shared, tmp_path):
    for clip in load_clips([str(shared / "motions/clips")], g1):
        for rows in (clip.qpos[:300], writers.unitree_rows(clip.qpos[:300])):
            save_csv(tmp_path / "take.csv", rows)
            assert_same_poses(read(tmp_path / "take.csv", g1)[0].qpos, clip.qpos[:300])


@settings(seeded, max_examples=60)
@given(
    name=st.sampled_from([name for name in WRITERS if name != "protomotions"]),
    heading=st.floats(-np.pi, np.pi),
    shift=st.floats(-50, 50),
    frames=st.integers(20, 60),
)
def test_place_heading_and_length_do_not_matter(g1, tmp_path_factory, name, heading, shift, frames):
    qpos, turn = motion(g1)[:frames].copy(), Rotation.from_rotvec([0, 0, heading])
    qpos[:, :3] = turn.apply(qpos[:, :3]) + np.array([shift, -shift / 2, 0])
    qpos[:, 3:7] = (turn * Rotation.from_quat(qpos[:, 3:7], scalar_first=True)).as_quat(scalar_first=True)
    path = tmp_path_factory.mktemp("moved") / "take"
    WRITERS[name][0](path, g1, qpos)
    assert_same_poses(read(path, g1)[0].qpos, qpos, 1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "own",
        "own_shuffled",
        "seed",
        "gmr_2",
        "gmr_5",
        "asap_0",
        "asap_3",
        "protomotions",
        "json",
        "gmr_tensors",
        "goalkeeper_old_torch",
        "library",
        "instinct",
        "npy",
    ],
)
def test_a_damaged_file_gives_a_message_or_a_valid_clip(g1, tmp_path, name):
    path = tmp_path / "take"
    WRITERS[name][0](path, g1, motion(g1)[:3])
    clean = path.read_bytes()

    @settings(seeded, max_examples=60)
    @given(st.integers(0, len(clean)), st.integers(0, 8) | st.just(len(clean)), st.binary(max_size=8))
    def check(start, length, patch):
        path.write_bytes(clean[:start] + patch + clean[start + length :])
        try:
            clip, _ = read(path, g1)
        except UsageError as error:
            assert str(error).startswith(str(path)) and str(error).isprintable()
        else:
            assert np.isfinite(clip.qpos).all() and clip.qpos.shape[1] == 36

    check()


def test_a_rate_is_assumed_aloud_and_a_stored_one_is_kept(g1, tmp_path):
    save_csv(tmp_path / "a.csv", motion(g1))
    assert "30 fps is assumed" in read(tmp_path / "a.csv", g1)[1]
    clip, said = read(tmp_path / "a.csv", g1, fps=60)
    assert clip.fps == 60 and "assumed" not in said
    WRITERS["own"][0](tmp_path / "a.npz", g1, motion(g1))
    clip, said = read(tmp_path / "a.npz", g1, fps=60)
    assert clip.fps == 50 and "--fps is not used" in said


def test_a_still_pose_facing_x_needs_the_layout_flag(g1, tmp_path):
    save_csv(tmp_path / "a.csv", writers.unitree_rows(np.tile(g1.standing, (9, 1))))
    with pytest.raises(UsageError, match="--layout kimodo_csv"):
        read(tmp_path / "a.csv", g1)
    assert read(tmp_path / "a.csv", g1, layout="kimodo_csv")[0].qpos[0, 3:7].tolist() == [0, 0, 0, 1]
    assert read(tmp_path / "a.csv", g1, layout="unitree_csv")[0].qpos[0, 3:7].tolist() == [1, 0, 0, 0]
    with pytest.raises(UsageError, match="No file fits --layout gmr_pkl"):
        read(tmp_path / "a.csv", g1, layout="gmr_pkl", quat_order="wxyz")


def test_a_quaternion_order_against_the_layout_needs_the_flag(g1, tmp_path):
    path = tmp_path / "a.pkl"
    path.write_bytes(pickle.dumps(writers.gmr_fields(motion(g1)) | {"root_rot": motion(g1)[:, 3:7]}))
    with pytest.raises(UsageError, match="--quat-order wxyz"):
        read(path, g1)
    assert_same_poses(read(path, g1, quat_order="wxyz")[0].qpos, motion(g1))
    assert "the feet suggest wxyz" in read(path, g1, quat_order="xyzw")[1]


def test_bodies_that_fit_no_order_are_refused_unless_the_layout_is_given(g1, tmp_path):
    fields = writers.body_fields(g1, motion(g1))
    save_npz(tmp_path / "a.npz", **fields | {"body_pos_w": 1.3 * fields["body_pos_w"]})
    with pytest.raises(UsageError, match="neither MuJoCo nor Isaac"):
        read(tmp_path / "a.npz", g1)
    assert "as you asked" in read(tmp_path / "a.npz", g1, layout="mjlab_npz")[1]


def test_a_pickle_of_several_clips_gives_each_by_name(g1, tmp_path):
    takes = {"first": motion(g1)[:30], "second": motion(g1)[30:]}
    joblib.dump({name: writers.asap_fields(qpos) for name, qpos in takes.items()}, tmp_path / "all.pkl")
    clips = load_clips([str(tmp_path)], g1)
    assert [clip.name for clip in clips] == list(takes)
    assert_same_poses(clips[1].qpos, takes["second"])


@pytest.mark.parametrize("container", ["pickle", "joblib", "torch", "old torch", "inner pickle", "npz"])
def test_code_in_a_file_is_refused_and_never_runs(g1, tmp_path, container):
    import torch

    path, marker = tmp_path / "take", tmp_path / "marker"

    class Payload:
        def __reduce__(self):
            return open, (str(marker), "w")

    class Storage:
        def __reduce__(self):
            return torch.storage._load_from_bytes, (pickle.dumps(Payload()),)

    {
        "pickle": lambda: path.write_bytes(pickle.dumps({"frames": Payload()})),
        "joblib": lambda: joblib.dump({"frames": np.array([Payload()])}, path, compress=3),
        "torch": lambda: torch.save({"frames": Payload()}, path),
        "old torch": lambda: torch.save({"frames": Payload()}, path, _use_new_zipfile_serialization=False),
        "inner pickle": lambda: path.write_bytes(pickle.dumps({"frames": Storage()})),
        "npz": lambda: save_npz(path, qpos=np.array([Payload()])),
    }[container]()
    with pytest.raises(UsageError, match=r"asks to run \w+\.open"):
        read(path, g1)
    assert not marker.exists()


def own(path, robot, qpos, **changes):
    fields = {"qpos": qpos, "fps": 50, "joint_names": robot.joint_names} | changes
    save_npz(path, **{key: value for key, value in fields.items() if value is not None})


def cut(name):
    def write(path, robot, qpos):
        WRITERS[name][0](path, robot, qpos)
        path.write_bytes(path.read_bytes()[:-200])

    return write


def oversized(path, robot, qpos):
    with path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)


def zero_bodies(path, robot, qpos):
    save_npz(path, **writers.body_fields(robot, qpos) | {"body_pos_w": np.zeros((len(qpos), 30, 3))})


def empty_storages(path, robot, qpos):
    writers.protomotions(path, robot, qpos)
    with zipfile.ZipFile(path) as archive:
        members = {name: b"" if "/data/" in name else archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def edited(qpos, index, value):
    qpos = qpos.copy()
    qpos[index] = value
    return qpos


FAULTS = [
    ("empty", lambda p, r, q: p.touch()),
    ("Git LFS", lambda p, r, q: p.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")),
    ("limit of 512 MiB", oversized),
    *(
        ("cut short", cut(name))
        for name in ("own", "unitree", "gmr_4", "asap_0", "asap_3", "json", "gzip", "goalkeeper_old_torch", "npy")
    ),
    ("NaN.* at frame 7", lambda p, r, q: own(p, r, edited(q, (7, 20), np.nan))),
    ("length 0 at frame 3", lambda p, r, q: own(p, r, edited(q, np.s_[3, 3:7], 0))),
    ("two or more", lambda p, r, q: own(p, r, q[:1])),
    ("from 1 to 1000", lambda p, r, q: own(p, r, q, fps=0)),
    ("Give --fps", lambda p, r, q: own(p, r, q, fps=None)),
    ("another robot", lambda p, r, q: own(p, r, np.delete(q, 7, 1), joint_names=r.joint_names[1:])),
    ("names 28 joints but holds 29", lambda p, r, q: own(p, r, q, joint_names=r.joint_names[:-1])),
    ("24 joints and the robot has 29", lambda p, r, q: joblib.dump({"take": writers.asap_fields(q[:, :31])}, p)),
    ("damaged", lambda p, r, q: own(p, r, q, joint_names=np.frombuffer(b"\xff" * 232, "U2"))),
    ("tensors is cut short", empty_storages),
    ("radians", lambda p, r, q: own(p, r, np.hstack([q[:, :7], q[:, 7:] + 2]))),
    ("metres", lambda p, r, q: own(p, r, np.hstack([39.37 * q[:, :3], q[:, 3:]]))),
    ("--quat-order xyzw", lambda p, r, q: own(p, r, np.hstack([q[:, :3], q[:, 3:7][:, XYZW], q[:, 7:]]))),
    ("Isaac order", lambda p, r, q: save_csv(p, np.hstack([q[:, :7], q[:, 7:][:, ISAAC]]))),
    ("all zero", zero_bodies),
    ("all zero", lambda p, r, q: writers.sonic(p, r, edited(q, np.s_[:, :3], 0))),
    ("human", lambda p, r, q: save_npz(p, posed_joints=np.zeros((9, 22, 3)))),
    ("no known motion layout: it holds obs, actions", lambda p, r, q: save_npz(p, obs=q, actions=q)),
    ("no 'root_pos'", lambda p, r, q: save_npz(p, dof_pos=q[:, 7:])),
    ("too large", lambda p, r, q: p.write_bytes(pickle.dumps({"frames": [[[0.0] * 1000] * 1000] * 1000}))),
]


@pytest.mark.parametrize(("cause", "write"), FAULTS, ids=[cause for cause, _ in FAULTS])
def test_a_bad_file_is_named_with_its_cause(g1, tmp_path, cause, write):
    write(tmp_path / "take", g1, motion(g1))
    with pytest.raises(UsageError, match=f"/take: .*{cause}"):
        read(tmp_path / "take", g1)


@pytest.mark.parametrize("save", [np.savez_compressed, lambda file, **f: joblib.dump(f, file, compress=3)])
def test_the_size_limit_holds_for_what_a_file_unpacks_to(g1, tmp_path, monkeypatch, save):
    monkeypatch.setattr("rl_ext.motion.readers.containers.MAX_BYTES", 2**20)
    save(tmp_path / "a.npz", qpos=np.zeros((5000, 36)))
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        read(tmp_path / "a.npz", g1)
