import errno
import json
import shutil
from pathlib import Path

import pytest
import torch

from rl_ext.errors import UsageError
from rl_ext.runs.run_folder import RunFolder, open_run


@pytest.fixture
def run(tiny_run, tmp_path):
    return RunFolder(shutil.copytree(tiny_run("gym"), tmp_path / "run"))


def edited(run, path, **changes):
    torch.save(dict(run.latest().data) | changes, path)
    return path


def test_the_latest_few_and_the_best_are_kept(run):
    data = dict(run.latest().data)
    for iteration in range(1, 7):
        run.save(data | {"iter": iteration}, best=iteration == 2)
    assert [open_run(str(path)).iteration for path in run.checkpoints()] == [5, 6, 7]
    assert open_run(str(run.path / "checkpoints" / "best.pt")).iteration == 3


@pytest.mark.parametrize("damage", ["cut", "empty", "flipped"])
def test_a_damaged_checkpoint_falls_back_and_says_so(run, capsys, damage):
    newest = run.checkpoints()[-1]
    whole = newest.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes(b ^ 1 for b in whole[middle : middle + 512]) + whole[middle + 512 :]
    newest.write_bytes({"cut": whole[:middle], "empty": b"", "flipped": flipped}[damage])
    assert run.latest().iteration == 0
    assert f"{newest} is damaged" in capsys.readouterr().err


def test_weights_that_are_not_finite_are_never_saved(run):
    data = dict(run.latest().data)
    data["critic_state_dict"]["mlp.0.weight"][0, 0] = torch.nan
    with pytest.raises(UsageError, match="no longer finite"):
        run.save(data | {"iter": 9}, best=True)
    assert run.latest().iteration == 1


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(run, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    before, data = sorted((run.path / "checkpoints").iterdir()), dict(run.latest().data)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(UsageError, match="No space left"):
        run.save(data, best=True)
    assert sorted((run.path / "checkpoints").iterdir()) == before and run.latest().iteration == 1


def test_a_newer_format_is_refused_by_name(run, refusal, tmp_path):
    assert "has format 99" in refusal("eval", edited(run, tmp_path / "new.pt", format=99))


def test_another_projects_checkpoint_is_named_as_such(refusal, tmp_path):
    torch.save({"actor_state_dict": {}, "iter": 3}, tmp_path / "model_3.pt")
    assert "not written by `rl-ext train`" in refusal("eval", tmp_path / "model_3.pt")


def test_a_checkpoint_runs_no_code(run, refusal, rl_ext, tmp_path, monkeypatch):
    marker = tmp_path / "ran"

    class Touch:
        def __reduce__(self):
            return Path.touch, (marker,)

    assert "not an rl_ext checkpoint" in refusal("eval", edited(run, tmp_path / "pickled.pt", infos=Touch()))
    (tmp_path / "my_envs.py").write_text(f"open({str(marker)!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    config = json.dumps(json.loads(run.latest().data["config"]) | {"env_id": "my_envs:CartPole-v1"})
    importing = edited(run, run.checkpoints()[-1], config=config)
    assert "--env-id my_envs:CartPole-v1" in refusal("eval", importing)
    assert "--env-id" in refusal("export", importing, "--out", tmp_path / "policy.onnx")
    assert "--env-id" in refusal("train", "gym", "--resume", "--out", run.path)
    assert "--env-id" in refusal("train", "gym", "--init", run.path, "--out", tmp_path / "next")
    assert not marker.exists()
    rl_ext(
        "train", "gym", "--init", run.path, "--env-id=my_envs:CartPole-v1", "--iterations=1", "--out", tmp_path / "b"
    )
    assert marker.exists()


def test_a_checkpoint_alone_uses_the_built_in_gaits_and_says_so(tiny_run, tmp_path, capsys):
    from rl_ext.cli import main

    alone = shutil.copy(RunFolder(tiny_run("g1-track")).checkpoints()[-1], tmp_path)
    capsys.readouterr()
    main(["eval", alone, "--json", "--trials=1"])
    printed = capsys.readouterr()
    assert "built-in gaits" in printed.err and len(json.loads(printed.out)["clips"]) > 10
