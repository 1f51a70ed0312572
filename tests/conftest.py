import functools
import shutil
import signal
import subprocess
import sys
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


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Return a function that installs a copy of the checkout, from a "wheel" or from "git", and gives its folder."""
    root = Path(__file__).parents[1]

    def run(*command, **options):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr

    def leftovers(folder, names):
        outputs = ["runs", "build", "*.egg-info"] if Path(folder) == root else []  # rl_ext/runs is source.
        return shutil.ignore_patterns(".*", *outputs)(folder, names)

    @functools.cache
    def make(source):
        folder = tmp_path_factory.mktemp(source)
        copy = shutil.copytree(root, folder / "copy", symlinks=True, ignore=leftovers)
        if source == "wheel":
            run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, copy)
            (package,) = folder.glob("*.whl")
        else:
            for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
                run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *command, cwd=copy)
            package = f"git+{copy.as_uri()}"
        site = folder / "site"
        run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, package)
        shutil.rmtree(copy)
        return site

    return make


@pytest.fixture(scope="session", autouse=True)
def _children_hear_signals():
    """Under nohup or in a shell's background these are ignored, which the processes of tests would inherit."""
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, lambda *_: None)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)
