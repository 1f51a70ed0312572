import json
import os
from ctypes.util import find_library
from unittest import mock

import imageio.v2 as imageio
import numpy as np
import pytest
from retarget_humans import bvh, smpl, squat
from retarget_robots import replay

from rl_ext.errors import UsageError
from rl_ext.motion.retarget.retargeter import Retargeter
from rl_ext.motion.sources import load_clips
from rl_ext.viewer.playback import ClipPlayback


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def humans(tmp_path):
    folder = tmp_path / "humans"
    for video in ("one", "two"):
        (folder / video).mkdir(parents=True)
        poses, trans = smpl(squat(12), z_up=True)
        np.savez(folder / video / "take.npz", poses=poses, trans=trans)
    (folder / "dance.v2.bvh").write_text(bvh(squat(16)))
    return folder


@pytest.fixture
def retarget(rl_ext, humans, tmp_path):
    """Run the command on the folder, and return the names of the clips that it made anew."""

    def run(*flags, out=tmp_path / "out"):
        clips = json.loads(rl_ext("motion", "retarget", humans, "--out", out, "--json", *flags))["clips"]
        return sorted(clip["name"] for clip in clips if not clip["reused"])

    return run


def test_a_folder_gives_clips_that_load_and_a_report(rl_ext, g1, humans, tmp_path):
    (humans / "contortion.bvh").write_text(bvh(squat(16, spine=("Z", 1.6), forearm=("Y", -3.1))))
    table = rl_ext("motion", "retarget", humans, "--out", tmp_path / "out").splitlines()
    assert table[1].startswith("contortion") and "limb_deg" in table[1] and "1 poor" in table[-1]
    report = (tmp_path / "out" / "retarget-report.md").read_text()
    assert table[1] in report and "LeftUpLeg > LeftLeg > LeftFoot" in report and "30 fps is assumed" in report
    clips = load_clips([str(tmp_path / "out")], g1)
    assert {clip.name: len(clip.qpos) for clip in clips} == {
        "contortion": 16,
        "dance.v2": 16,
        "one_take": 12,
        "two_take": 12,
    }
    assert set(np.load(tmp_path / "out" / "dance.v2.npz")) == {"qpos", "fps", "joint_names"}


def test_only_what_is_missing_or_changed_is_done_again(retarget, humans, tmp_path):
    assert retarget() == ["dance.v2", "one_take", "two_take"] and retarget() == []
    (tmp_path / "out" / "one_take.npz").unlink()
    (tmp_path / "out" / "two_take.npz").write_bytes(b"PK")
    assert retarget() == ["one_take", "two_take"]
    (humans / "dance.v2.bvh").write_text(bvh(squat(10)))
    assert retarget() == ["dance.v2"]
    assert len(retarget("--fps", 60)) == 3


def test_a_data_sets_index_and_body_shapes_are_passed_over_with_a_notice(g1, retarget, humans):
    (humans / "index.csv").write_text("file,seconds,kind\ndance.v2.bvh,0.5,dance\n")
    np.savez(humans / "one" / "shape.npz", betas=np.zeros(16))
    heard = []
    assert len(retarget()) == len(load_clips([str(humans)], g1, notify=heard.append)) == 3
    assert "index.csv" in heard[0] and "shape.npz" in heard[0]


def test_results_among_the_sources_are_not_taken_for_sources(retarget, humans):
    assert len(retarget(out=humans)) == 3 and retarget(out=humans) == []


def test_neither_a_source_nor_a_file_of_the_users_is_replaced(refusal, retarget, humans, tmp_path):
    source = humans / "one" / "take.npz"
    assert "would replace it" in refusal("motion", "retarget", source, "--out", source.parent, "--overwrite")
    retarget()
    edited = tmp_path / "out" / "dance.v2.npz"
    np.savez(edited, qpos=np.zeros(3))
    assert "was changed or not made here" in refusal("motion", "retarget", humans, "--out", edited.parent)
    assert np.load(edited)["qpos"].shape == (3,)
    assert len(retarget("--overwrite")) == 3


@pytest.mark.slow
def test_processes_give_the_same_clips_and_a_bad_file_fails_alone(refusal, retarget, humans, tmp_path):
    retarget("--workers", 1)
    (humans / "bad\x1b.bvh").write_text("HIERARCHY")
    message = refusal("motion", "retarget", humans, "--out", tmp_path / "two", "--workers", 2)
    assert "1 of 4 files" in message and "bad?.bvh: It has no MOTION" in message and "\x1b" not in message
    for name in ("dance.v2", "one_take", "two_take"):
        alone, together = (np.load(tmp_path / out / f"{name}.npz")["qpos"] for out in ("out", "two"))
        np.testing.assert_allclose(together, alone, atol=1e-5)


def test_a_robots_clip_is_a_source_too(rl_ext, g1, tmp_path):
    (walk,) = load_clips(["builtin:walk"], g1)
    rl_ext("motion", "convert", "builtin:walk", "--trim", 100, 160, "--out", tmp_path / "walk.npz")
    rl_ext("motion", "retarget", tmp_path / "walk.npz", "--out", tmp_path / "out")
    again = np.load(tmp_path / "out" / "walk.npz")["qpos"]
    assert np.abs(again[:, 7:] - walk.qpos[100:161, 7:]).mean() < 0.01
    np.testing.assert_allclose(again[:, :3] - again[0, :3], walk.qpos[100:161, :3] - walk.qpos[100, :3], atol=0.01)


def test_a_human_file_loads_as_a_clip_and_is_fitted_once(g1, retarget, humans, tmp_path, monkeypatch):
    heard = []
    first = load_clips(["builtin:stand", str(humans)], g1, notify=heard.append)
    assert [clip.name for clip in first] == ["stand", "dance.v2", "one_take", "two_take"]
    assert "dance.v2: read as bvh; retargeted from a human, with y up." in heard
    retarget()
    np.testing.assert_array_equal(first[1].qpos, np.load(tmp_path / "out" / "dance.v2.npz")["qpos"])

    with monkeypatch.context() as patch:
        patch.setattr(Retargeter, "__call__", lambda *_: pytest.fail("fitted again"))
        moved = (humans / "dance.v2.bvh").rename(tmp_path / "moved.bvh")
        np.testing.assert_array_equal(load_clips([str(moved)], g1)[0].qpos, first[1].qpos)
    moved.write_text(bvh(squat(9)))
    assert len(load_clips([str(moved)], g1)[0].qpos) == 9


def test_a_human_file_that_needs_flags_says_where_they_go(g1, tmp_path):
    (tmp_path / "dog.bvh").write_text(bvh(squat(4)).replace("Foot", "Paw"))
    (tmp_path / "scene.fbx").write_bytes(b"Kaydara FBX Binary")
    with pytest.raises(UsageError, match=r"dog.bvh: No joint .* `rl-ext motion retarget`"):
        load_clips([str(tmp_path / "dog.bvh")], g1)
    with pytest.raises(UsageError, match="Export the motion as BVH"):
        load_clips([str(tmp_path / "scene.fbx")], g1)


def test_the_human_is_shown_in_step_with_the_robot_until_the_clip_is_edited(g1, rl_ext, retarget, humans, tmp_path):
    retarget()
    made = tmp_path / "out" / "dance.v2.npz"
    for source in (humans / "dance.v2.bvh", made):
        playback = ClipPlayback(g1, load_clips([str(source), "builtin:stand"], g1))
        for frame in (0, 15):
            playback.seek(frame)
            knee = replay(g1, playback.qpos[None]).places["left_knee_link"]
            assert np.linalg.norm(playback.human - knee, axis=-1).min() < 0.065  # The G1's hips are wider.
        playback.choose_clip(1)
        assert playback.human is None
    rl_ext("motion", "convert", made, "--mirror", "--out", made, "--overwrite")
    assert ClipPlayback(g1, load_clips([str(made)], g1)).human is None


@pytest.mark.skipif(not find_library("EGL"), reason="needs EGL: apt install libegl1 libgl1-mesa-dri")
def test_a_video_shows_the_human_beside_the_robot(rl_ext, humans, tmp_path):
    with mock.patch.dict(os.environ):  # Drawing sets variables.
        rl_ext("motion", "play", humans / "dance.v2.bvh", "--video", tmp_path / "a.mp4", "--seconds", 0.04)
    with imageio.get_reader(tmp_path / "a.mp4") as video:
        image = video.get_data(0)[60:].astype(int)
    human = np.nonzero(image[..., 0] > image[..., 2] + 80)[1]
    robot = np.nonzero(image.min(-1) > 150)[1]
    assert len(human) > 500 and np.median(human) < np.median(robot) - 100
