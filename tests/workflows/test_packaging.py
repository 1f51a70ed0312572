import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_subpackage_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [Path(top) for top, _, files in os.walk(ROOT / "rl_ext", followlinks=True) if "__init__.py" in files]
    assert sorted(listed) == sorted(".".join(folder.relative_to(ROOT).parts) for folder in folders)


def test_the_algorithms_import_no_simulator():
    code = "import sys, rl_ext; [getattr(rl_ext, name) for name in rl_ext.__all__]; print(*sys.modules)"
    assert not {"mujoco", "warp", "gymnasium", "pydantic", "tyro"} & set(run(sys.executable, "-c", code).split())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_when_installed_outside_the_checkout(source, tmp_path):
    copy, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *command, cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, package)
    shutil.rmtree(copy)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import rl_ext.tasks as t; print(t.__file__)", **options)
    train = ["train", "g1-track", "--init=pretrained:g1-track", "--iterations=1", "--num-envs=4", "--device=cpu"]
    assert "Result" in run(sys.executable, site / "bin" / "rl-ext", *train, **options)
