import functools
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
TINY = ["--iterations", "1", "--num-envs", "8", "--steps-per-env", "4", "--threads", "1", "--device", "cpu"]
TEACHERS = {
    "g1-tokens": "g1-track",
    "g1-prior": "g1-tokens",
    "g1-steer": "g1-prior",
    "g1-vae": "g1-track",
    "g1-vae-steer": "g1-vae",
}


@pytest.fixture(scope="session")
def teachers():
    """The recipe whose run each latent recipe starts from."""
    return TEACHERS


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "judge.py").exists():
        pytest.skip("needs the reference model and clips in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def g1():
    from rl_ext.tasks.robots import load_robot

    return load_robot()


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """Return a function from a recipe's name to a one-iteration run of it, which tests must not change."""
    from rl_ext.cli import main
    from rl_ext.configs import RECIPES

    @functools.cache
    def make(name):
        out = tmp_path_factory.mktemp("runs") / name
        init = [f"--init={make(TEACHERS[name])}"] if name in TEACHERS else []
        motion = ["--motion", "builtin:walk"] if getattr(RECIPES[name](), "motion", None) else []
        main(["train", name, *TINY, *init, *motion, "--out", str(out)])
        return out

    return make


@pytest.fixture
def rl_ext(capsys):
    """Run the command line in this process, and return its standard output."""
    from rl_ext.cli import main

    def run(*args):
        capsys.readouterr()
        main([str(arg) for arg in args])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(rl_ext, capsys):
    """Run a command that must fail, and return its message."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            rl_ext(*args)
        assert stop.value.code not in (0, None)
        return capsys.readouterr().err

    return run
