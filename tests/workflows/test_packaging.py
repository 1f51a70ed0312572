import ast
import os
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_subpackage_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [Path(top) for top, _, files in os.walk(ROOT / "rl_ext", followlinks=True) if "__init__.py" in files]
    assert sorted(listed) == sorted(".".join(folder.relative_to(ROOT).parts) for folder in folders)


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    return [Requirement(line) for line in project["dependencies"] + extras]


def test_all_that_is_imported_is_required():
    imported = set()
    for top, _, files in os.walk(ROOT / "rl_ext", followlinks=True):
        for file in (Path(top, name) for name in files if name.endswith(".py")):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.Import):
                    imported |= {alias.name.partition(".")[0] for alias in node.names}
                elif isinstance(node, ast.ImportFrom):
                    imported.add(node.module.partition(".")[0])
    hosts = {"mjlab", "isaaclab", "isaaclab_rl"}  # They load us.
    required = {canonicalize_name(requirement.name) for requirement in requirements()}
    providers = metadata.packages_distributions()
    for module in imported - sys.stdlib_module_names - hosts - {"rl_ext"}:
        assert required & set(map(canonicalize_name, [module, *providers.get(module, [])])), module


def test_every_requirement_has_bounds_that_hold_the_tested_version():
    installed = {canonicalize_name(found.name): found.version for found in metadata.distributions()}
    for requirement in requirements():
        assert {bound.operator for bound in requirement.specifier} == {">=", "<"}, requirement
        if version := installed.get(canonicalize_name(requirement.name)):
            assert version in requirement.specifier, requirement


def test_the_notices_credit_every_public_clip_and_the_robot():
    from rl_ext.motion.public import catalogue

    notices = (ROOT / "NOTICES.md").read_text(encoding="utf-8")
    assert all(f"https://github.com/{clip.repository}" in notices for clip in catalogue())
    unitree = notices.split("```text\n")[1].partition("```")[0]
    assert "Unitree Robotics" in unitree and unitree in (ROOT / "tasks/robots/g1.xml").read_text()


def test_setup_replaces_an_environment_that_too_old_a_python_made(tmp_path):
    def program(path, body):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    for name in ("pyproject.toml", "constraints.txt", "scripts/setup"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    for name in (".venv/bin/pip", ".venv/bin/python", "old"):
        program(tmp_path / name, "exit 1")
    program(tmp_path / "new", 'if [ "$2" = venv ]; then cp "$0" .venv/bin/python; fi')  # It installs nothing.
    setup = [tmp_path / "scripts/setup", "sim"]
    refused = subprocess.run(setup, env=os.environ | {"PYTHON": "./old"}, capture_output=True, text=True)
    assert refused.returncode and "needs Python 3.11" in refused.stderr
    run(*setup, env=os.environ | {"PYTHON": "./new"})
    assert (tmp_path / ".venv/.installed-sim").exists()


def test_the_algorithms_import_no_simulator():
    code = "import sys; sys.modules['wandb'] = None; "  # rsl_rl imports it where it is installed, and it pydantic.
    code += "import rl_ext; [getattr(rl_ext, name) for name in rl_ext.__all__]; print(*sys.modules)"
    assert not {"mujoco", "warp", "gymnasium", "pydantic", "tyro"} & set(run(sys.executable, "-c", code).split())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_when_installed_outside_the_checkout(source, install, tmp_path):
    site = install(source)
    assert {path.name for path in site.glob("*.dist-info/licenses/*")} == {"LICENSE", "NOTICES.md"}
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import rl_ext.tasks as t; print(t.__file__)", **options)
    train = ["train", "g1-track", "--init=pretrained:g1-track", "--iterations=1", "--num-envs=4", "--device=cpu"]
    assert "Result" in run(sys.executable, site / "bin" / "rl-ext", *train, **options)
