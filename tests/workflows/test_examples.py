"""The examples of docs/tasks.md, word for word, against the installed wheel and outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch

from rl_ext.runs.run_folder import open_run

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def write_block(name, folder):
    """Write the page's code block that begins with `name` as a comment."""
    (block,) = re.findall(
        rf"```\w+\n(# {re.escape(name)}\n.*?)```", (ROOT / "docs" / "tasks.md").read_text(), re.DOTALL
    )
    (folder / name).write_text(block)


@pytest.fixture
def shell(install, tmp_path):
    """Run a command in an empty folder, where rl_ext is the wheel's. Return the finished process."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(install("wheel")), str(tmp_path / "site")])}

    def run(line, fails=False):
        program, *args = shlex.split(line)
        prefix = {"rl-ext": ["-m", "rl_ext"], "pip": ["-m", "pip"], "python": []}[program]
        done = subprocess.run([sys.executable, *prefix, *args], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert bool(done.returncode) == fails and "Traceback" not in done.stderr, done.stderr
        return done

    return run


def test_a_script_adds_a_reward(shell, tmp_path):
    write_block("effort.py", tmp_path)
    assert 0 <= float(shell("python effort.py").stdout) <= 1
    shell("rl-ext export runs/effort --out effort.onnx")
    resume = "rl-ext train g1-velocity --resume --iterations 1 --out runs/effort"
    assert "effort:Effort" in shell(resume, fails=True).stderr
    shell(f"{resume} --import effort.py")
    assert open_run(tmp_path / "runs" / "effort").iteration == 4
    scored = shell("rl-ext eval runs/effort --trials 1 --json")
    assert "effort:Effort" in scored.stderr and "Reward/effort" not in json.loads(scored.stdout)


def test_a_package_adds_a_task_with_a_ball(shell, tmp_path):
    shutil.copytree(ROOT / "examples" / "kick_task", tmp_path / "kick_task")
    shell("pip install --no-build-isolation --no-deps --no-index --target site ./kick_task")
    shutil.rmtree(tmp_path / "kick_task")
    shell("rl-ext train kick-ball --num-envs 32 --iterations 3 --task.commands.command.speed 0.5 --out runs/kick")
    scores = json.loads(shell("rl-ext eval runs/kick --trials 2 --json").stdout)
    assert {"success", "Reward/ball_speed"} <= scores.keys()
    shell("rl-ext export runs/kick --out kick.onnx")
    inputs = {given.name: given.shape for given in onnxruntime.InferenceSession(tmp_path / "kick.onnx").get_inputs()}
    assert inputs == {"qpos": [1, 36], "qvel": [1, 35], "memory": [1, 33], "command": [1, 3], "ball": [1, 3]}
    shutil.rmtree(tmp_path / "site")
    assert "install the package kick" in shell("rl-ext export runs/kick --out other.onnx", fails=True).stderr


def test_a_config_file_and_the_one_that_its_run_stores(shell, tmp_path):
    write_block("soft.toml", tmp_path)
    shell("rl-ext train --config soft.toml --iterations 3 --device cpu --out runs/soft")
    shell("rl-ext train --config runs/soft/config.toml --device cpu --out runs/again")
    soft, again = (open_run(tmp_path / "runs" / name) for name in ("soft", "again"))
    assert soft.recipe.task.randomizations["latency"].seconds == (0.005, 0.025)
    torch.testing.assert_close(again.data["actor_state_dict"], soft.data["actor_state_dict"], atol=0, rtol=0)
