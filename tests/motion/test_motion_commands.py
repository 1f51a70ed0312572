import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import tyro
from motion_writers import WRITERS, assert_same_poses, motion, read

from rl_ext.cli.motion import convert, fetch, info
from rl_ext.errors import UsageError
from rl_ext.motion import public


def run(command, *args):
    tyro.cli(command, args=list(map(str, args)))


@pytest.fixture
def faulty(g1, tmp_path):
    qpos = motion(g1).copy()
    qpos[0, 0] -= 3
    qpos[20:23, 7 + 4] = 0.9
    qpos[:, 2] += 0.12
    WRITERS["own"][0](tmp_path / "[bold]x:smile:.npz", g1, qpos)
    return tmp_path / "[bold]x:smile:.npz", qpos


def test_info_lists_problems_by_frame(faulty, capsys):
    run(info, faulty[0], "builtin:walk", "--json")
    bad, good = json.loads(capsys.readouterr().out)["clips"]
    assert (bad["layout"], bad["fps"], bad["frames"], good["problems"]) == ("rl_ext_npz", 50, 60, [])
    assert {problem["kind"]: problem["frames"] for problem in bad["problems"]} == {
        "teleport": [[0, 0]],
        "joint jump": [[19, 19], [22, 22]],
        "joint limit": [[20, 22]],
        "feet float": [[0, 59]],
    }


def test_info_finds_sinking_feet_and_a_flipping_root(g1, tmp_path, capsys):
    qpos = motion(g1).copy()
    qpos[10:15, 2] -= 0.1
    qpos[-1, 3:7] = [0, 0, 0, 1]
    WRITERS["own"][0](tmp_path / "a.npz", g1, qpos)
    run(info, tmp_path)
    printed = capsys.readouterr().out
    assert "feet sink at frames 10-14: a sole is up to 100 mm" in printed and "root flip at frame 58" in printed


def test_info_shows_names_as_they_are_and_goes_on_past_a_bad_file(faulty, tmp_path, capsys):
    (tmp_path / "0.csv").touch()
    with pytest.raises(UsageError, match=r"0\.csv: The file is empty"):
        run(info, tmp_path)
    assert capsys.readouterr().out.splitlines()[1].split() == ["[bold]x:smile:", "rl_ext_npz", "50", "60", "1.18", "4"]


def test_convert_changes_only_the_layout(g1, faulty, tmp_path, capsys):
    WRITERS["unitree"][0](tmp_path / "a.csv", g1, faulty[1])
    run(convert, tmp_path / "a.csv", "--out", tmp_path / "new/a.npz", "--fps", 60)
    with np.load(tmp_path / "new/a.npz") as file:
        assert (file["fps"], file["joint_names"].tolist()) == (60, g1.joint_names)
        assert_same_poses(file["qpos"], faulty[1])
    assert "read as unitree_csv" in capsys.readouterr().err


def test_convert_repairs(g1, faulty, tmp_path):
    repairs = ["--trim", 1, 51, "--ground", "--clamp", "--mirror", "--resample", 25]
    run(convert, faulty[0], "--out", tmp_path / "out", *repairs)
    clip, _ = read(tmp_path / "out", g1)
    assert clip.fps == 25 and clip.qpos[10, 7 + 10] == pytest.approx(g1.joint_limits[10, 1])
    np.testing.assert_allclose(clip.qpos[:, :3], motion(g1)[1:52:2, :3] * [1, -1, 1], atol=1e-4)


def test_convert_overwrites_only_when_told(g1, tmp_path):
    out = tmp_path / "a.npz"
    out.write_text("precious")
    with pytest.raises(UsageError, match="--overwrite"):
        run(convert, "builtin:stand", "--out", out)
    assert out.read_text() == "precious"
    run(convert, "builtin:stand", "--out", out, "--overwrite")
    assert read(out, g1)[0].duration > 1 and list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("builtin:walk --out a.npz", "must be a folder"),
        ("--out a.csv", "FILE.npz or a folder"),
        ("--out a.npz --trim 5 9999", "has frames 0 to 149"),
        ("--out a.npz --resample 0", "--resample must be"),
        ("--out a.npz --trim 0 1 --resample 1", "one frame"),
    ],
)
def test_convert_refuses_and_writes_nothing(tmp_path, monkeypatch, args, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=cause):
        run(convert, "builtin:stand", *args.split())
    assert not list(tmp_path.iterdir())


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serve a folder on loopback. Returns its address, and where a clip's original belongs in it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def place(clip):
        path = tmp_path / "site" / clip.repository / clip.commit / clip.path
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", place
        server.shutdown()


def test_fetch_converts_credits_and_keeps_what_is_there(g1, tmp_path, mirror, monkeypatch, capsys):
    (url, place), out = mirror, tmp_path / "out"
    WRITERS["unitree"][0](tmp_path / "a.csv", g1, motion(g1))
    checksum = hashlib.sha256((tmp_path / "a.csv").read_bytes()).hexdigest()
    entry = public.PublicClip("jig", 60, 5, "experientialtech/g1-moves", "abc", "dance/a.csv", checksum)
    shutil.copy(tmp_path / "a.csv", place(entry))
    monkeypatch.setattr(public, "catalogue", lambda: [entry])
    run(fetch, "--out", out, "--base-url", url)
    clip, _ = read(out, g1)
    assert (clip.name, clip.fps) == ("jig", 60)
    assert_same_poses(clip.qpos, motion(g1)[5:])
    assert "CC-BY-4.0" in capsys.readouterr().out and "Mitch Chaiet" in (out / "jig.license").read_text()
    (out / "jig.npz").write_text("edited")
    run(fetch, "--out", out, "--base-url", url)
    assert (out / "jig.npz").read_text() == "edited" and "Kept" in capsys.readouterr().out


def test_fetch_refuses_an_unknown_name_a_missing_file_and_a_wrong_checksum(tmp_path, mirror):
    (url, place), out, entry = mirror, tmp_path / "out", public.catalogue()[0]
    run(fetch, "--dry-run", "--out", out, "--base-url", url)
    assert not out.exists()
    with pytest.raises(UsageError, match="There are: twist2_walk_001"):
        run(fetch, "waltz", "--out", out, "--base-url", url)
    with pytest.raises(UsageError, match="404"):
        run(fetch, entry.name, "--out", out, "--base-url", url)
    place(entry).write_text("something else")
    with pytest.raises(UsageError, match="does not match"):
        run(fetch, entry.name, "--out", out, "--base-url", url)
    assert not [path for path in out.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("twist2_walk_010", "gmr_pkl/0807_yanjie_walk_010.pkl"),
        ("kimodo_walk", "kimodo_csv/output_walk.csv"),
        ("kimodo_demo_05_root_path", "kimodo_npz/05_root_path.npz"),
    ],
)
def test_fetch_turns_real_originals_into_the_known_clips(g1, shared, tmp_path, mirror, name, original):
    url, place = mirror
    shutil.copy(shared / "motions/formats" / original, place(next(c for c in public.catalogue() if c.name == name)))
    run(fetch, name, "--out", tmp_path / "out", "--base-url", url)
    with np.load(shared / f"motions/clips/{name}.npz") as known:
        clip, _ = read(tmp_path / "out", g1)
        assert clip.fps == pytest.approx(known["fps"])
        assert_same_poses(clip.qpos, known["qpos"], 0.002)
