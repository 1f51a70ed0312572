"""The manual's commands and links."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rl_ext.runs.run_folder import open_run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def shrunk(line):
    """Return a command's arguments, with a budget that a test can afford."""
    args = shlex.split(re.sub(r"--minutes \S+", "--minutes 0.001", line))
    return args + ["--num-envs=4", "--device=cpu"] * ("--minutes" in args and "--resume" not in args)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["training.md", "export.md", "your-robot.md", "world-model.md", "skills.md"])
def test_a_pages_commands_and_code_run_in_order(page, rl_ext, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for program, *args in map(shrunk, "".join(blocks(page, "sh")).splitlines()):
        if program == "rl-ext":
            assert rl_ext(*args)
        else:
            assert program == "torchrun"
            loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
            args.remove("--standalone")
            subprocess.run([sys.executable, "-m", "torch.distributed.run", *loopback, *args], check=True)
            spent = open_run("runs/two-ranks").data["progress"]
            assert spent["steps"] == 2 * 4 * 8 * spent["iterations"] > 0
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
