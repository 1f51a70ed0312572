"""The shipped skills, as a person plays with them."""

import numpy as np

from rl_ext.policy.controller import Controller
from rl_ext.runs.run_folder import open_run
from rl_ext.viewer.show import robot_playback


def played(name):
    return robot_playback(Controller.load(open_run(f"pretrained:{name}")))


def heights(playback, steps):
    return [playback.step() or playback.qpos[2] for _ in range(steps)]


def test_a_robot_that_is_knocked_over_gets_up_again():
    playback = played("g1-rise")
    first = heights(playback, 200)
    assert first[0] < 0.5 and first[-1] > 0.65
    playback.driver.push()
    then = heights(playback, 300)
    assert min(then) < 0.45 and then[-1] > 0.65 and playback.frame == 500


def test_the_robot_goes_to_a_point_that_was_moved_and_the_point_stays():
    playback = played("g1-touch")
    playback.move_point([1.2, -0.2, 0.9])
    heights(playback, 300)
    np.testing.assert_allclose(playback.point, [1.2, -0.2, 0.9], atol=1e-6)
    assert np.hypot(*(playback.qpos[:2] - playback.point[:2])) < 0.7
