"""Distillation, and whole chains under the stock runner."""

import contextlib
import multiprocessing
import re
from pathlib import Path

import pytest
import torch
from latent_toys import (
    CRITIC,
    PRIOR,
    TEACHER,
    TRACKER,
    VAE,
    VAE_PRIOR,
    ServoEnv,
    collect,
    distiller,
    runner_of,
    steerer,
    teacher_weights,
    train,
    trained,
    weights,
)
from rsl_rl.models import MLPModel
from torch.utils._python_dispatch import TorchDispatchMode

from rl_ext import keys
from rl_ext.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_the_token_tracker_drives_alone_and_matches_its_teacher():
    last = trained("tokens")[1][-1]
    assert last["Distillation/teacher_share"] == 0 and last["Tokens/vocabulary_use"] > 0.5
    assert last["reward"] > -0.015  # Ignoring the goal gives -1/3.


def guided(actor, **guide):
    groups = ["state", "goal", "replay"]
    guide = {"hidden_dims": [2], "activation": "identity", "offset": "replay", **guide}
    cfg = {
        "obs_groups": {"actor": groups if actor is TRACKER else ["state"], "teacher": ["state", "goal"]},
        "actor": {**actor, "guide": guide, **({} if actor is TRACKER else {"posterior_groups": groups})},
        "teacher": {**TEACHER, "obs_normalization": True},
        "algorithm": {"class_name": "rl_ext:LatentDistillation", "teacher_offset": "replay", "learning_rate": 5e-3},
    }
    runner = runner_of(ServoEnv(), cfg, None)
    normalizer = runner.alg.teacher.state_dict() | {"obs_normalizer._mean": torch.full((1, 4), 0.25)}
    runner.alg.start_from(normalizer | teacher_weights())
    return runner


@pytest.mark.parametrize("actor", [TRACKER, VAE])
def test_a_guided_encoder_reads_what_the_decoder_misses_of_the_teachers_action(actor):
    runner = guided(actor)
    last = train(runner, 15)[-1]
    assert last["action"] < 0.02 and last["guess"] == pytest.approx(
        1 / 3, abs=0.1
    )  # The state tells nothing of the goal.
    obs, decoder = runner.env.get_observations(), runner.alg.actor.decoder
    wanted = obs["state"] + (obs["goal"] - 0.25) / 1.01  # The normaliser adds 0.01 to its deviation.
    guess = decoder(obs, torch.zeros(len(obs), decoder.latent_dim))
    torch.testing.assert_close(guess + decoder.scale * runner.alg.lesson.guide(obs), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("guide", "cause"), [({"hidden_dims": [3]}, "hidden_dims"), ({"offset": "pose"}, "among")])
def test_a_guide_that_is_not_the_teacher_is_refused(guide, cause):
    with pytest.raises(UsageError, match=cause):
        guided(TRACKER, **guide)


def test_an_actions_error_counts_in_proportion_to_its_unit():
    lesson = distiller(TRACKER, action_units=[1.0, 7.0]).alg.lesson
    errors = [lesson.action_error(row[None], {"target_actions": torch.zeros(1, 2)}) for row in torch.eye(2)]
    assert errors == pytest.approx([0.02, 0.98])
    with pytest.raises(UsageError, match="each of the 2 actions"):
        distiller(TRACKER, action_units=[1.0])


def test_the_vae_learns_the_goal_and_its_prior_the_command():
    last = trained("vae")[1][-1]
    assert last["reward"] > -0.01
    assert last["Distillation/prior_action_error"] < 0.11  # Knowing only the goal's sign leaves 1/12.


def test_the_prior_follows_the_command_through_the_trackers_decoder():
    prior, tracker = trained("prior")[0], trained("tokens")[0]
    assert all(
        torch.equal(prior[name], tracker[name]) for name in tracker if "decoder." in name and "frozen" not in name
    )
    runner = distiller(PRIOR, TRACKER)
    actor, obs = runner.alg.get_policy(), runner.env.get_observations()
    actor.load_state_dict(prior)
    moves = actor(obs, stochastic_output=True) - obs["state"]
    assert (moves.sign() == obs["command"].sign()).float().mean() > 0.85


@pytest.mark.parametrize(
    ("student", "teacher", "stage", "loss", "key"),
    [
        ({**PRIOR, "transformer_layers": 1}, PRIOR, "prior", "token", keys.TARGET_LATENT_LOGITS_KEY),
        ({**VAE_PRIOR, "hidden_dims": [16]}, VAE, "vae", "kl", keys.TARGET_LATENT_LOGVAR_KEY),
    ],
)
def test_a_prior_learns_another_actors_distribution(student, teacher, stage, loss, key):
    runner = distiller(student, teacher, trained(stage)[0])
    history = train(runner, 8)
    assert key in runner.alg.storage.entries and history[-1][loss] < 0.6 * history[0][loss]


def test_labels_are_the_teachers_whoever_drives():
    runner = distiller(TRACKER, start=teacher_weights(), teacher_share=(1, 0, 0.8), buffer_size=640)
    alg, obs = runner.alg, runner.env.get_observations()
    for alg.progress, share in ((0.0, 1.0), (0.6, 0.25), (0.9, 0.0)):
        taken = torch.stack([alg.act(obs) for _ in range(8)])
        assert (taken == obs["state"] + obs["goal"]).all(-1).float().mean() == pytest.approx(share, abs=0.05)
    kept = alg.storage.draw(2000)
    assert len(alg.storage.entries["state"]) == 640
    torch.testing.assert_close(kept["target_actions"], kept["state"] + kept["goal"])


def test_the_kl_weight_follows_its_schedule():
    kls = []
    for progress in (0.0, 1.0):
        runner = distiller(VAE, start=teacher_weights(), kl_coef=(0, 1, 1))
        runner.alg.progress = progress
        kls.append(train(runner, 5)[-1]["kl"])
    assert kls[1] < kls[0] / 10


def test_a_resumed_run_needs_no_teacher_file_and_a_bad_gradient_does_no_harm():
    first, second = distiller(VAE, start=teacher_weights(), optimizer="soap"), distiller(VAE, optimizer="soap")
    train(first, 2)
    first.alg.set_learning_rate(1e-4)
    assert second.alg.load(first.alg.save(), None, True)
    torch.testing.assert_close(weights(second), weights(first))
    second.alg.actor.decoder.skip.weight.register_hook(lambda grad: grad * torch.nan)
    metrics = train(second, 1)[0]
    assert (metrics["Distillation/teacher_share"], metrics["Optimizer/learning_rate"]) == (0.5, 1e-4)
    assert all(tensor.isfinite().all() for tensor in weights(second).values())


@pytest.mark.parametrize("name", ["PPO", "rl_ext:PPOVtrace"])
def test_ppo_fine_tunes_the_token_tracker(name):
    critic = {**CRITIC, "class_name": "RNNModel", "rnn_type": "gru", "rnn_hidden_dim": 4}
    groups = {"actor": ["state", "goal"], "critic": ["state"]}
    cfg = {"obs_groups": groups, "actor": TRACKER, "critic": critic, "algorithm": {"class_name": name}}
    runner, start = runner_of(ServoEnv(), cfg, None), trained("tokens")[0]
    runner.alg.actor.start_from(start)
    assert train(runner, 1)[0]["reward"] == pytest.approx(-(0.2**2), abs=0.02)
    assert not torch.equal(weights(runner)["encoder.mlp.0.weight"], start["encoder.mlp.0.weight"])


@pytest.mark.parametrize(
    ("actor", "options", "message"),
    [
        (TRACKER, {}, "teacher has no weights"),
        (TRACKER, {"start": {"x": torch.zeros(1)}}, "does not hold the MLPModel"),
        (TRACKER, {"teacher_offset": "missing"}, "teacher_offset"),
        (TRACKER, {"teacher_share": 0.5}, "first, last, until"),
        (TRACKER, {"gamma": 0.9}, "no setting 'gamma'"),
        (PRIOR, {}, "needs a TokenTracker"),
        (VAE_PRIOR, {}, "needs posterior_groups"),
    ],
)
def test_mistakes_name_their_fix(actor, options, message):
    with pytest.raises(UsageError, match=message):
        collect(distiller(actor, **options))


class ManualEnv(ServoEnv):
    def get_observations(self):
        return super().get_observations().set("privileged", self.position)


def test_the_manuals_five_stages_run_from_each_others_files(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "latent-agents.md").read_text()
    stages = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], stages)
    monkeypatch.chdir(tmp_path)
    options = {name: value for name, value in stages["tracker"].items() if name != "class_name"}
    options["distribution_cfg"] = dict(options["distribution_cfg"])
    tracker = MLPModel(ServoEnv().get_observations(), stages["tokens"]["obs_groups"], "teacher", 2, **options)
    torch.save({"actor_state_dict": tracker.state_dict()}, "tracker.pt")
    for name in ("tokens", "prior", "steer", "vae", "vae_steer"):
        cfg = {**stages[name], "algorithm": {**stages[name]["algorithm"], "optimizer": "adam"}}
        runner = runner_of(ManualEnv(4, steer="steer" in name), cfg, None, log_dir=str(tmp_path / name))
        runner.learn(1)
        runner.save(f"{name}.pt")
        runner.export_policy_to_jit(name)
        assert runner.get_inference_policy()(runner.env.get_observations()).shape == (4, 2)


@pytest.mark.slow
def test_the_stock_runner_exports_onnx(tmp_path):
    pytest.importorskip("onnxscript")
    runner = steerer({**PRIOR, "nucleus": "prior"}, trained("prior")[0])
    runner.export_policy_to_onnx(str(tmp_path))
    session, obs = (
        pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "policy.onnx"),
        runner.env.get_observations()[:1],
    )
    (actions,) = session.run(None, {"obs": torch.cat([obs["state"], obs["goal"]], 1).numpy()})
    torch.testing.assert_close(torch.from_numpy(actions), runner.alg.actor(obs))


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        flat = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])]
        assert all(x.is_meta for x in flat if isinstance(x, torch.Tensor) and x.ndim), func
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("stage", ["tokens", "prior", "vae", "steer", "vae_steer"])
def test_steps_and_minibatches_stay_on_the_device(stage, monkeypatch):
    """Meta tensors hold no numbers, so any wait for one raises."""
    # These two refuse the meta device.
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: contextlib.nullcontext())
    clip = torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda parameters, norm, foreach: clip(parameters, norm))
    if "steer" in stage:
        actor = {**PRIOR, "nucleus": "prior"} if stage == "steer" else {**VAE_PRIOR, "keep_anchor": True}
        runner = steerer(actor, None, device="meta", prior_kl_coef=0.1, schedule="fixed")
    else:
        models = {"tokens": [TRACKER], "prior": [{**PRIOR, "transformer_layers": 1}, TRACKER], "vae": [VAE]}[stage]
        runner = distiller(*models, device="meta", teacher_share=(0.5, 0.5, 1), action_noise=0.1, optimizer="sgd")
        runner.alg._has_teacher = True
    alg, obs = runner.alg, runner.env.get_observations().to("meta")
    with OneDevice():
        assert alg.act(obs).is_meta
        assert stage == "tokens" or alg.actor.output_std.is_meta
        if "steer" in stage:
            alg.learner.compute_gradients(torch.arange(8, device="meta"))
        else:
            alg._step(0.1)
            alg.lesson.report(alg.storage.newest(8))


def rank_main(rank, folder):
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
    runner = distiller(VAE, start=teacher_weights())
    runner.alg.is_multi_gpu = True
    runner.env.rng.manual_seed(rank)
    runner.alg.broadcast_parameters()
    train(runner, 2)
    torch.save({k: v for k, v in weights(runner).items() if "normalizer" not in k}, folder / f"{rank}.pt")


@pytest.mark.slow
def test_two_ranks_keep_the_same_weights(tmp_path):
    ranks = [
        multiprocessing.get_context("spawn").Process(target=rank_main, args=(i, tmp_path), daemon=True)
        for i in range(2)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
    torch.testing.assert_close(*(torch.load(tmp_path / f"{i}.pt") for i in range(2)), atol=0, rtol=0)
