import json
import shutil
from pathlib import Path

import gymnasium
import pytest

from rl_ext.errors import UsageError
from rl_ext.runs.run_folder import open_run
from rl_ext.tasks.robots import load_robot

EXAMPLES = Path(__file__).parents[2] / "examples"
TINY = ["--iterations=1", "--num-envs=4", "--threads=1", "--device=cpu"]


@pytest.fixture
def config(tmp_path):
    return shutil.copytree(EXAMPLES, tmp_path / "robot") / "quadruped.toml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_a_quadruped_learns_to_follow_commands(rl_ext, config, tmp_path):
    run = tmp_path / "run"
    # The gait appears near iteration 150, sooner or later with the CPU's rounding.
    rl_ext("train", "g1-velocity", "--robot", config, "--iterations=250", "--threads=1", "--device=cpu", "--out", run)
    shutil.rmtree(config.parent)
    scores = json.loads(rl_ext("eval", run, "--json"))
    assert scores["success"] > 0.8 and scores["speed_error"] < 0.15  # Standing still misses by 0.47 m/s.


def test_meshes_and_included_files_travel_with_the_run(rl_ext, config, tmp_path):
    folder, mjcf = config.parent, config.with_suffix(".xml")
    (folder / "meshes").mkdir()
    (folder / "meshes" / "nose.obj").write_text(
        "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4"
    )
    (folder / "assets.xml").write_text('<mujoco><asset><mesh file="nose.obj"/></asset></mujoco>')
    edit(mjcf, '<compiler angle="radian"/>', '<compiler angle="radian" meshdir="meshes"/><include file="assets.xml"/>')
    edit(mjcf, "<freejoint/>", '<freejoint/><geom type="mesh" mesh="nose" contype="0"/>')
    rl_ext("train", "g1-velocity", "--robot", config, *TINY, "--out", tmp_path / "run")
    shutil.rmtree(folder)
    assert open_run(str(tmp_path / "run")).robot.model.nmesh == 1
    rl_ext("export", tmp_path / "run", "--out", tmp_path / "policy.onnx")


def test_gymnasiums_humanoid_trains_with_its_own_floor_motors_and_tendons(rl_ext, tmp_path):
    mjcf = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / "humanoid.xml"
    (tmp_path / "humanoid.toml").write_text(
        f"mjcf = '{mjcf}'\nstanding_height = 1.29\nanchor = 'torso'\nfeet = ['left_foot', 'right_foot']\n"
        "servos.'*' = { kp = 100, kd = 5, torque_limit = 100 }"
    )
    rl_ext("train", "g1-velocity", "--robot", tmp_path / "humanoid.toml", *TINY, "--out", tmp_path / "run")
    assert open_run(str(tmp_path / "run")).robot.model.nu == 17


def test_a_config_saved_on_windows_reads_the_same(config):
    clean = load_robot(str(config)).pack()
    for path in (config, config.with_suffix(".xml")):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_robot(str(config)).pack() == clean


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".toml", 'anchor = "trunk"', 'anchor = "torso"', "no body 'torso'. It has: trunk"),
        (".toml", "gait_period", "gait_perod", "gait_perod"),
        (".toml", '"*" =', '"*_hip" =', "no entry for: front_left_roll"),
        (".toml", '"*_knee"', '"*_elbow"', "No joint matches"),
        (".toml", "kp = 30", "kp = -30", "must be > 0"),
        (".toml", "0.5, 0.5, 0.0]", "0.5]", "foot_phases"),
        (".toml", "= 0.3", "= 0,3", "line 2"),
        (".toml", "quadruped.xml", "absent.xml", "absent.xml"),
        (".toml", "gait_period", "passive = ['*']\ngait_period", "no hinge or slide joint to drive"),
        (".toml", "gait_period", "toes = ['trunk']\ngait_period", "not under a foot: trunk"),
        (".xml", 'contype="1"', 'contype="0"', "no geom that collides"),
        (".xml", "</worldbody>", "", "Cannot load the robot"),
    ],
)
def test_a_mistake_in_a_robot_is_named(config, suffix, old, new, message):
    edit(config.with_suffix(suffix), old, new)
    with pytest.raises(UsageError, match=message):
        load_robot(str(config))
