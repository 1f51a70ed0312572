"""The playbacks and the player, with nothing drawn."""

import os
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from rl_ext import api
from rl_ext.motion.reference import Reference
from rl_ext.motion.sources import load_clips
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout, on_the_floor
from rl_ext.runs.checkpoint import write_checkpoint
from rl_ext.runs.run_folder import RunFolder, open_run
from rl_ext.viewer import native
from rl_ext.viewer import player as player_module
from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.follower import Follower
from rl_ext.viewer.gym_playback import GymPlayback
from rl_ext.viewer.playback import ClipPlayback, CommandPlayback, TrackerPlayback, tracking_errors
from rl_ext.viewer.player import Player


@pytest.fixture(scope="module")
def walk(g1):
    return load_clips(["builtin:walk"], g1)[0]


@pytest.fixture
def controller(tiny_run):
    return lambda recipe: Controller.load(open_run(str(tiny_run(recipe))))


def test_the_player_keeps_time_at_each_speed_and_stands_still_when_paused(g1, walk):
    player = Player(ClipPlayback(g1, [walk.resampled(32)]))
    for speed, frame in ((1, 32), (0.25, 40), (2, 104)):
        player.speed = speed
        for _ in range(16):
            player.tick(1 / 16)
        assert player.playback.frame == frame
    player.ask(player.step_once)
    assert player.tick(0.1)
    assert not player.tick(0.1)
    assert player.playback.frame == 105


class FakeClock:
    def __init__(self):
        self.now = 1000.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(("fps", "speed", "drawing"), [(50, 1, 0), (50, 1, 0.08), (24, 1, 0.01), (120, 0.25, 0.02)])
def test_play_keeps_real_time_however_long_drawing_takes(g1, walk, monkeypatch, fps, speed, drawing):
    clock = FakeClock()
    monkeypatch.setattr(player_module, "time", clock)
    player = Player(ClipPlayback(g1, [walk.resampled(fps)]))
    player.speed = speed
    ticks = player.ticks()
    next(ticks)  # The first picture, from which time counts.
    began = clock.now
    draws = 0
    for _ in ticks:
        if clock.now - began >= 3:
            break
        clock.sleep(drawing)
        draws += 1
    assert player.playback.frame / fps == pytest.approx(speed * (clock.now - began), abs=1.001 / fps)
    assert draws == pytest.approx(3 / max(drawing, 1 / 30), abs=1.5)


def test_time_stands_still_while_nobody_watches(g1, walk, monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(player_module, "time", clock)
    player = Player(ClipPlayback(g1, [walk.resampled(50)]))
    for _ in player.ticks(watched=lambda: clock.now > 1060):
        if clock.now > 1061:
            break
    assert player.playback.frame == pytest.approx(50, abs=3)


def test_a_stalled_player_does_not_rush_to_catch_up(g1, walk):
    player = Player(ClipPlayback(g1, [walk]))
    player.tick(3.0)
    assert 0 < player.playback.frame * player.playback.dt < 0.2


def test_clips_play_their_own_frames_and_loop(g1, walk):
    short = replace(walk, name="a\x1b[2J\nb", qpos=walk.qpos[50:53], fps=30.0)
    playback = ClipPlayback(g1, [replace(walk, qpos=walk.qpos[:4]), short])
    np.testing.assert_array_equal([playback.qpos for _ in playback.tour()], [*walk.qpos[:4], *short.qpos])
    playback.step()
    np.testing.assert_array_equal(playback.qpos, short.qpos[0])
    assert playback.caption().isprintable()
    playback.step()
    assert playback.caption().endswith("0.03 of 0.07 s   frame 1 at 30 Hz")


def test_a_tracker_moves_as_in_eval_from_wherever_it_is_scrubbed(controller, walk):
    policy, reference = controller("g1-track"), Reference.of(walk)
    playback, rollout = TrackerPlayback(policy, [walk]), Rollout(policy, 1)
    playback.step()
    playback.seek(100)
    rollout.start(on_the_floor(rollout.world.robot, reference.qpos[100:101]), reference.qvel[100])
    for frame in range(100, 110):
        playback.step()
        rollout.step(reference=reference.window(frame))
    np.testing.assert_allclose(playback.qpos, rollout.sim.qpos[0], atol=1e-6)
    np.testing.assert_array_equal(playback.ghost, reference.qpos[110])
    assert len(playback.curves) == 10


def fallen(playback):
    """Play to the first fall, and return its frame."""
    return next(playback.frame for _ in playback.tour() if playback.driver.falls)


def test_a_fallen_tracker_is_counted_once_and_put_back_on_the_clip_a_second_later(controller, walk):
    playback = TrackerPlayback(controller("g1-track"), [walk])
    fallen(playback)
    assert playback.qpos[2] < 0.65 * playback.ghost[2]
    for _ in range(49):
        playback.step()
    assert playback.curves[-1][1] < 20 < 300 < playback.curves[-2][1]
    assert playback.driver.falls == 1


def test_a_fall_at_a_clips_very_end_counts_in_every_loop(controller, walk):
    policy = controller("g1-track")
    walk = walk.resampled(50)
    frames = fallen(TrackerPlayback(policy, [walk])) + 15
    playback = TrackerPlayback(policy, [replace(walk, qpos=walk.qpos[:frames])])
    for _ in range(2 * frames):
        playback.step()
    assert playback.driver.falls == 2


@pytest.mark.parametrize("seed", [1, 2])
def test_a_seed_replays_evals_trial_and_marks_its_failure(controller, walk, tiny_run, seed):
    scores = api.load(tiny_run("g1-track")).evaluate(trials=1, seed=seed)["clips"]["walk"]
    (failure,) = scores["failures"]
    playback = TrackerPlayback(controller("g1-track"), [walk], seed=seed)
    next(None for _ in playback.tour() if playback.failures)
    assert playback.caption().endswith(f"failed ({failure['rule']}, {failure['body']}) at {failure['seconds']:.2f} s")


def test_falls_and_marks_belong_to_one_clip_and_one_checkpoint(controller, walk, tiny_run):
    playback = TrackerPlayback(controller("g1-track"), [walk, walk])
    for change in (lambda: playback.choose_clip(1), lambda: playback.load(open_run(tiny_run("g1-track")))):
        fallen(playback)
        assert playback.failures
        change()
        assert (playback.driver.falls, playback.failures) == (0, {})


def test_only_the_world_error_sees_a_shift_or_a_turn(g1):
    shifted, turned, lifted = np.tile(g1.standing, (3, 1))
    shifted[:2], lifted[2] = (0.3, 0.4), lifted[2] + 0.1
    turned[3:7] = Rotation.from_euler("z", 1.0).as_quat(scalar_first=True)
    assert tracking_errors(g1, shifted, g1.standing) == pytest.approx((0, 500), abs=0.01)
    assert tracking_errors(g1, lifted, g1.standing) == pytest.approx((100, 100), abs=0.01)
    relative, world = tracking_errors(g1, turned, g1.standing)
    assert relative < 0.01 < 50 < world


def test_the_camera_keeps_up_with_the_robot_and_jumps_back_with_it(g1, walk):
    playback = ClipPlayback(g1, [walk])
    follower = Follower(playback)
    for _ in playback.tour():
        assert np.linalg.norm(follower.update()[:2] - playback.qpos[:2]) < 0.3
    playback.seek(playback.frame - 50)
    np.testing.assert_allclose(follower.update()[:2], playback.qpos[:2])


def test_the_camera_finds_the_robot_of_another_clip_while_no_time_passes(g1, walk):
    playback = ClipPlayback(g1, [walk, replace(walk, qpos=walk.qpos + np.eye(36)[1])])
    follower = Follower(playback)
    playback.choose_clip(1)
    np.testing.assert_allclose(follower.update()[:2], playback.qpos[:2])


def test_the_keys_steer_within_the_trained_range_and_push(controller):
    steered, pushed, left_alone = (CommandPlayback(controller("g1-velocity")) for _ in range(3))
    for key in [native.UP] * 20 + [native.RIGHT]:
        native.key_bindings(Player(steered))[0][key]()
    native.key_bindings(Player(pushed))[0][native.ENTER]()
    np.testing.assert_allclose(steered.command, [steered.high[0], 0, -0.2])
    for playback in (steered, pushed, left_alone):
        playback.step()
    assert not np.array_equal(steered.qpos, left_alone.qpos)
    assert np.linalg.norm(pushed.qpos[:2] - left_alone.qpos[:2]) > 0.005


def test_the_script_goes_every_way_within_the_trained_range(tiny_run):
    checkpoint = open_run(tiny_run("g1-velocity"))
    recipe = checkpoint.recipe.with_terms(commands={"command": {"high": (0.2, 0.1, 0.3)}})
    playback = CommandPlayback(Controller.load(replace(checkpoint, recipe=recipe)))
    commands = np.array([playback.command for _ in playback.tour()])
    assert (commands.max(0) > 0).all()
    assert (commands.max(0) <= (0.2, 0.1, 0.3)).all()
    assert recipe.task.commands["command"].low[0] <= commands.min() < 0


@mock.patch.dict(os.environ)  # Drawing sets variables, which other tests must not inherit.
def test_a_gym_tour_is_one_episode(tiny_run):
    playback = GymPlayback(open_run(str(tiny_run("gym"))))
    captions = [playback.caption() for _ in playback.tour()]
    assert captions[-1] == f"episode 1   return {len(captions) - 1}.0"  # CartPole pays 1 a step.
    playback.step()
    assert playback.caption() == f"episode 2   return 1.0   last return {len(captions) - 1}.0"
    playback.restart()
    assert playback.caption() == "episode 3   return 0.0"


class TestWhileTrainingRuns:
    @pytest.fixture(autouse=True)
    def watch(self, tiny_run, tmp_path):
        self.folder = RunFolder(shutil.copytree(tiny_run("g1-velocity"), tmp_path / "run"))
        self.first = self.folder.latest()
        playback = CommandPlayback(Controller.load(self.first))
        self.player = Player(playback, CheckpointChoice(self.first, follow=True))
        self.player.paused = True

    def train(self, *iterations):
        for iteration in iterations:
            weights = {name: torch.full_like(w, iteration) for name, w in self.first.data["actor_state_dict"].items()}
            self.folder.save({**self.first.data, "iter": iteration - 1, "actor_state_dict": weights}, best=False)
        self.player.tick(1.0)

    def choose(self, name):
        self.player.ask(lambda: self.player.choose_checkpoint(name))
        self.player.tick(0.0)

    def playing(self):
        return next(self.player.playback.driver.controller.parameters()).mean().item()

    def test_latest_keeps_up_and_the_robot_stays_where_it_is(self):
        self.player.step_once()
        qpos = self.player.playback.qpos
        self.train(5)
        assert self.playing() == 5
        assert self.player.status() == "iteration 5, falls 0"
        np.testing.assert_array_equal(self.player.playback.driver.qpos, qpos)

    def test_a_chosen_checkpoint_outlives_its_file(self):
        self.train(5, 6)
        self.choose("iteration_000000005")
        self.train(7, 8, 9)
        assert self.playing() == 5
        assert "iteration_000000005" in self.player.checkpoints.names()
        self.choose("iteration_000000006")
        assert "deleted iteration_000000006" in self.player.notice
        assert self.playing() == 5
        self.choose("latest")
        assert (self.playing(), self.player.notice) == (9, "")

    def test_a_damaged_checkpoint_is_reported_once_and_only_until_it_is_whole(self, capsys):
        self.train(5)
        (self.folder.path / "checkpoints" / "iteration_000000006.pt").write_bytes(b"cut")
        self.train()
        self.train()
        assert capsys.readouterr().err.count("is damaged") == 1
        assert self.playing() == 5
        assert "is damaged" in self.player.notice
        self.train(6)
        assert (self.playing(), self.player.notice) == (6, "")

    def test_a_checkpoint_of_another_task_is_refused(self, tiny_run):
        write_checkpoint(self.folder.path / "checkpoints" / "best.pt", open_run(str(tiny_run("gym"))).data)
        self.choose("best")
        assert "another task" in self.player.notice
        assert self.player.checkpoints.name == "latest"


@pytest.mark.parametrize("own_clips", [True, False])
def test_a_new_run_in_the_folder_is_announced_and_brings_its_clips(rl_ext, tiny_run, tmp_path, own_clips):
    folder = RunFolder(shutil.copytree(tiny_run("g1-track"), tmp_path / "run"))
    playback = TrackerPlayback(Controller.load(folder.latest()), folder.clips())
    player = Player(playback, CheckpointChoice(folder.latest(), follow=True, own_clips=own_clips))
    shutil.rmtree(folder.path)
    player.tick(1.0)
    tiny = "--iterations 1 --num-envs 8 --steps-per-env 4 --threads 1 --device cpu"
    rl_ext("train", "g1-track", "--motion", "builtin:stand", *tiny.split(), "--out", folder.path)
    player.tick(1.0)
    assert "has changed" in player.notice
    assert [clip.name for clip in playback.clips] == ["stand" if own_clips else "walk"]


@pytest.mark.parametrize(
    ("recipe", "knobs"), [("g1-track", set()), ("g1-tokens", set()), ("g1-steer", {"temperature", "top_p"})]
)
def test_only_sampling_settings_that_do_something_are_offered(controller, walk, recipe, knobs):
    policy = controller(recipe)
    playback = CommandPlayback(policy) if recipe == "g1-steer" else TrackerPlayback(policy, [walk])
    playback.step()
    assert set(playback.driver.sampling) == knobs
    assert len(playback.driver.latents) == policy.is_latent
    playback.restart()
    assert not playback.driver.latents


def test_sampling_settings_survive_a_change_of_checkpoint(controller, tiny_run):
    playback = CommandPlayback(controller("g1-steer"))
    playback.driver.controller.actor.temperature = 0.25
    playback.load(open_run(str(tiny_run("g1-steer"))))
    assert playback.driver.controller.actor.temperature == 0.25
