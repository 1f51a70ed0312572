import gzip
import lzma
import pickle
import re

import numpy as np
import pytest
import torch
from retarget_humans import RIGS, Human, bvh, degrees_between, limb_errors, pose, smpl, squat
from scipy.spatial.transform import Rotation

from rl_ext.errors import UsageError
from rl_ext.motion.retarget.options import HumanOptions
from rl_ext.motion.retarget.source import read_source

HUMAN = squat()
TEXT = bvh(HUMAN)


def read(folder, content, name="take.bvh", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_source(folder / name, HumanOptions(**options))


def assert_is(human, performance, tolerance=0.006):
    np.testing.assert_allclose(performance.points[:, :, :6], human.landmarks(), atol=tolerance)


def moved(human, change):
    return Human({name: change(place) for name, place in human.places.items()}, human.turns)


@pytest.mark.parametrize("rig", RIGS)
def test_each_skeleton_gives_the_true_limbs_with_flat_feet_on_the_floor(rig, tmp_path):
    performance, told = read(tmp_path, bvh(moved(HUMAN, lambda place: place + np.array([0, 0.09, 0])), RIGS[rig]))
    assert told.up == ("z" if RIGS[rig].z_up else "y") and performance.fps == 30 and not told.notes
    assert told.floor * RIGS[rig].unit == pytest.approx(0.09, abs=0.006)
    truth = HUMAN.landmarks()
    if RIGS[rig].z_up:  # That turn leaves the human facing -y.
        truth = truth[..., [1, 0, 2]] * [1, -1, 1]
    np.testing.assert_allclose(performance.points[:, :, :6], truth, atol=0.006)
    assert degrees_between(performance.feet[..., 2], np.array([0, 0, 1])).max() < 1


@pytest.mark.parametrize("rig", ["cmu", "lafan1"])
def test_a_hand_keeps_its_direction_and_its_thumb_side_whatever_the_rest_pose(rig, tmp_path):
    human = squat(hand=("XZ", np.linspace(-0.8, 0.8, 46), 0.3))
    hands = read(tmp_path, bvh(human, RIGS[rig]))[0].hands
    for side, (name, outward) in enumerate((("l.hand", 1), ("r.hand", -1))):
        for axis, (truth, tolerance) in enumerate((([outward, 0, 0], 0.1), ([0, 0, 1], 3))):
            assert degrees_between(hands[:, side, axis], human.turns[name].apply(truth)[:, [2, 0, 1]]).max() < tolerance


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "latin1": lambda text: text.replace("head", "tête").encode("latin-1"),
    "tabs and blank lines": lambda text: text.replace(" ", " \t ").replace("\n", " \n\n").encode(),
    "braces on the line": lambda text: text.replace("\n{", "{").encode(),
    "one line": lambda text: text.replace("\n", " ").encode(),
    "lower case": lambda text: re.sub(r"End Site|[XYZ]rotation|Frames", lambda m: m[0].lower(), text).encode(),
    "decimal commas": lambda text: text.replace(".", ",").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_bvh_reads_the_same_however_it_was_saved(way, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, SAVED[way](TEXT))[0].points, read(tmp_path, TEXT)[0].points)


def test_a_bvh_may_be_compressed_or_misnamed(tmp_path):
    for name, pack in (("a.bvh.xz", lzma.compress), ("b.BVH.gz", gzip.compress), ("c.txt", bytes)):
        assert_is(HUMAN, read(tmp_path, pack(TEXT.encode()), name)[0])


FAULTS = {
    "empty": "",
    "no HIERARCHY": "time,x\n0,1\n",
    "no MOTION": TEXT.partition("MOTION")[0],
    "Frame 45 has .* cut short": TEXT[:-200],
    "Frame 45 has 'nan'": TEXT.rpartition(" ")[0] + " nan\n",
    "a pose, not a motion": bvh(squat(1)),
    "Frame Time is 0": TEXT.replace("0.033333", "0"),
    "limits are an hour": TEXT.replace("Frames: 46", "Frames: 9999999"),
    "closing brace": TEXT.replace("}\nMOTION", "MOTION"),
    "unknown channel 'wrotation'": TEXT.replace("Zrotation", "Wrotation"),
    "named like a left wrist .* --joints left_ankle=NAME": TEXT.replace("Hand", "Paw"),
    "human's proportions": TEXT.replace("-7.441003", "-0.9", 1),
    "Git LFS": "version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_bvh_is_refused_with_its_cause(cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, FAULTS[cause])


def test_position_channels_of_zeros_leave_the_bones_their_length(tmp_path):
    header, marker, rows = bvh(HUMAN, RIGS["noitom"]).partition("0.033333\n")
    values = np.array(rows.split(), float).reshape(46, -1, 6)
    values[:, 1:, :3] = 0
    rows = "\n".join(" ".join(map(str, row.ravel())) for row in values)
    assert_is(HUMAN, read(tmp_path, header + marker + rows)[0])


def test_a_wrong_frame_count_is_reported(tmp_path):
    performance, told = read(tmp_path, TEXT.replace("Frames: 46", "Frames: 50"))
    assert len(performance) == 46 and told.notes == ["holds 46 frames, though its header says 50"]


def test_the_user_can_name_the_joints_the_up_axis_the_unit_and_the_floor(tmp_path):
    text = bvh(HUMAN, RIGS["cmu"]._replace(pattern="{part}{side}", sides="12", parts="a b c d e f g h -", unit=0.01))
    joints = ("left_ankle=c1", "right_ankle=c2", "left_wrist=h1", "right_wrist=h2")
    assert_is(HUMAN, read(tmp_path, text, joints=joints)[0])
    performance, _ = read(tmp_path, text, joints=joints, unit=0.005, floor=-20)
    assert_is(moved(HUMAN, lambda place: place / 2 + [0, 0.1, 0]), performance, 1e-4)
    performance, told = read(tmp_path, text, joints=joints, up="z")
    assert told.up == "z" and np.ptp(performance.points[0, :, :, 1]) > 1
    with pytest.raises(UsageError, match=r"left_knee=x: it has no such joint. It has hips, spine"):
        read(tmp_path, text, joints=(*joints, "left_knee=x"))


def test_a_calibration_pose_is_replaced_and_the_frames_keep_their_numbers(tmp_path):
    t_pose = bvh(pose(1, {})).splitlines()[-1]
    performance, told = read(tmp_path, TEXT.replace("Frames: 46", "Frames: 47").replace("333\n", f"333\n{t_pose}\n", 1))
    np.testing.assert_allclose(performance.points[:, :, :6], HUMAN.landmarks()[[0, *range(46)]], atol=0.006)
    assert "calibration pose" in told.notes[0]


def test_swapped_side_names_do_not_turn_the_body_round(tmp_path):
    performance, told = read(tmp_path, bvh(HUMAN, RIGS["cmu"]._replace(sides=("Right", "Left"))))
    assert_is(HUMAN, performance)
    assert "left limbs are on its right" in told.notes[0]


def test_a_body_that_lies_down_is_not_stood_up(tmp_path):
    lying = pose(20, {"hips": ("X", -np.pi / 2), "arm": ("Z", np.linspace(-1.2, -0.6, 20))})
    assert read(tmp_path, bvh(moved(lying, lambda place: place + np.array([0, 0, 0.4]))))[1].up == "y"


def test_a_drifting_floor_is_levelled_and_a_jump_is_kept(tmp_path):
    human = squat(181)
    seconds = np.arange(181) / 30
    jump = np.maximum(0.3 - 4.9 * (seconds - 3) ** 2, 0)
    performance, _ = read(tmp_path, bvh(moved(human, lambda place: place + np.outer(0.02 * seconds + jump, [0, 1, 0]))))
    np.testing.assert_allclose(performance.soles[:, 0, 0, 2], jump, atol=0.012)


def test_steps_in_place_are_given_their_travel(tmp_path):
    phase = np.arange(91) / 30 * 2 * np.pi
    angles = {"arm": ("Z", -1.2)}
    for side, shift in (("l", 0), ("r", np.pi)):
        thigh = 0.3 * np.sin(phase + shift)
        knee = 0.9 * np.maximum(-np.cos(phase + shift), 0)
        angles |= {f"{side}.thigh": ("X", thigh - knee / 2), f"{side}.shin": ("X", knee)}
        angles[f"{side}.foot"] = ("X", -thigh - knee / 2)
    human = pose(91, angles)
    in_place = moved(human, lambda place: place - human.places["hips"] + [0, 0.97, 0])
    performance, told = read(tmp_path, bvh(in_place))
    strides = 3 * 4 * 0.84 * np.sin(0.3)
    assert performance.points[-1, 0, 0, 0] - performance.points[0, 0, 0, 0] == pytest.approx(strides, rel=0.2)
    assert "steps in place" in told.notes[0]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file ran code",)


def padded(poses, width):
    return np.pad(poses, ((0, 0), (0, width - poses.shape[1])))


def gvhmr(path, poses, trans):
    world = {"global_orient": poses[:, :3], "body_pose": poses[:, 3:], "transl": trans, "betas": poses[:, :10]}
    world = {key: torch.tensor(value, dtype=torch.float32) for key, value in world.items()}
    torch.save({"smpl_params_global": world, "smpl_params_incam": {key: 0 * x for key, x in world.items()}}, path)


def motion_x(path, poses, trans):
    np.save(path, padded(np.hstack([padded(poses, 309), trans]), 322))


def smplx(path, poses, trans):
    parts = {"root_orient": poses[:, :3], "pose_body": poses[:, 3:], "markers": np.array([Trap()])}
    np.savez(path, poses=padded(poses, 165), trans=trans, mocap_frame_rate=120.0, **parts)


def aist(path, poses, trans):
    path.write_bytes(pickle.dumps({"smpl_poses": padded(poses, 72), "smpl_trans": 90 * trans, "smpl_scaling": [90.0]}))


def matrices(path, poses, trans):
    turns = Rotation.from_rotvec(poses.reshape(-1, 3)).as_matrix().reshape(-1, 22, 3, 3)
    np.savez(path, global_orient=turns[:, :1], body_pose=turns[:, 1:], transl=trans, fps=25)


def plain_smpl(width):
    return lambda path, poses, trans: np.savez(path, poses=padded(poses, width), trans=trans, mocap_framerate=60)


LAYOUTS = {  # Writer, up, rate, and whether the rate is assumed.
    "smplx.npz": (smplx, "z", 120, False),
    "smplh.npz": (plain_smpl(156), "z", 60, False),
    "asap.npz": (plain_smpl(72), "z", 60, False),
    "y_up_amass.npz": (plain_smpl(72), "y", 60, False),
    "hmr4d_results.pt": (gvhmr, "y", 30, True),
    "motion_x_y.npy": (motion_x, "y", 30, True),
    "motion_x_z.npy": (motion_x, "z", 30, True),
    "aist.pkl": (aist, "y", 60, True),
    "matrices.npz": (matrices, "y", 25, False),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_smpl_layout_gives_the_true_limbs(name, tmp_path):
    write, up, fps, assumed = LAYOUTS[name]
    write(tmp_path / name, *smpl(HUMAN, up == "z"))
    performance, told = read_source(tmp_path / name, HumanOptions())
    truth = HUMAN.landmarks()[..., [1, 0, 2]] * [1, -1, 1] if up == "z" else HUMAN.landmarks()
    assert (told.up, performance.fps, "is assumed" in str(told.notes)) == (up, fps, assumed)
    assert limb_errors(performance.points, truth).max() < 5
    assert np.abs(performance.soles[..., 2]).max() < 0.02
    assert read_source(tmp_path / name, HumanOptions(fps=24))[0].fps == (24 if assumed else fps)


def test_smpl_with_no_translation_is_stood_on_the_floor(tmp_path):
    np.savez(tmp_path / "take.npz", poses=smpl(HUMAN, True)[0], fps=30)
    performance, told = read_source(tmp_path / "take.npz", HumanOptions())
    assert np.abs(performance.soles[..., 2]).max() < 0.01 and "no translation" in told.notes[0]


POSES, TRANS = smpl(HUMAN, True)


@pytest.mark.parametrize(
    ("cause", "fields"),
    [
        ("in degrees", {"poses": np.degrees(POSES), "trans": TRANS}),
        ("not 22 or more", {"poses": POSES[:, :63], "trans": TRANS}),
        ("'trans' has 9 frames", {"poses": POSES, "trans": TRANS[:9]}),
        ("NaN.* at frame 3", {"poses": POSES, "trans": np.where(np.arange(46)[:, None] == 3, np.nan, TRANS)}),
        ("not the root's rotation", {"body_pose": POSES[:, 3:]}),
        ("not BVH, SMPL", {"betas": np.zeros(16)}),
    ],
)
def test_bad_smpl_is_refused_with_its_cause(cause, fields, tmp_path):
    np.savez(tmp_path / "take.npz", **fields)
    with pytest.raises(UsageError, match=cause):
        read_source(tmp_path / "take.npz", HumanOptions())


def test_kimodos_two_skeletons_agree_with_its_bvh_and_with_its_own_contacts(shared, tmp_path):
    samples = shared / "motions" / "human" / "samples"
    small = dict(np.load(samples / "kimodo_soma.npz"))
    performance, told = read_source(samples / "kimodo_soma.npz", HumanOptions())
    down = small["foot_contacts"].reshape(-1, 2, 2).any(2)
    assert told.up == "y" and np.abs(performance.foot_clearance()[down]).mean() < 0.01

    names = re.findall(r"JOINT (\w+)", (samples / "soma_zero_pose.bvh").read_text())
    kept = ["Hips", "Spine1", "Spine2", "Chest", "Neck1", "Neck2", "Head", "Jaw", "LeftEye", "RightEye"]
    for parts in ("Shoulder Arm ForeArm Hand HandThumbEnd HandMiddleEnd", "Leg Shin Foot ToeBase"):
        kept += [side + part for side in ("Left", "Right") for part in parts.split()]
    rows = [kept.index(name) if name in kept else 0 for name in names]
    np.savez(tmp_path / "whole.npz", **{key: small[key][:, rows] for key in ("posed_joints", "global_rot_mats")})
    whole, _ = read_source(tmp_path / "whole.npz", HumanOptions())
    np.testing.assert_allclose(whole.points[:, :, :6], performance.points[:, :, :6], atol=0.01)
