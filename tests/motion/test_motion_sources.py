import pytest
from motion_writers import WRITERS, motion

from rl_ext.errors import UsageError
from rl_ext.motion.sources import ReadOptions, load_clips


@pytest.fixture
def library(g1, tmp_path):
    for name, kind in {"b/take.csv": "unitree", "a/take.npz": "mjlab", "a/take.pkl": "gmr_4", "c/jog": "sonic"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        WRITERS[kind][0](tmp_path / name, g1, motion(g1))
    (tmp_path / "a/README.md").write_text("Notes")
    (tmp_path / "a/._take.npz").write_bytes(b"\0\5\26\7")  # As macOS leaves on other disks.
    return tmp_path


def names(robot, *motions):
    return [clip.name for clip in load_clips(list(map(str, motions)), robot)]


def test_a_folder_gives_every_layout_once_with_unique_names_and_own_rates(g1, library):
    (library / "c/loop").symlink_to(library)
    clips = load_clips([str(library), str(library / "b/take.csv")], g1)
    assert [(c.name, c.fps) for c in clips] == [("a_take", 50), ("a_take_2", 29.87), ("b_take", 30), ("jog", 50)]


def test_globs_and_builtins_come_in_the_order_given(g1, library):
    assert names(g1, library / "c/*/*.csv", "builtin:stand", library / "**/*.pkl") == ["jog", "stand", "take"]
    assert names(g1, library / "a/*") == ["a_take", "a_take_2"]


def test_a_file_that_may_be_a_motion_is_read_or_named(g1, tmp_path):
    for name, kind in {"a.json": "json", "b.csv.gz": "gzip", "c.txt": "unitree", "d.pickle": "gmr_4"}.items():
        WRITERS[kind][0](tmp_path / name, g1, motion(g1))
    (tmp_path / "index.json").write_text('{"motions": [{"name": "a", "file": "a.json"}]}')
    (tmp_path / "notes.txt").write_text("Taken on 1.2.2025")
    said = []
    assert [clip.name for clip in load_clips([str(tmp_path)], g1, notify=said.append)] == ["a", "b"]
    assert said[0].startswith(f"Passed over {tmp_path / 'c.txt'}, {tmp_path / 'd.pickle'}. ")
    assert names(g1, tmp_path / "*.json", tmp_path / "c.txt", tmp_path / "d.pickle") == ["a", "c", "d"]


def test_a_name_is_no_pattern_and_no_terminal_escape(g1, tmp_path):
    path = tmp_path / "[red]\x1b[2J.npz"
    WRITERS["own"][0](path, g1, motion(g1))
    assert names(g1, path) == ["[red]?[2J"]


@pytest.mark.parametrize(
    ("missing", "cause"),
    [("absent.npz", "No file"), ("*.motion", "No file"), ("", "No file"), ("builtin:run", "gaits, stand, walk")],
)
def test_a_missing_motion_is_an_error_even_beside_good_ones(g1, library, monkeypatch, missing, cause):
    monkeypatch.chdir(library)
    with pytest.raises(UsageError, match=cause):
        names(g1, library, missing)


def test_an_empty_folder_and_a_bad_file_in_a_folder_are_errors(g1, library):
    (library / "d").mkdir()
    with pytest.raises(UsageError, match="holds no motion files"):
        names(g1, library / "d")
    (library / "d/bad.csv").touch()
    with pytest.raises(UsageError, match=r"bad\.csv: The file is empty"):
        names(g1, library)


def test_a_large_library_is_reported_in_a_few_lines(g1, tmp_path):
    qpos = motion(g1).copy()
    qpos[30:, 0] += 2
    for i in range(20):
        WRITERS["unitree"][0](tmp_path / f"{i:02}.csv", g1, qpos)
    said = []
    load_clips([str(tmp_path)], g1, notify=said.append)
    assert said[0].startswith("00, 01, 02 and 17 more: read as unitree_csv")
    assert said[1].startswith("00: teleport at frame 29")
    assert said[9].startswith("12 more clips") and len(said) == 10


@pytest.mark.parametrize("fps", [0, -30, float("nan"), float("inf")])
def test_an_impossible_rate_is_refused(fps):
    with pytest.raises(UsageError, match="--fps"):
        ReadOptions(fps=fps)
