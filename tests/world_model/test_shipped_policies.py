"""The pretrained policies that the world-model learner made."""

import pytest

from rl_ext import api, terms
from rl_ext.policy.controller import Controller
from rl_ext.runs.run_folder import open_run
from rl_ext.shipped import PRETRAINED


@pytest.mark.parametrize("name", ["g1-general", "g1-walker"])
def test_they_need_no_odometry(name):
    assert not Controller.load(open_run(f"pretrained:{name}")).needs_odometry


def test_all_shipped_weights_fit_in_40_mb():
    assert sum(path.stat().st_size for path in PRETRAINED.glob("*.pt")) < 40e6


def test_fine_tuning_the_general_tracker_keeps_its_skill_and_drops_its_corpus(tmp_path):
    recipe = api.recipe("g1-track", init="pretrained:g1-general", device="cpu", iterations=2, num_envs=8)
    assert (recipe.agent, recipe.motion) == ("world-model", ("builtin:walk",))
    assert recipe.task.commands["reference"] == terms.ReferenceFromStanding(failure_share=0.7)
    scores = api.train(recipe, out=tmp_path, device="cpu", threads=1).evaluate(trials=2)
    assert scores["success_ignoring_drift"] == 1 and scores["relative_mm"] < 25


@pytest.mark.slow
def test_the_walker_follows_commands_on_its_rough_ground():
    scores = api.load("pretrained:g1-walker").evaluate(trials=8)
    assert scores["stayed_up"] >= 0.75 and scores["speed_error"] < 0.12
