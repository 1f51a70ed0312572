import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "second_engine.py"


@pytest.mark.slow
def test_the_pretrained_tracker_walks_in_pybullet():
    pytest.importorskip("pybullet")
    command = [sys.executable, SCRIPT, "pretrained:g1-track", "--motion", "builtin:walk", "--trials", "1"]
    scores = json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    assert scores["success"] == 1
    assert scores["relative_mm"] < 35
