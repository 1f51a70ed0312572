"""The statistics of scripts/compare_ppo.py, and its resuming."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

from rl_ext.algorithms.compat import IS_V6

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not IS_V6, reason="The suite runs on rsl-rl-lib 6.")]


@pytest.fixture(scope="module")
def suite():
    spec = importlib.util.spec_from_file_location("compare_ppo", Path(__file__).parents[2] / "scripts/compare_ppo.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def curve(scores, seconds_per_step=1.0):
    steps = np.arange(1.0, len(scores) + 1)
    return np.column_stack([steps, steps * seconds_per_step, scores])[None]


def test_savings_count_from_ppos_own_first_crossing(suite):
    ppo = curve([0, 1, 2, 6, 5, 4])  # It first has its final score at step 3.5.
    assert suite.savings(curve([1, 5, 9, 9, 9, 9], seconds_per_step=2), ppo) == pytest.approx([2, 1])
    assert suite.savings(curve([0, 1, 2, 3, 3, 3]), ppo).tolist() == [0, 0]


def test_the_interquartile_mean_ignores_outliers_and_resamples_within_each_task(suite):
    assert suite.iqm_interval([np.array([-100.0, 1, 3, 100])])[0] == 2
    assert suite.iqm_interval([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


def test_the_expected_length_is_that_of_simulated_episodes(suite):
    lengths = np.random.default_rng(0).geometric(0.05, 100_000).clip(max=30)
    assert suite.expected_length(np.array([0.05, 0.0]), 30) == pytest.approx([lengths.mean(), 30], rel=0.01)


def test_a_second_call_trains_only_what_is_missing(suite, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(suite, "POINTS", 3)
    small = {"tasks": ("Pendulum-v1",), "seeds": (1,), "gym_config": "host", "steps": 144, "envs": 2, "widths": (4,)}
    suite.main(tmp_path, arms=("ppo",), **small)
    (first,) = tmp_path.iterdir()
    written = first.stat().st_mtime_ns
    suite.main(tmp_path, arms=("ppo", "ours", "lag4"), plot=tmp_path / "curves.png", **small)
    assert first.stat().st_mtime_ns == written and len(list(tmp_path.iterdir())) == 4
    assert "| Pendulum-v1, host | 144 | lag4 | 1 |" in capsys.readouterr().out


def test_runs_that_stopped_count_by_their_median(suite):
    ppo = curve([0, 1, 2, 3, 4, 5])
    stopped = [curve([0, 5, *[np.nan] * 4]), curve([0, 0, 5, *[np.nan] * 3]), curve([0] * 6)]
    assert suite.savings(np.concatenate(stopped), ppo) == pytest.approx([2, 2])


def test_an_arm_stops_at_its_first_point_with_ppos_final_score(suite, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(suite, "POINTS", 6)
    small = {"tasks": ("Pendulum-v1",), "seeds": (1,), "gym_config": "host", "steps": 288, "envs": 2, "widths": (4,)}
    suite.main(tmp_path / "whole", arms=("ppo", "ours"), **small)
    suite.main(tmp_path / "stopped", arms=("ours", "ppo"), until_matched=True, **small)
    ((whole,), (stopped,)) = (suite.read(tmp_path / name).values() for name in ("whole", "stopped"))
    count = 1 + np.argmax(whole["ours"][0, :, 2] >= whole["ppo"][0, -1, 2])
    assert stopped["ours"][0, :count, 2].tolist() == whole["ours"][0, :count, 2].tolist()
    assert count < 6 and np.isnan(stopped["ours"][0, count:]).all()
    assert f"| {48 * count} | ours | 1 | stopped |" in capsys.readouterr().out
