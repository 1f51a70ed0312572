"""A prior that learns to follow an intent, and a planner that then steers it."""

import functools

import pytest
import torch
from latent_toys import PRIOR, TRACKER, ServoEnv, runner_of, steerer, train, trained, weights

from rl_ext import PPOVtrace
from rl_ext.errors import UsageError

INTENDING = {**PRIOR, "intent_size": 2}


class LabelledServo(ServoEnv):
    def get_observations(self):
        obs = super().get_observations()
        return obs.set("intent", 5 + obs["command"])  # Far from zero, as a height is.


def student(actor=INTENDING):
    cfg = {
        "obs_groups": {"actor": ["state"], "teacher": ["state", "goal"]},
        "actor": actor,
        "teacher": TRACKER,
        "algorithm": {"class_name": "rl_ext:LatentDistillation", "learning_rate": 5e-3, "teacher_share": (1, 1, 1)},
    }
    return runner_of(LabelledServo(), cfg, trained("tokens")[0])


@functools.cache
def prior():
    runner = student()
    train(runner, 20)
    return runner


def test_it_follows_an_intent_and_goes_either_way_with_none():
    actor, obs = prior().alg.actor, LabelledServo(2000).get_observations()

    def agreement(seen):
        moves = actor(seen, stochastic_output=True) - obs["state"]
        return (moves.sign() == obs["command"].sign()).float().mean()

    assert agreement(obs) > 0.75  # A quarter of the labels are withheld, which leaves 7/8 at most.
    assert agreement(obs.exclude("intent")) == pytest.approx(0.5, abs=0.05)


def test_a_planner_learns_a_task_and_the_prior_stays_as_it_was():
    before = weights(prior())
    runner = steerer({**INTENDING, "planner_dims": [16]}, before, learning_rate=5e-3, schedule="fixed")
    history = train(runner, 30)
    assert history[0]["reward"] < -0.4 and history[-1]["reward"] > -0.2
    after = weights(runner)
    assert all(torch.equal(before[name], after[name]) for name in before if not name.endswith("frozen"))
    obs = runner.env.get_observations()
    joined = torch.cat([obs["state"], obs["goal"]], 1)
    torch.testing.assert_close(runner.alg.actor.as_onnx()(joined), runner.alg.actor(obs))


def test_a_planner_cannot_ask_for_more_than_the_labels_held():
    runner = steerer({**INTENDING, "planner_dims": [16]}, weights(prior()))
    inputs, labels = runner.alg.actor.prior.inputs, LabelledServo(2000).get_observations()["intent"]
    obs = runner.env.get_observations()[:2].set("held_intent", torch.tensor([[-50.0, -50.0], [50.0, 50.0]]))
    given = inputs.intent_normalizer.inverse(inputs(obs)[:, -3:-1])
    torch.testing.assert_close(given, torch.stack([labels.amin(0), labels.amax(0)]), atol=0.05, rtol=0)


def test_sizes_that_do_not_go_together_are_refused():
    with pytest.raises(UsageError, match="as wide as intent_size=3"):
        student({**PRIOR, "intent_size": 3})
    with pytest.raises(UsageError, match="needs planner_dims"):
        steerer(INTENDING, None)
    with pytest.raises(UsageError, match="learned with an intent_size"):
        steerer({**PRIOR, "planner_dims": [16]}, None)


def holder(hold_steps, **algorithm):
    actor = {**INTENDING, "planner_dims": [16]}
    return steerer(actor, weights(prior()), class_name="rl_ext:LatentIntentPPO", hold_steps=hold_steps, **algorithm)


def test_held_intents_learn_a_task():
    history = train(holder(2, learning_rate=5e-3, schedule="fixed"), 40)
    assert history[0]["reward"] < -0.4 and history[-1]["reward"] > -0.25


def test_the_kl_keeps_intents_near_the_labels_mean():
    runs = [holder(2, prior_kl_coef=coef, learning_rate=5e-3, schedule="fixed") for coef in (1e-6, 10.0)]
    free, held = (train(runner, 10)[-1]["prior_kl"] for runner in runs)
    assert held < free / 5


@torch.inference_mode()
def test_a_held_intent_is_paid_its_steps_rewards_up_to_the_end_of_its_episode(monkeypatch):
    runner, stored = holder(4), []
    monkeypatch.setattr(PPOVtrace, "process_env_step", lambda alg, obs, *outcome: stored.append(outcome))
    obs = runner.env.get_observations()
    for step in range(4):
        runner.alg.act(obs)
        runner.alg.process_env_step(obs, torch.full((64,), 10.0**step), torch.arange(64) == step, {})
    ((rewards, dones, _),) = stored
    assert rewards[:5].tolist() == [1, 11, 111, 1111, 1111]
    assert dones[:5].tolist() == [True, True, True, True, False]
    assert runner.alg.gamma == 0.5**4


def test_held_intents_refuse_what_they_cannot_do():
    with pytest.raises(UsageError, match="must divide a rollout's 8 steps"):
        holder(3)
    with pytest.raises(UsageError, match="Give the actor planner_dims"):
        steerer(PRIOR, None, class_name="rl_ext:LatentIntentPPO")
