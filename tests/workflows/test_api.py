"""The Python API, config files, and what --init and --resume keep."""

import json
import math
import shutil
import signal
import sys
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch

from rl_ext import api, terms
from rl_ext.cli import main
from rl_ext.cli.train import open_session
from rl_ext.configs import RECIPES
from rl_ext.motion.reference import Reference
from rl_ext.motion.sources import load_clips
from rl_ext.policy.controller import Controller
from rl_ext.policy.rollout import Rollout
from rl_ext.recipes.lookup import IMPORTED
from rl_ext.runs.run_folder import RunFolder, open_run
from rl_ext.training import session as sessions
from rl_ext.training.monitor import Monitor

TINY = {"num_envs": 8, "steps_per_env": 4, "iterations": 1, "device": "cpu"}
SMALL = ["--num-envs=8", "--steps-per-env=4", "--iterations=1", "--threads=1", "--device=cpu"]


def trained(recipe, out, **options):
    return api.train(recipe, out=out, device="cpu", threads=1, **options)


def weights(run):
    return open_run(run).data["actor_state_dict"]


@pytest.fixture(scope="module")
def wave(g1, tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "wave.npz"
    walk = load_clips(["builtin:walk"], g1)[0]
    type(walk)("wave", walk.qpos[:40], walk.fps, walk.joint_names).save(path)
    return path


def test_a_known_key_keeps_its_place_a_new_one_goes_last_and_none_drops_one():
    recipe = api.recipe("track", presets=())
    changed = recipe.with_terms(terminations={"low": terms.TooLow(share=0.1), "height": {"limit": 1}, "rotation": None})
    assert list(changed.task.terminations) == ["height", "drift", "low"]
    assert changed.task.terminations["height"] == terms.HeightError(limit=1)
    assert list(recipe.task.terminations) == ["height", "rotation", "drift"]


def test_settings_apply_in_order_and_a_stored_config_gives_the_same_weights(rl_ext, tmp_path):
    config = tmp_path / "mine.toml"
    text = (
        'recipe = "track"\r\nnum_envs = 4\r\nseed = 3\r\nthreads = 1\r\ntask.rewards.joints = "None"\r\nmax_kl = "None"'
    )
    config.write_text(text, encoding="utf-8-sig")
    rl_ext("train", "--config", config, "--num-envs=6", "--iterations=2", "--device=cpu", "--out", tmp_path / "a")
    recipe = api.load(tmp_path / "a").recipe
    assert (recipe.num_envs, recipe.seed, recipe.max_kl, "joints" in recipe.task.rewards) == (6, 3, None, False)
    rl_ext("train", "--config", tmp_path / "a" / "config.toml", "--threads=1", "--device=cpu", "--out", tmp_path / "b")
    assert api.load(tmp_path / "b").recipe == recipe
    torch.testing.assert_close(weights(tmp_path / "b"), weights(tmp_path / "a"), atol=0, rtol=0)
    # The command that made a run also resumes it, though the term that it drops is gone by then.
    rl_ext("train", "--config", config, "--resume", "--iterations=1", "--device=cpu", "--out", tmp_path / "a")
    assert open_run(tmp_path / "a").iteration == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('recipe = "gym"\nenv_id = "this:CartPole-v1"', "--env-id this:CartPole-v1"),
        ('recipe = "track"\nimport = "this"', "runs no code"),
        ('recipe = "track"\ntask.rewards.zen = { kind = "this:Zen" }', "--import"),
        ('recipe = "track"\nnum_env = 3', "Did you mean 'num_envs'?"),
        ('recipe = "track"\ntask = 3', "task takes settings by name"),
        ('recipe = "track', "is not TOML"),
        ("num_envs = 3", "Name a recipe"),
    ],
)
def test_a_wrong_config_is_explained_and_imports_nothing(refusal, tmp_path, capsys, text, message):
    (tmp_path / "config.toml").write_text(text)
    assert message in refusal("train", "--config", tmp_path / "config.toml", "--out", tmp_path / "run")
    assert "this" not in sys.modules


def test_motions_given_twice_add_up_and_are_named(wave, tiny_run, rl_ext, capsys, tmp_path):
    motions = ["--motion", str(wave), "--motion=builtin:walk"]
    assert "Clips: wave, walk (8.8 s)." in open_session(["track", *motions, f"--out={tmp_path}"]).introduction()
    report = json.loads(rl_ext("eval", tiny_run("g1-track"), *motions, "--trials", 1, "--json"))
    assert list(report["clips"]) == ["wave", "walk"]


def test_init_brings_the_clips_task_and_physics_and_says_what_differs(wave, tmp_path):
    first = api.recipe("g1-track", motion=wave, task={"max_drift": 0.9}, env={"sim": {"substeps": 4}}, **TINY)
    trained(first, tmp_path / "a")
    session = open_session(
        ["track", *SMALL, f"--init={tmp_path}/a", "--task.rewards.joints.weight=2", f"--out={tmp_path}/b"]
    )
    assert [clip.name for clip in session.clips] == ["wave"]
    assert (session.recipe.task.terminations["drift"].limit, session.recipe.env.sim.substeps) == (0.9, 4)
    assert "task.rewards.joints.weight 0.5 -> 2.0" in " ".join(session.introduction())
    assert api.recipe("tokens", init=tmp_path / "a", device="cpu").env.sim.substeps == 4


def test_init_brings_the_adapters(tiny_run, tmp_path):
    run = trained(api.recipe("steer", init=tiny_run("g1-prior"), adapter_rank=4, **TINY), tmp_path / "a")
    assert trained(api.recipe("steer", init=run, **TINY), tmp_path / "b").recipe.adapter_rank == 4


def test_init_keeps_its_exploration_unless_another_is_given(tmp_path):
    def deviations(*flags):
        session = open_session(["g1-track", *SMALL, "--init=pretrained:g1-track", *flags, f"--out={tmp_path}"])
        return session.make_runner(log=False).alg.actor.distribution.log_std_param.exp()

    torch.testing.assert_close(deviations(), weights("pretrained:g1-track")["distribution.log_std_param"].exp())
    torch.testing.assert_close(deviations("--init-std=0.8"), torch.full((29,), 0.8))


def test_init_matches_columns_by_name(tmp_path):
    """A new column has no effect, and a lost one acts as if it stood at its mean."""
    flags = ["--no-odometry", "--task.observations.up.history=3", "--task.observations.new.kind=rl_ext:LastAction"]
    session = open_session(["g1-velocity", *SMALL, "--init=pretrained:g1-velocity", *flags, f"--out={tmp_path}"])
    actor = session.make_runner(log=False).alg.actor
    old = Controller.load(open_run("pretrained:g1-velocity")).actor
    old_state = torch.randn(5, 97)
    old_state[:, 93:] = old.obs_normalizer.mean[93:97]  # The root's height and velocity.
    rest = {"command": torch.randn(5, 3), "clock": torch.randn(5, 2)}
    state = torch.cat([torch.randn(5, 6), old_state[:, :93], torch.randn(5, 29)], 1)
    torch.testing.assert_close(actor({"state": state, **rest}), old({"state": old_state, **rest}), atol=1e-4, rtol=0)


def test_init_refuses_a_robot_with_other_joints(refusal, tmp_path):
    robot = Path(__file__).parents[2] / "examples" / "quadruped.toml"
    assert "drives 29 joints" in refusal("train", "velocity", "--init=pretrained:g1-velocity", "--robot", robot)


def test_resume_takes_what_changes_no_shape_and_records_it(rl_ext, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run("g1-track"), tmp_path / "run")
    flags = ["--algorithm.learning-rate=1e-4", "--num-envs=5", "--env.sim.substeps=3", "--algorithm.replay-rollouts=2"]
    rl_ext("train", "g1-track", "--resume", "--iterations=1", *flags, "--final-rate=1", "--threads=1", "--out", run)
    resumed = api.load(run)
    assert resumed.metrics["Optimizer/learning_rate"] == pytest.approx(1e-4)
    assert open_run(run).data["rl_ext"]["settings"]["replay_rollouts"] == 2
    assert open_run(run).progress.steps == 8 * 4 + 5 * 4
    record = json.loads((run / "run.json").read_text())
    assert "num_envs 8 -> 5" in record["starts"][-1]["changes"] and "--resume" in record["starts"][-1]["command"]
    assert record["scores"]["iteration"] == 2
    assert api.recipe(config=run / "config.toml") == resumed.recipe


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fps=60", "--fps"),
        ("--init=pretrained:g1-track", "did not begin with --init"),
        ("--init-std=0.1", "did not begin with --init-std"),
        ("--actor.activation=relu", "actor.activation"),
        ("--no-odometry", "start a new run with --init"),
        ("--task.observations.up.kind=rl_ext:RootAngVel", "rl_ext:Up"),
        ("--task.action.base=standing", "task.action.base"),
        (f"--robot={Path(__file__).parents[2] / 'examples' / 'quadruped.toml'}", "another robot"),
    ],
)
def test_resume_ignores_nothing(refusal, tiny_run, flags, message):
    assert message in refusal("train", "g1-track", "--resume", "--iterations=1", flags, "--out", tiny_run("g1-track"))


def test_a_run_without_its_motions_exports_and_resumes_on_given_ones(rl_ext, refusal, wave, tmp_path):
    run = trained(api.recipe("g1-track", motion=wave, **TINY), tmp_path / "run").path
    shutil.rmtree(run / "motions")
    assert api.load(run).export(tmp_path / "policy.onnx").is_file()
    resume = ["train", "g1-track", "--resume", "--iterations=1", "--threads=1", "--out", run]
    assert "give --motion" in refusal(*resume)
    assert "learns wave" in refusal(*resume, "--motion=builtin:walk")
    rl_ext(*resume, "--motion", wave)
    assert [clip.name for clip in RunFolder(run).clips()] == ["wave"]


def test_a_run_that_holds_only_its_best_checkpoint_opens(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run("g1-velocity"), tmp_path / "run")
    for path in RunFolder(run).checkpoints():
        path.unlink()
    assert open_run(run).iteration == 1


def test_the_best_checkpoint_is_ranked_by_the_students_own_steps(tmp_path):
    """The pretrained teacher earns far more than a student of six iterations."""
    schedule = {"teacher_share": (1, 0, 0.5)}
    changes = TINY | {"iterations": 6, "save_iterations": 1, "algorithm": schedule, "motion": "builtin:walk"}
    trained(api.recipe("tokens", init="pretrained:g1-track", **changes), tmp_path)
    assert api.load(tmp_path / "checkpoints" / "best.pt").metrics["Distillation/teacher_share"] == 0


@pytest.mark.parametrize("resume", [[], ["--resume"]])
def test_the_same_command_goes_on_after_a_stop_at_any_write(rl_ext, monkeypatch, wave, tmp_path, resume):
    """The disk is full at the first write, then at the second, and so on until the run is done."""
    command = ["train", "track", *SMALL, "--motion", wave, "--out", tmp_path, *resume]
    replace = Path.replace
    for room in range(5):
        writes = iter(range(room))

        def until_full(draft, path, writes=writes):
            if next(writes, None) is None:
                raise OSError(28, "No space left on device")
            return replace(draft, path)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Path, "replace", until_full)
            rl_ext(*command)
        if RunFolder(tmp_path).has_checkpoint:
            break
    assert open_run(tmp_path).iteration == 0
    rl_ext(*command)
    assert open_run(tmp_path).iteration == 1 and [clip.name for clip in RunFolder(tmp_path).clips()] == ["wave"]


def test_a_chain_that_is_stopped_as_it_starts_keeps_its_clips(rl_ext, refusal, monkeypatch, wave, tmp_path):
    chain = ["chain", "vae", "--device=cpu", "--out", tmp_path]
    assert "absent.npz" in refusal(*chain, "--motion=absent.npz")
    with monkeypatch.context() as patch:
        patch.setattr(sessions.Session, "make_runner", lambda *_: signal.default_int_handler(2, None))
        refusal(*chain, "--motion", wave, "--minutes=0.001", "--num-envs=4")
    for flag in ("--seed=1", "--num-envs=5", "--motion=builtin:walk", "--init=pretrained:g1-track"):
        assert flag.partition("=")[0] in refusal(*chain, "--resume", flag)
    rl_ext(*chain, "--resume")
    assert [clip.name for clip in RunFolder(tmp_path / "g1-vae").clips()] == ["wave"]
    assert api.load(tmp_path).recipe.name == "g1-vae-steer"


def test_a_chain_of_format_1_resumes(rl_ext, tiny_run, tmp_path):
    plan = {"kind": "vae", "init": str(tiny_run("g1-vae")), "minutes": {"g1-vae-steer": 0.001}, "format": 1}
    (tmp_path / "chain.json").write_text(json.dumps(plan | {"flags": ["--seed=7", "--num-envs=4"]}))
    rl_ext("chain", "vae", "--resume", "--device=cpu", "--out", tmp_path)
    recipe = api.load(tmp_path).recipe
    assert (recipe.seed, recipe.num_envs) == (7, 4)


def test_the_process_is_left_as_it_was_found_and_any_thread_may_train(tmp_path):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    handler = signal.getsignal(signal.SIGINT)
    try:
        run = trained(api.recipe("velocity", **TINY), tmp_path / "a")
        run.evaluate(trials=1)
        run.export(tmp_path / "a.onnx")
        assert (torch.get_num_threads(), signal.getsignal(signal.SIGINT)) == (3, handler)
    finally:
        torch.set_num_threads(before)
    thread = threading.Thread(target=main, args=(["train", "gym", *SMALL, f"--out={tmp_path / 'b'}"],))
    thread.start()
    thread.join()
    assert open_run(tmp_path / "b").iteration == 1


def test_an_interrupt_saves(monkeypatch, tmp_path):
    def interrupt_the_third(monitor, stats):
        if monitor._runner.progress.iterations == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "show", interrupt_the_third)
    with pytest.raises(KeyboardInterrupt):
        trained(api.recipe("gym", num_envs=2), tmp_path)
    assert open_run(tmp_path).iteration == 3


def test_a_users_missing_module_keeps_its_traceback(tmp_path):
    (tmp_path / "needy.py").write_text("import absent_module")
    with pytest.raises(ModuleNotFoundError, match="absent_module"):
        main(["train", "velocity", "--import", str(tmp_path / "needy.py")])
    assert str(tmp_path / "needy.py") not in IMPORTED  # A later run's advice would name it.


def test_costs_that_hide_the_rewards_are_named(capsys, tmp_path):
    trained(api.recipe("velocity", **TINY).with_terms(rewards={"action_rate": {"weight": -100}}), tmp_path)
    assert "Lower the weight of the largest, Reward/action_rate" in capsys.readouterr().err


def test_an_observation_whose_meaning_changed_is_refused(tmp_path):
    def define(scale):
        class Lean(terms.Observation):
            def build(self, scene):
                return lambda sensed: scale * sensed.up_b

        return Lean

    run = trained(api.recipe("velocity", **TINY).with_terms(observations={"lean": define(1)()}), tmp_path / "run")
    define(2)
    with pytest.raises(api.UsageError, match=r"'lean' \(test_api:Lean\) no longer gives"):
        api.load(run)
    with pytest.raises(api.UsageError, match="no longer gives"):
        trained(run.recipe.with_terms(observations={"up": {"noise": 0.1}}), run.path, resume=True)


def test_the_export_holds_the_histories_that_training_has(tmp_path):
    seen = {
        "joint_pos": {"history": 3},
        "command": {"history": 2},
        "last_action": terms.LastAction(history=2),
        "up": {"noise": 0.1, "delay": (1, 2)},
    }
    run = trained(api.recipe("velocity", **TINY).with_terms(observations=seen), tmp_path / "run")
    onnx = onnxruntime.InferenceSession(run.export(tmp_path / "policy.onnx"))
    actor = Controller.load(open_run(run.path)).actor
    exact = run.recipe.replace(num_envs=1).with_terms(observations={"up": {"noise": 0, "delay": (0, 0)}})
    env = sessions.make_env(exact, "cpu", threads=1)
    memory = np.zeros(onnx.get_inputs()[2].shape, np.float32)
    for _ in range(6):
        state = env.state()
        feed = {"qpos": state.qpos, "qvel": state.qvel, "command": state.commands["command"]}
        targets, memory = onnx.run(None, {"memory": memory} | {name: value.numpy() for name, value in feed.items()})
        env.step(actor(env.get_observations()))
        np.testing.assert_allclose(targets, env.sim.ctrl, atol=1e-4)


def test_a_run_on_terrain_with_a_height_scan_trains_scores_and_exports(rl_ext, tmp_path):
    rl_ext(
        "train",
        "velocity",
        *SMALL,
        "--presets",
        "rough",
        "height-scan",
        "--task.terrain.levels=2",
        "--out",
        tmp_path / "run",
    )
    run = api.load(tmp_path / "run")
    assert run.metrics["Task/terrain_level"] == 0 and run.recipe.task.terrain.levels == 2
    inputs = onnxruntime.InferenceSession(run.export(tmp_path / "policy.onnx")).get_inputs()
    assert [(given.name, given.shape) for given in inputs[3:]] == [("command", [1, 3]), ("height_scan", [1, 35])]


def test_help_lists_each_terms_settings_with_their_values(rl_ext):
    lines = rl_ext("train", "g1-track", "--task.max-drift=0.9", "--help").splitlines()
    assert any("--task.terminations.drift.limit 0.9" in line for line in lines)
    assert any("--num-envs" in line and "Environments in each process." in line for line in lines)


@pytest.mark.parametrize(("source", "agent"), [("g1-prior", "token-ppo"), ("g1-vae", "vae-ppo")])
def test_any_recipe_takes_a_latent_agent_and_begins_as_its_prior(source, agent, tmp_path):
    more = {"kind": "rl_ext:LastAction"}  # In the group "state", which the decoder keeps to itself.
    plain = api.recipe("velocity", presets=(), task={"observations": {"more": more}})
    with mock.patch.dict(RECIPES, mine=lambda: plain):
        recipe = api.recipe("mine", init=f"pretrained:{source}", **TINY)
    assert (recipe.agent, recipe.task.rewards, recipe.actor_groups) == (
        agent,
        plain.task.rewards,
        ["state", "command", "clock", "goal"],
    )
    run = trained(recipe, tmp_path / "run")  # Its one update only warms up the critic.
    new, old = (Controller.load(open_run(each)) for each in (run.path, f"pretrained:{source}"))
    obs = {group: values + 0.1 * torch.randn(4, 1) for group, values in new.interface.blank_observations().items()}
    noise = torch.rand(4, new.noise_size)
    torch.testing.assert_close(new.act(obs, noise), old.act(obs, noise), atol=1e-4, rtol=0)
    assert run.export(tmp_path / "policy.onnx").is_file()


def test_a_curriculum_is_scored_and_resumed_where_training_left_it(tmp_path):
    class Counted(terms.Termination):
        """It ends the episodes that began past the middle of the run, and after three steps of training."""

        def build(self, scene):
            scene.statistic("steps", 0.0, lambda state, count, ended, failed: count + 1)
            return lambda state: state.commands["late"][:, 0] > 0

    class Late(terms.Command):
        def build(self, scene):
            scene.variable("late", lambda s: ((s.progress > 0.5) & (s.statistics["steps"] > 3)) + 0 * s.seconds)
            return lambda state: state.variables["late"][:, None]

    recipe = api.recipe("velocity", **TINY).with_terms(
        commands={"late": Late(), "command": None},
        terminations={"counted": Counted()},
        observations={"command": {"command": "late"}, "mean_velocity_error": None},
        rewards=dict.fromkeys(["velocity", "mean_velocity", "yaw_rate", "mean_yaw_rate"]),
    )
    run = trained(recipe.replace(iterations=2), tmp_path)
    assert run.metrics["End/counted"] == 0
    assert run.evaluate(trials=2)["episode_seconds"] == pytest.approx(0.02)
    assert trained(recipe, tmp_path, resume=True).metrics["End/counted"] == 1


def test_a_trackers_other_commands_follow_the_clip_of_the_trial(wave, g1, tmp_path):
    class Frame(terms.Command):
        def build(self, scene):
            return lambda state: torch.stack([state.variables["frame"], state.action[:, 0].abs().sign()], 1)

    seen = {"frame": terms.CommandValues(command="frame", group="goal")}
    run = trained(
        api.recipe("track", motion=wave, **TINY).with_terms(commands={"frame": Frame()}, observations=seen), tmp_path
    )
    reference = Reference.of(load_clips(["builtin:walk"], g1)[0])
    rollout = Rollout(Controller.load(open_run(run.path)), 1)
    rollout.follow(reference, 100)
    rollout.start(reference.qpos[100])
    rollout.step(reference=reference.window(100))
    assert rollout.inputs()[-1].tolist() == [[101, 1]]


def test_a_users_start_may_read_clips_and_an_observation_may_not(wave, tmp_path):
    class LastPose(terms.Start):
        def build(self, scene):
            pose = scene.constant(scene.motions[0].qpos[-1])
            return lambda state: state.qpos.copy_(pose)

    class LastHeight(terms.Observation):
        def build(self, scene):
            return lambda sensed: 0 * sensed.up_b + float(scene.motions[0].qpos[-1, 2])

    run = trained(api.recipe("velocity", motion=wave, **TINY).with_terms(starts={"pose": LastPose()}), tmp_path / "a")
    rollout = Rollout(Controller.load(open_run(run.path)), 1)
    rollout.start()
    np.testing.assert_allclose(rollout.poses[0], np.load(wave)["qpos"][-1])
    with pytest.raises(api.UsageError, match="'height' is not a function of what it senses"):
        trained(api.recipe("track", **TINY).with_terms(observations={"height": LastHeight()}), tmp_path / "b")


def test_a_terms_loose_fields_are_stored_and_one_renamed_since_bars_only_training(tmp_path):
    class Loose(terms.Reward):
        cap: float = math.inf
        body: str = None
        pair: tuple = (1, 2.5)

        def build(self, scene):
            return lambda state: state.seconds

    added = {"air-time": {"kind": Loose.kind, "pair": ["3", "4.5"]}}
    run = trained(api.recipe("velocity", **TINY).with_terms(rewards=added), tmp_path / "run")
    assert run.recipe.task.rewards["air-time"] == Loose(pair=(3, 4.5))

    class Loose(terms.Reward):
        limit: float = 1.0

    assert api.load(run).export(tmp_path / "policy.onnx").is_file()
    with pytest.raises(api.UsageError, match="no longer takes what the run stored"):
        trained(api.load(run).recipe, run.path, resume=True)


def test_an_operator_that_onnx_lacks_is_named(tmp_path):
    class Lean(terms.Observation):
        def build(self, scene):
            return lambda sensed: torch.hypot(sensed.up_b[:, :1], sensed.up_b[:, 1:2])

    run = trained(api.recipe("velocity", **TINY).with_terms(observations={"lean": Lean()}), tmp_path / "run")
    with pytest.raises(api.UsageError, match="aten::hypot"):
        run.export(tmp_path / "policy.onnx")
