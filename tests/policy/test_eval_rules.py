"""The rules that fail a trial, on poses and speeds whose verdict is known."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import binomtest

from rl_ext.cli.scores import diagnosis
from rl_ext.motion.checks import Problem
from rl_ext.motion.reference import Reference
from rl_ext.policy.outcomes import Failure, Outcomes, blame, success_scores
from rl_ext.policy.plots import draw
from rl_ext.policy.steering import judge_obedience
from rl_ext.policy.trials import TrackingTally


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (1, 1), (0, 16), (13, 16), (16, 16), (90, 128)])
def test_the_interval_is_wilsons(successes, trials):
    interval = success_scores(successes, trials)["success_interval"]
    assert interval == pytest.approx(binomtest(successes, trials).proportion_ci(method="wilson"), abs=1e-6)
    assert 0 <= interval[0] <= successes / trials <= interval[1] <= 1


@pytest.mark.parametrize("block", [1, 7, 20])
def test_each_trial_fails_at_its_step_by_its_rule_and_at_its_body(g1, block):
    poses = np.tile(g1.standing, (20, 6, 1))  # [steps, trials, pose]
    poses[4:, 1, 7 + g1.joint_names.index("right_shoulder_pitch_joint")] = -2.5
    poses[9:, 2, 0] += 0.6
    poses[1:, 3, 1] += 0.6
    poses[14:, 3, 2] -= 0.3
    poses[11:, 4] = np.nan
    poses[:, 5, :3] += [0.4, 0, 0.2]  # Within every limit.
    diverged = np.isnan(poses[:, :, 0])
    tally = TrackingTally(g1, Reference(np.tile(g1.standing, (21, 1)), None), 6)
    for first in range(0, 20, block):
        tally.add(poses[first : first + block], diverged[first : first + block])

    scores = tally.scores()
    told = [(f["trial"], f["seconds"], f["rule"], f["fell"]) for f in scores["failures"]]
    assert told == [
        (3, 0.04, "drift", True),
        (1, 0.1, "height", True),
        (2, 0.2, "drift", False),
        (4, 0.24, "diverged", True),
    ]
    assert scores["failures"][1]["body"] == "right_wrist_yaw_link"
    assert scores["success"] == 2 / 6
    assert scores["success_ignoring_drift"] == 3 / 6
    assert scores["completed"] == pytest.approx((20 + 5 + 20 + 15 + 12 + 20) / 120)
    assert scores["diverged"] == 1


def test_a_trunk_that_tips_about_itself_breaks_the_rule_of_tilt(g1):
    wanted = g1.standing.copy()
    wanted[3:7] = Rotation.from_euler("y", 1.1).as_quat(scalar_first=True)
    tipped = wanted.copy()
    tipped[7 + g1.joint_names.index("waist_pitch_joint")] = 0.85
    tipped[7 + g1.joint_names.index("left_shoulder_pitch_joint")] -= 0.85
    tipped[7 + g1.joint_names.index("right_shoulder_pitch_joint")] -= 0.85
    tally = TrackingTally(g1, Reference(np.array([wanted, wanted]), None), 1)
    tally.add(tipped[None, None], np.zeros((1, 1), bool))
    assert tally.outcomes.failures == [Failure(0, 1, "tilt", "torso_link")]


def obedient_share(velocities_for, low=(-0.3, -0.3, -0.8), high=(1.0, 0.3, 0.8)):
    commands = np.random.default_rng(0).uniform(low, high, (4, 1000, 3))
    outcomes = Outcomes(1000)
    judge_obedience(outcomes, velocities_for(commands), commands, "pelvis")
    return outcomes.success()["success"], {failure.rule for failure in outcomes.failures}


def test_a_small_error_passes_and_an_ignored_command_fails():
    assert obedient_share(lambda commands: commands + np.array([0.12, -0.09, 0.1]))[0] > 0.99  # 0.15 m/s.
    assert obedient_share(np.zeros_like)[0] == 0
    assert obedient_share(lambda commands: commands * 0 + [0.44, 0, 0], (2, 0, 0), (3, 0, 0)) == (0, {"speed"})
    never_turns, rules = obedient_share(lambda commands: commands * [1, 1, 0])
    assert never_turns < 0.03 and rules == {"yaw_rate"}


def test_a_robot_that_is_told_to_stand_may_stand():
    assert obedient_share(lambda commands: commands + 0.04, (0, 0, 0), (0, 0, 0)) == (1, set())


def test_a_clip_is_blamed_only_for_failures_just_after_its_faults():
    floats = Problem("feet float", [(100, 150)], "", seconds=((2.0, 3.0),))
    ends = Problem("moving end", [(400, 400)], "", seconds=((8.0, 8.0),))

    def verdict(*steps):
        failures = [Failure(trial, step, "height", "pelvis") for trial, step in enumerate(steps)]
        found = blame([floats, ends], failures, trials=3)
        return found["clip_at_fault"], [problem["failures_after"] for problem in found["problems"]]

    assert verdict() == (False, [0, 0])
    assert verdict(110, 190, 300) == (True, [2, 0])
    assert verdict(50, 190, 300) == (False, [1, 0])
    assert verdict(190) == (False, [1, 0])
    assert verdict(400, 400, 400) == (False, [0, 0])


def failing_at(*seconds):
    outcomes = Outcomes(10)
    for trial, time in enumerate(seconds):
        outcomes.note("tilt", np.arange(10) == trial, round(50 * time), "pelvis")
    return outcomes.success() | outcomes.report(1000)


def test_the_worst_moments_are_told_and_the_rest_are_counted():
    assert list(diagnosis(failing_at(1, 3, 5, 7, 9, 15, 15.5, 16))) == [
        "8 of 10 trials fail.",
        "  1 at 1.0 s: tilt of pelvis",
        "  1 at 3.0 s: tilt of pelvis",
        "  1 at 5.0 s: tilt of pelvis",
        "  3 at 15.0 to 16.0 s: tilt of pelvis",
        "  2 at other times, which --json lists",
    ]


def test_the_plot_shows_the_trials_left():
    figure = draw({"a": failing_at(2, 5), "b": failing_at()}, {})
    (axes,) = (axes for axes in figure.axes if axes.get_ylabel() == "trials left, of 10")
    assert axes.lines[0].get_xydata().tolist() == [[0, 10], [2, 9], [5, 8], [20, 8]]
    assert axes.lines[1].get_xydata().tolist() == [[0, 10], [20, 10]]
