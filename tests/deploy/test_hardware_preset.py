import pytest
import torch

from rl_ext import api, terms
from rl_ext.errors import UsageError
from rl_ext.policy.controller import Controller
from rl_ext.runs.run_folder import open_run
from rl_ext.training.session import Session, place


@pytest.mark.parametrize("name", ["g1-track", "g1-velocity", "g1-prior"])
def test_no_hardware_policy_needs_odometry(hardware_run, name):
    assert not Controller.load(open_run(hardware_run(name))).needs_odometry


@pytest.mark.parametrize("more", [{}, {"odometry": False}])
def test_a_policy_with_odometry_loses_it_as_a_start_for_hardware(more):
    recipe = api.recipe("g1-velocity", init="pretrained:g1-velocity", hardware=True, device="cpu", **more)
    assert recipe.task.observations == api.recipe("g1-velocity", hardware=True, device="cpu").task.observations
    assert recipe.task.observations["root_lin_vel"].group == "privileged"
    assert recipe.robot == "g1"  # The stored G1 is older than its motors' figures.


def test_a_hardware_run_is_continued_with_its_task_unchanged(hardware_run):
    run = api.load(hardware_run("g1-track"))
    assert isinstance(run.recipe.task.commands["reference"], terms.ReferenceFromStanding)
    for more in ({}, {"hardware": True}, {"odometry": False}):
        assert api.recipe("g1-track", init=run, device="cpu", **more).task == run.recipe.task


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("g1-tokens", {"hardware": True, "init": "pretrained:g1-track"}, "trained without --hardware"),
        ("g1-steer", {"hardware": True, "init": "pretrained:g1-prior"}, "trained without --hardware"),
        ("gym", {"hardware": True}, "has no robot"),
        ("g1-velocity", {"plain_layout": True}, "layout of g1-track"),
    ],
)
def test_a_switch_that_cannot_hold_is_refused(name, changes, cause):
    with pytest.raises(UsageError, match=cause):
        api.recipe(name, device="cpu", **changes)


def test_a_start_keeps_its_clock_and_scales_new_history_as_the_newest_frame(tmp_path):
    recipe = api.recipe("g1-velocity", init="pretrained:g1-velocity", hardware=True, device="cpu", num_envs=8)
    actor = Session.open(recipe, tmp_path, False, place(recipe, "cpu", None, 1)).make_runner(log=False).alg.actor
    new = actor.state_dict()
    old = open_run("pretrained:g1-velocity").data["actor_state_dict"]
    speeds = 4 * 3 + 29 + 4 * 3  # After the tilt's frames, the angles and the gyro's frames.
    assert torch.equal(
        new["obs_normalizer._std"][0, speeds : speeds + 58], old["obs_normalizer._std"][0, 35:64].repeat(2)
    )
    assert not new["mlp.0.weight"][:, speeds : speeds + 29].any()
    assert torch.equal(new["mlp.0.weight"][:, -3:-1], old["mlp.0.weight"][:, -2:])
