import json
from dataclasses import replace

import pytest

from rl_ext.motion.sources import load_clips


@pytest.fixture(scope="session")
def walk(g1):
    """The first two seconds of the built-in walk, at 50 fps."""
    clip = load_clips(["builtin:walk"], g1)[0].resampled(50)
    return replace(clip, qpos=clip.qpos[:101])


@pytest.fixture
def saved(walk, tmp_path):
    """Return a function that writes the walk as NAME.npz, after `edit` has changed its qpos in place."""

    def save(name, edit=lambda qpos: None):
        qpos = walk.qpos.copy()
        edit(qpos)
        replace(walk, qpos=qpos).save(tmp_path / f"{name}.npz")
        return tmp_path / f"{name}.npz"

    return save


@pytest.fixture
def jumping(saved):
    """A clip that is half a metre higher from 0.4 s on."""

    def lift(qpos):
        qpos[20:, 2] += 0.5

    return saved("jumping", lift)


@pytest.fixture
def scores(rl_ext):
    return lambda *args: json.loads(rl_ext("eval", *args, "--json"))
