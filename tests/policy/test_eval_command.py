"""What `rl-ext eval` tells, saves and compares."""

import json
import tracemalloc
from dataclasses import replace

import imageio_ffmpeg
import numpy as np
import pytest
import torch

from rl_ext import api, terms
from rl_ext.cli import main
from rl_ext.cli.replay import FailureReplay
from rl_ext.motion.sources import load_clips
from rl_ext.policy import progress, steering
from rl_ext.policy.controller import Controller
from rl_ext.policy.evaluate import score
from rl_ext.policy.trials import pose_errors
from rl_ext.runs.run_folder import open_run

TRACKER = "pretrained:g1-track"


def test_a_clip_that_floats_is_blamed_and_a_sound_one_is_not(scores, rl_ext, saved, jumping):
    args = [TRACKER, "--motion", jumping, saved("sound"), "--trials=3"]
    result = scores(*args)
    assert result["success"] == 0.5 and result["trials"] == 6
    assert result["clips"]["sound"]["failures"] == [] and not result["clips"]["sound"]["clip_at_fault"]
    clip = result["clips"]["jumping"]
    assert [(failure["seconds"], failure["rule"]) for failure in clip["failures"]] == [(0.4, "height")] * 3
    assert clip["clip_at_fault"]
    assert {"feet float", "teleport"} <= {problem["kind"] for problem in clip["problems"] if problem["failures_after"]}

    text = rl_ext("eval", *args)
    assert "jumping: 3 of 3 trials fail.\n  3 at 0.4 s: height of " in text
    assert "likely at fault" in text and "'feet float' at 0.4 to 2.0 s" in text
    assert "success 0.50 (0.19 to 0.81)" in text


def test_an_untrained_policy_fails_with_no_blame_on_the_clip(rl_ext, tiny_run):
    text = rl_ext("eval", tiny_run("g1-track"), "--trials=2")
    assert "walk: 2 of 2 trials fail." in text and "No fault of the clip" in text


def test_saved_rollouts_are_the_trials_that_were_scored(scores, saved, jumping, walk, g1, tmp_path):
    args = [TRACKER, "--motion", saved("sound"), jumping, "--trials=2"]
    result = scores(*args, "--rollouts", tmp_path / "new" / "rollouts")
    assert result == scores(*args)
    clips = {clip.name: clip for clip in load_clips([str(tmp_path / "new" / "rollouts")], g1)}
    durations = {name: clip.duration for name, clip in clips.items()}
    assert durations == {"jumping_0_failed": 0.4, "jumping_1_failed": 0.4, "sound_0": 2.0, "sound_1": 2.0}
    errors = [pose_errors(g1, clips[name].qpos[1:], walk.qpos[1:]).world for name in ("sound_0", "sound_1")]
    assert 1000 * np.mean(errors) == pytest.approx(result["clips"]["sound"]["world_mm"], rel=1e-4)


def test_a_clips_name_cannot_lead_its_rollouts_out_of_their_folder(walk, tmp_path):
    (tmp_path / "rollouts").mkdir()
    clip = replace(walk, name="../walk", qpos=walk.qpos[:5])
    score(open_run(TRACKER), [clip], 1, 0, lambda recording: recording.save(tmp_path / "rollouts"))
    assert [path.parent.name for path in tmp_path.rglob("*.npz")] == ["rollouts"]


def test_the_replay_shows_the_failing_trial_as_it_breaks_its_rule(tiny_run, walk, g1):
    replays = []
    result, _ = score(open_run(str(tiny_run("g1-track"))), [walk], 4, 0, lambda r: replays.append(FailureReplay(r)))
    (replay,) = replays
    first = result["clips"]["walk"]["failures"][0]
    assert first["rule"] == "height"
    shots = [
        (pose_errors(g1, replay.qpos[None], replay.ghost[None]).height[0], replay.caption()) for _ in replay.tour()
    ]
    broken = next(frame for frame, (height, _) in enumerate(shots) if height > 0.25)
    assert broken == round(50 * first["seconds"]) < len(shots) - 25
    assert f"height of {first['body']}" in shots[broken][1] and "Failed" not in shots[broken - 1][1]


@pytest.mark.slow
def test_one_flag_films_the_first_failure(scores, saved, jumping, tmp_path):
    scores(TRACKER, "--motion", saved("sound"), jumping, "--trials=1", "--video", tmp_path / "failure.mp4")
    _, seconds = imageio_ffmpeg.count_frames_and_secs(tmp_path / "failure.mp4")
    assert seconds == pytest.approx(0.4 + 1, abs=0.1)


def test_with_no_failure_there_is_no_film_and_a_notice(saved, tmp_path, capsys):
    main(["eval", TRACKER, "--motion", str(saved("sound")), "--trials=1", "--video", str(tmp_path / "failure.mp4")])
    assert "No trial failed" in capsys.readouterr().err
    assert not (tmp_path / "failure.mp4").exists()


def test_a_walker_obeys_and_sways_within_short_windows(scores, tmp_path):
    result = scores("pretrained:g1-prior", "--trials=1", "--rollouts", tmp_path / "rollouts")
    assert result["success"] == result["stayed_up"] == 1
    assert result["command_low"] == [-0.3, -0.3, -0.8] and result["command_high"] == [1.0, 0.3, 0.8]

    # The same errors from the saved path alone, by differences of its positions.
    qpos = np.load(tmp_path / "rollouts" / "trial_0.npz")["qpos"].astype(float)
    yaw = np.unwrap(2 * np.arctan2(qpos[:, 6], qpos[:, 3]), period=2 * np.pi)
    speed = 50 * np.diff(qpos[:, 0] + 1j * qpos[:, 1]) * np.exp(-1j * yaw[1:])
    commands = np.random.default_rng(0).uniform(result["command_low"], result["command_high"], (4, 3))
    errors = speed.reshape(4, 10, 25).mean(2)[:, 4:] - (commands[:, :1] + 1j * commands[:, 1:2])
    assert result["speed_error"] == pytest.approx(np.abs(errors.mean(1)).mean(), abs=0.004)
    assert result["window_speed_error"] == pytest.approx(np.abs(errors).mean(), abs=0.004)
    assert result["window_speed_error"] > result["speed_error"] + 0.008


def test_a_robot_that_stays_up_but_ignores_its_command_is_no_success(scores, monkeypatch):
    step = Controller.step

    def deaf(self, qpos, qvel, memory, command):
        return step(self, qpos, qvel, memory, torch.zeros_like(command))

    monkeypatch.setattr(Controller, "step", deaf)
    result = scores("pretrained:g1-velocity", "--trials=2")
    assert result["stayed_up"] == 1 and result["success"] == 0
    assert {failure["rule"] for failure in result["failures"]} == {"speed"}


def test_any_other_task_fails_by_its_own_terminations(scores, tmp_path):
    recipe = api.recipe("g1-velocity", num_envs=4, iterations=1, steps_per_env=4)
    task = terms.TaskCfg(
        observations={"up": terms.Up()},
        rewards={"tilt": terms.Upright(weight=1.0, scale=0.2)},
        terminations={"upside_down": terms.Tilted(limit=1.9), "crouch": terms.TooLow(share=0.9)},
    )
    run = api.train(replace(recipe, task=task), out=tmp_path / "run", device="cpu", threads=1)
    result = scores(run.path, "--trials=2", "--rollouts", tmp_path / "rollouts", "--plot", tmp_path / "plot.svg")
    assert result["success"] == 0 and [failure["rule"] for failure in result["failures"]] == ["crouch"] * 2
    first = result["failures"][0]
    heights = np.load(tmp_path / "rollouts" / f"trial_{first['trial']}_failed.npz")["qpos"][:, 2]
    assert np.flatnonzero(heights < 0.9 * 0.76).tolist() == [round(50 * first["seconds"])]


def test_several_runs_score_as_each_does_alone(scores, rl_ext, tiny_run, saved, tmp_path):
    tracker, walker, gym = (str(tiny_run(name)) for name in ("g1-track", "g1-velocity", "gym"))
    motion = ["--motion", saved("sound")]
    together = scores(TRACKER, tracker, walker, gym, *motion, "--trials=2")
    assert list(together) == ["runs"] and list(together["runs"]) == [TRACKER, tracker, walker, gym]
    assert together["runs"][tracker] == scores(tracker, *motion, "--trials=2")
    assert together["runs"][walker] == api.load(walker).evaluate(trials=2)

    text = rl_ext("eval", TRACKER, tracker, walker, gym, *motion, "--trials=2", "--plot", tmp_path / "runs.png")
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert "success 1.00 (0.34 to 1.00) 0.00 (0.00 to 0.66) 0.00 (0.00 to 0.66)" in rows
    assert "success on sound 1.00 (0.34 to 1.00) 0.00 (0.00 to 0.66)" in rows
    assert (tmp_path / "runs.png").read_bytes().startswith(b"\x89PNG")


def test_runs_on_different_clips_get_a_notice_and_a_folder_each(tiny_run, saved, tmp_path, capsys):
    recipe = api.recipe("g1-track", motion=[saved("sound")], num_envs=4, iterations=1, steps_per_env=4)
    other = api.train(recipe, out=tmp_path / "g1-track", device="cpu", threads=1)
    main(["eval", str(tiny_run("g1-track")), str(other.path), "--trials=1", "--rollouts", str(tmp_path / "rollouts")])
    assert "different clips" in capsys.readouterr().err
    files = sorted(path.relative_to(tmp_path / "rollouts").as_posix() for path in tmp_path.glob("rollouts/*/*"))
    assert files == ["1_g1-track/walk_0_failed.npz", "2_g1-track/sound_0_failed.npz"]


def test_mistakes_are_refused_before_any_trial(refusal, tiny_run, tmp_path, monkeypatch):
    walker, gym = tiny_run("g1-velocity"), tiny_run("gym")
    monkeypatch.delattr(steering, "steer")
    (tmp_path / "mine.mp4").write_text("precious")
    assert "Name a run" in refusal("eval")
    assert "named twice" in refusal("eval", walker, walker)
    assert "missing" in refusal("eval", walker, tmp_path / "missing")
    assert "Drop --motion" in refusal("eval", walker, gym, "--motion", "builtin:walk")
    assert "Drop --env-id" in refusal("eval", walker, gym, "--env-id", "Acrobot-v1")
    assert "exists" in refusal("eval", walker, "--video", tmp_path / "mine.mp4")
    assert "not an empty folder" in refusal("eval", walker, "--rollouts", tmp_path)
    assert "no folder" in refusal("eval", walker, "--plot", tmp_path / "absent" / "plot.png")
    assert "gym run" in refusal("eval", gym, "--video", tmp_path / "new.mp4")
    assert "gym run" in refusal("eval", gym, "--rollouts", tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.mp4"]


def test_progress_goes_to_standard_error(saved, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    main(["eval", TRACKER, "--motion", str(saved("a")), str(saved("b")), "--trials=1", "--json"])
    out, err = capsys.readouterr()
    assert json.loads(out)["success"] == 1
    shares = [int(line.split()[2].rstrip("%,")) for line in err.splitlines() if line.startswith(f"Scoring {TRACKER}")]
    assert shares == sorted(shares) and set(shares) == set(range(100))


def test_memory_does_not_grow_with_steps_times_trials(walk):
    checkpoint = open_run(TRACKER)
    held = []

    def peak(frames):
        tracemalloc.start()
        clip = replace(walk, qpos=walk.qpos[:frames])
        score(checkpoint, [clip], 64, 0, lambda recording: held.append(tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
        return held[-1]

    peak(3)  # Fills the caches.
    short = peak(34)
    assert peak(98) - short < 64 * 64 * 36  # A quarter of what those further poses would take.
