"""Runs that earlier releases wrote. Never edit or regenerate the files in tests/stored."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from rl_ext.configs import RECIPES
from rl_ext.policy.controller import Controller
from rl_ext.runs.run_folder import open_run

STORED = sorted(path.parent for path in (Path(__file__).parents[1] / "stored").glob("*/*/run.json"))


def test_every_recipe_has_a_stored_run():
    assert {path.name for path in STORED} == set(RECIPES)


@pytest.mark.parametrize("run", STORED, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_acts_as_it_did_and_resumes(run, rl_ext, tmp_path):
    checkpoint = open_run(str(run))
    if run.name != "gym":
        with np.load(run / "behaviour.npz") as stored:
            *inputs, targets = map(torch.from_numpy, stored.values())
        torch.testing.assert_close(Controller.load(checkpoint)(*inputs)[0], targets, atol=1e-4, rtol=0)
    copy = shutil.copytree(run, tmp_path / "run")
    rl_ext("train", run.name, "--resume", "--iterations=1", "--device=cpu", "--threads=1", "--out", copy)
    assert open_run(str(copy)).iteration == checkpoint.iteration + 1
