import shutil
from pathlib import Path

import pytest

from rl_ext.tasks.robots import load_robot

EXAMPLES = Path(__file__).parents[2] / "examples"


class Quadruped:
    """A copy of the example robot, to be edited."""

    def __init__(self, folder):
        self.folder = folder
        self.config = Path(shutil.copy(EXAMPLES / "quadruped.toml", folder))
        self.model = Path(shutil.copy(EXAMPLES / "quadruped.xml", folder))

    def edit(self, old, new, count=-1):
        assert old in self.model.read_text()
        self.model.write_text(self.model.read_text().replace(old, new, count))
        return self

    def append(self, xml):
        return self.edit("</mujoco>", f"{xml}</mujoco>")

    def configure(self, lines):
        self.config.write_text(f"{lines}\n{self.config.read_text()}")
        return self

    def load(self):
        return load_robot(str(self.config))


@pytest.fixture
def quadruped(tmp_path):
    return Quadruped(tmp_path)


@pytest.fixture
def init(rl_ext, tmp_path):
    """Run `robot init`, and return the robot of the config that it wrote, and what it printed."""

    def run(model):
        config = tmp_path / "guessed.toml"
        report = rl_ext("robot", "init", model, "--out", config, "--overwrite")
        return load_robot(str(config)), report

    return run


@pytest.fixture
def urdf(tmp_path):
    """Write a quadruped as makers ship one, with `shape` on its trunk and `extra` at its end. It weighs 7.8 kg."""

    def link(name, mass, body):
        inertia = f'<inertia ixx="{mass / 200}" iyy="{mass / 200}" izz="{mass / 200}" ixy="0" ixz="0" iyz="0"/>'
        return f'<link name="{name}"><inertial><mass value="{mass}"/>{inertia}</inertial>{body}</link>'

    def joint(name, kind, parent, child, xyz, limits=""):
        ends = f'<parent link="{parent}"/><child link="{child}"/><origin xyz="{xyz}"/><axis xyz="0 1 0"/>'
        return f'<joint name="{name}" type="{kind}">{ends}<limit {limits} effort="21" velocity="30"/></joint>'

    def write(shape="", extra=""):
        parts = [link("trunk", 5, f'<collision><geometry><box size="0.4 0.14 0.08"/></geometry></collision>{shape}')]
        for leg, xy in {"FL": "0.18 0.1", "FR": "0.18 -0.1", "RL": "-0.18 0.1", "RR": "-0.18 -0.1"}.items():
            parts += [
                link(f"{leg}_thigh", 0.5, ""),
                link(f"{leg}_calf", 0.15, ""),
                link(f"{leg}_foot", 0.05, '<collision><geometry><sphere radius="0.02"/></geometry></collision>'),
                joint(f"{leg}_hip", "revolute", "trunk", f"{leg}_thigh", f"{xy} 0", 'lower="-1" upper="3"'),
                joint(
                    f"{leg}_knee", "revolute", f"{leg}_thigh", f"{leg}_calf", "0 0 -0.2", 'lower="-2.7" upper="-0.9"'
                ),
                joint(f"{leg}_ankle", "fixed", f"{leg}_calf", f"{leg}_foot", "0 0 -0.2"),
            ]
        path = tmp_path / "dog_description" / "urdf" / "dog.urdf"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'<?xml version="1.0"?>\n<robot name="dog">{"".join(parts)}{extra}</robot>')
        return path

    return write
