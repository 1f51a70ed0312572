import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter

from rl_ext.cli.train import open_session
from rl_ext.motion.sources import load_clips
from rl_ext.runs.run_folder import RunFolder, open_run
from rl_ext.sim.native import NativeSim

SMALL = ["--num-envs=8", "--steps-per-env=4", "--threads=1", "--device=cpu"]


def weights(run):
    return open_run(str(run)).data["actor_state_dict"]


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(condition, job):
    while not condition():
        assert job.poll() is None, job.communicate()
        time.sleep(0.05)


@pytest.mark.slow
def test_a_short_seeded_run_really_learns(rl_ext, tiny_run, tmp_path):
    rl_ext("train", "g1-track", "--iterations=200", "--device=cpu", "--threads=1", "--out", tmp_path)
    events = EventAccumulator(str(tmp_path)).Reload()
    failures = sum(torch.tensor([e.value for e in events.Scalars(f"End/{c}")]) for c in ("height", "rotation", "drift"))
    assert failures[-20:].mean() < 0.6 * failures[10:30].mean()
    before, after = (json.loads(rl_ext("eval", run, "--json")) for run in (tiny_run("g1-track"), tmp_path))
    assert after["completed"] > 1.5 * before["completed"]


def test_a_short_seeded_gym_run_really_learns(rl_ext, tmp_path):
    rl_ext("train", "gym", "--env-id=CartPole-v1", "--iterations=60", "--threads=1", "--out", tmp_path)
    assert json.loads(rl_ext("eval", tmp_path, "--json"))["mean_return"] > 200


@pytest.mark.parametrize("critic", ["--algorithm.use-critic", "--algorithm.no-use-critic"])
def test_gym_takes_an_estimator_without_replay_from_one_flag(rl_ext, tmp_path, critic):
    rl_ext("train", "gym", *SMALL, "--algorithm.estimator=monte_carlo", critic, "--iterations=1", "--out", tmp_path)
    assert open_run(str(tmp_path)).data["rl_ext"]["settings"]["replay_rollouts"] == 1


@pytest.mark.parametrize("flag", ["--init=pretrained:g1-track", "--overlap"])
def test_a_trained_or_lagging_tracker_learns_at_a_lower_rate(tmp_path, flag):
    new, other = (open_session(["g1-track", "--device=cpu", f"--out={tmp_path}", *f]).recipe for f in ([], [flag]))
    assert other.algorithm.learning_rate == new.algorithm.learning_rate / 2
    assert other.algorithm.critic_boost == 1 < new.algorithm.critic_boost
    assert (other.max_kl, other.num_envs, other.steps_per_env) == (new.max_kl / 2, 256, 16)


def test_normalisers_see_the_end_of_a_large_rollout(tmp_path):
    flags = ["--num-envs=512", "--steps-per-env=3", "--iterations=1", "--device=cpu", f"--out={tmp_path}"]
    session = open_session(["g1-velocity", *flags])
    runner = session.make_runner(log=False)
    list(runner.iterations())
    actor = runner.alg.actor
    seen = torch.cat([runner.alg.storage.obs[group][1:3] for group in actor.obs_groups], -1)
    torch.testing.assert_close(actor.obs_normalizer.mean, seen.mean((0, 1)))


@pytest.mark.parametrize("extra", [["--no-overlap"], ["--overlap"]])
def test_a_seed_gives_the_same_weights(rl_ext, tmp_path, extra):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        rl_ext("train", "g1-track", *SMALL, *extra, "--iterations=6", "--seed", seed, "--out", tmp_path / name)
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert not same(weights(tmp_path / "a"), weights(tmp_path / "c"))


def test_a_moved_run_needs_nothing_else_and_resumes_whole(rl_ext, g1, tmp_path):
    clip, first, run = tmp_path / "my walk.npz", tmp_path / "first", tmp_path / "moved"
    load_clips(["builtin:walk"], g1)[0].resampled(29.9).save(clip)
    printed = rl_ext("train", "g1-track", *SMALL, "--iterations=3", "--motion", clip, "--out", first)
    assert "Result" in printed and f"play {first}" in printed
    clip.unlink()
    first.rename(run)
    report = json.loads(rl_ext("eval", run, "--json"))
    assert report["iteration"] == 3 and list(report["clips"]) == ["my walk"]

    stored = open_run(str(run)).data
    session = open_session(["g1-track", "--resume", "--threads=1", "--device=cpu", f"--out={run}"])
    restored = session.make_runner(log=False).state()
    for name in ("actor_state_dict", "critic_state_dict", "statistics", "random_state"):
        torch.testing.assert_close(restored[name], stored[name], atol=0, rtol=0)
    torch.testing.assert_close(restored["optimizer_state_dict"], stored["optimizer_state_dict"], atol=0, rtol=0)

    rl_ext("train", "g1-track", "--resume", "--out", run)  # At its limit, so nothing may change.
    assert json.loads(rl_ext("eval", run, "--json")) == report
    rl_ext("train", "g1-track", "--resume", "--iterations=2", "--out", run)
    assert open_run(str(run)).iteration == 5


def test_minutes_end_the_run_and_drive_the_learning_rate(rl_ext, tmp_path):
    rl_ext("train", "gym", "--minutes=0.02", "--num-envs=2", "--threads=1", "--out", tmp_path)
    assert open_run(str(tmp_path)).data["progress"]["seconds"] >= 1.2
    session = open_session(["gym", "--minutes=10", "--algorithm.learning-rate=0.01", f"--out={tmp_path / 'b'}"])
    runner = session.make_runner(log=False)
    runner.progress.seconds = 450
    assert next(runner.iterations())["Optimizer/learning_rate"] == pytest.approx(0.01 * (0.05 + 0.95 / 2))


@pytest.mark.parametrize(("max_kl", "share"), [(1e-12, 1.03**-2), (1e6, 1.0)])
def test_the_learning_rate_is_held_back_while_the_kl_is_above_its_limit(tmp_path, max_kl, share):
    flags = [f"--max-kl={max_kl}", "--iterations=100", "--algorithm.learning-rate=0.01", f"--out={tmp_path}"]
    session = open_session(["g1-track", *SMALL, *flags])
    updates = session.make_runner(log=False).iterations()
    rates = [next(updates)["Optimizer/learning_rate"] for _ in range(3)]
    assert rates[0] == 0.01 and rates[2] == pytest.approx(0.01 * share)


def test_the_critics_boost_fades_with_the_iterations_that_the_run_has_spent(tmp_path):
    session = open_session(["g1-track", *SMALL, "--algorithm.critic-boost=9", f"--out={tmp_path}"])
    runner = session.make_runner(log=False)
    state = runner.state()
    for spent, factor in ((0, 9), (65, 3), (130, 1), (500, 1)):
        runner.restore(state | {"progress": state["progress"] | {"iterations": spent}})
        assert runner.alg.rates.critic_factor(runner.alg.settings) == pytest.approx(factor)


def test_a_run_that_holds_the_kl_factor_only_in_its_progress_resumes_at_that_share(tmp_path):
    flags = ["--iterations=100", "--algorithm.learning-rate=0.01", f"--out={tmp_path}"]
    runner = open_session(["g1-track", *SMALL, *flags]).make_runner(log=False)
    state = runner.state()
    del state["rl_ext"]["rates"]
    runner.restore(state | {"progress": state["progress"] | {"kl_factor": 0.25}})
    assert next(runner.iterations())["Optimizer/learning_rate"] == pytest.approx(0.0025)


def test_init_starts_from_the_weights_and_takes_their_shape(rl_ext, tmp_path):
    rl_ext(
        "train", "g1-track", *SMALL, "--iterations=1", "--actor.hidden-dims=7", "--no-odometry", f"--out={tmp_path}/a"
    )
    session = open_session(["g1-track", *SMALL, f"--init={tmp_path}/a", f"--out={tmp_path}/b"])
    task = session.recipe.task
    assert task.observations["root_lin_vel"].group == "privileged" and "drift" not in task.observations
    assert task.randomizations["sensor_noise"].scale > 0 and task.randomizations["action_lag"].share > 0
    assert same(weights(tmp_path / "a"), session.make_runner(log=False).alg.actor.state_dict())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["g1-trak"], "Choose from: g1-track"),
        (["--minutes=1"], "Name a recipe"),
        (["g1-track", "--minuts=1"], "Did you mean 'minutes'?"),
        (["g1-track", "--minutes=0"], "--minutes must be above 0"),
        (["g1-track", "--minutes=nan"], "finite"),
        (["g1-track", "--minutes=inf"], "finite"),
        (["g1-track", "--seed=-1"], "--seed"),
        (["g1-track", "--num-envs=100000000"], "Lower --num-envs"),
        (["g1-track", "--motion=absent.npz"], "absent.npz"),
        (["g1-track", "--motion", __file__], "test_train_command.py"),
        (["g1-track", "--robot=absent.toml"], "absent.toml"),
        (["g1-track", "--algorithm.gamma=1.5"], "gamma"),
        (["g1-track", "--algorithm.c-bar=2"], "c_bar"),
        (["g1-track", "--algorithm.num-mini-batches=0"], "num_mini_batches"),
        (["g1-track", "--actor.hidden-dims=0"], "hidden_dims"),
        (["g1-track", "--init-std=0"], "init_std"),
        (["g1-track", "--env.friction", "1", "0.5"], "friction"),
        (["g1-track", "--device=cuda", "--backend=native"], "--device c"),
        (["g1-track", "--resume"], "no run to resume"),
        (["g1-track", "--init=pretrained:nothing"], "There is no pretrained:nothing"),
        (["g1-track", "--overlap", "--algorithm.estimator=group"], "--overlap"),
        (["g1-velocity", "--motion=builtin:walk"], "Drop --motion"),
        (["g1-velocity", "--fps=60"], "--fps"),
        (["g1-velocity", "--env.mass-spread=10"], "'torso_link', of 7.82 kg, a mass of -2.18 kg"),
        (["g1-velocity", "--env.episode-seconds=1e30"], "episode_seconds"),
        (["g1-velocity", "--env.sim.substeps=1000000000"], "substeps"),
        (["g1-velocity", "--task.rewards.tlit", "None"], "Did you mean 'tilt'?"),
        (["g1-velocity", "--task.rewards.tilt.wieght=2"], "Did you mean 'task.rewards.tilt.weight'?"),
        (["g1-velocity", "--task.rewards.new.kind=rl_ext:Uprigt"], "Did you mean 'rl_ext:Upright'?"),
        (["g1-velocity", "--task.rewards.new.kind=rl_ext:Friction"], "is a randomization"),
        (["g1-velocity", "--task.rewards.new.kind=os:system"], "--import"),
        (["g1-velocity", "--task.rewards.new.kind=rl_ext:TrackJoints"], "The reward 'new': It follows clips"),
        (["g1-velocity", "--task.max-drift=1"], "drift"),
        (["g1-velocity", "--presets=hilly"], "There is no preset 'hilly'"),
        (["g1-velocity", "--num-envs"], "num_envs needs a number"),
        (["g1-velocity", "--import=absent.py"], "absent.py"),
        (["g1-velocity", "--init=pretrained:g1-track"], "is a g1-track run"),
        (["g1-track", "--init=pretrained:g1-track", "--actor.activation=relu"], "need actor.activation = elu"),
        (["g1-track", "--presets=rough"], "flat floor"),
        (["--config=absent.toml"], "absent.toml"),
        (["gym", "--no-odometry"], "no robot"),
        (["gym", "--robot=g1"], "robot"),
        (["g1-prior"], "starts from a g1-tokens run"),
        (["gym", "--env-id=Nothing-v0"], "Nothing"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(refusal, tmp_path, args, message):
    assert message in refusal("train", *args, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_existing_run_is_never_overwritten(refusal, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run("g1-track"), tmp_path / "run")
    before = contents(run)
    assert "already holds a run" in refusal("train", "g1-track", "--out", run)
    assert "not a g1-velocity run" in refusal("train", "g1-velocity", "--resume", "--out", run)
    assert "actor.hidden_dims" in refusal("train", "g1-track", "--resume", "--actor.hidden-dims=3", "--out", run)
    assert "other motions" in refusal("train", "g1-track", "--resume", "--motion=builtin:gaits", "--out", run)
    assert "is a g1-track run" in refusal("train", "g1-prior", "--init", run, "--out", tmp_path / "new")
    with RunFolder(run).locked():
        assert "Another job" in refusal("train", "g1-track", "--resume", "--iterations=1", "--out", run)
    assert contents(run) == before


def test_episodes_that_all_end_at_once_are_explained(rl_ext, capsys, g1, tmp_path):
    from rl_ext.cli import main

    main(["train", "g1-track", *SMALL, "--iterations=2", "--task.max-drift=1e-5", f"--out={tmp_path}"])
    assert "Nearly every episode ends at once, mostly by drift" in capsys.readouterr().err


@pytest.mark.parametrize("kill", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_killed_run_resumes(rl_ext, tmp_path, kill):
    command = ["train", "gym", "--num-envs=2", "--threads=1", "--save-iterations=1", f"--out={tmp_path}"]
    job = subprocess.Popen([sys.executable, "-m", "rl_ext", *command], stdout=-1, stderr=-1, text=True)
    wait_for(lambda: len(RunFolder(tmp_path).checkpoints()) >= 3, job)
    job.send_signal(kill)
    output, errors = job.communicate()
    assert "Traceback" not in errors and (kill == signal.SIGKILL or "--resume" in output)
    reached = open_run(str(tmp_path)).iteration
    rl_ext(*command, "--resume", "--iterations=1")
    assert open_run(str(tmp_path)).iteration == reached + 1


def test_a_chain_runs_every_stage_and_resumes_where_it_stopped(rl_ext, refusal, tiny_run, tmp_path):
    chain = ["chain", "tokens", "--device=cpu", "--out", tmp_path]
    rl_ext(*chain, "--init", tiny_run("g1-track"), "--motion=builtin:walk", "--minutes=0.001", "--num-envs=8")
    assert "already holds a chain" in refusal(*chain)
    assert "is complete" in refusal(*chain, "--resume")
    first = contents(tmp_path / "g1-tokens")
    for stage in ("g1-prior", "g1-steer"):
        shutil.rmtree(tmp_path / stage)
    rl_ext(*chain, "--resume")
    assert contents(tmp_path / "g1-tokens") == first
    assert [clip.name for clip in RunFolder(tmp_path / "g1-prior").clips()] == ["walk"]
    decoder = {name: value for name, value in weights(tmp_path / "g1-tokens").items() if name.startswith("decoder")}
    del decoder["decoder.inputs.frozen"]  # A flag that the hand-over sets.
    assert decoder and same(decoder, weights(tmp_path / "g1-steer"))


def test_a_disk_that_fills_under_the_logs_gets_one_message(refusal, rl_ext, monkeypatch, tmp_path):
    write = RecordWriter.write
    room = iter(range(30))

    def until_full(writer, data):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")
        write(writer, data)

    command = ["train", "gym", *SMALL, "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(RecordWriter, "write", until_full)
        message = refusal(*command, "--iterations=1000")
    assert f"Cannot write in {tmp_path}: No space left on device" in message and "--resume" in message
    assert "Traceback" not in message
    rl_ext(*command, "--resume", "--iterations=1")


def test_a_run_that_keeps_overflowing_is_saved_and_stopped(refusal, rl_ext, monkeypatch, tmp_path):
    command = ["train", "velocity", *SMALL, "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(NativeSim, "faults", lambda sim: (torch.zeros(8, dtype=bool), torch.arange(8) == 0))
        assert "--env.sim.max-contacts" in refusal(*command, "--iterations=100")
    rl_ext(*command, "--resume", "--iterations=1", "--env.sim.max-contacts=64", "--env.sim.max-constraints=256")
    assert open_run(tmp_path).iteration == 21


def test_a_limit_of_steps_ends_the_run(rl_ext, tmp_path):
    rl_ext("train", "gym", *SMALL, "--default-steps=70", "--out", tmp_path)
    assert open_run(tmp_path).progress.steps == 96
    rl_ext("train", "gym", "--resume", "--steps=32", "--out", tmp_path)
    assert open_run(tmp_path).progress.steps == 128


@pytest.mark.slow
def test_wandb_logs_offline(rl_ext, monkeypatch, tmp_path):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "DIR": tmp_path, "CACHE_DIR": tmp_path}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    rl_ext("train", "velocity", *SMALL, "--iterations=2", "--logger=wandb", "--out", tmp_path / "run")
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"Reward/foot_slip" in log.read_bytes() and b"rl_ext:FootSlip" in log.read_bytes()
