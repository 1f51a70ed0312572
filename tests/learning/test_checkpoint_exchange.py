"""Checkpoints between stock PPO, Adam and SOAP."""

import copy

import pytest
import torch
from toy_envs import flat_weights, make_runner, train

KINDS = {"ppo": {"class_name": "PPO"}, "adam": {}, "soap": {"optimizer": "soap"}}


@pytest.mark.parametrize("writer", KINDS)
@pytest.mark.parametrize("reader", KINDS)
def test_checkpoints_pass_in_every_direction_and_train_on(writer, reader, tmp_path, recwarn):
    first = make_runner(**KINDS[writer])
    train(first, 1)
    torch.save(first.alg.save(), tmp_path / "model.pt")
    second = make_runner(seed=1, **KINDS[reader])
    second.alg.load(torch.load(tmp_path / "model.pt", weights_only=True), None, strict=True)
    assert torch.equal(flat_weights(second), flat_weights(first))
    same_optimizer = (writer == "soap") == (reader == "soap")
    assert bool(second.alg.optimizer.state) == same_optimizer
    assert any("SOAP" in str(warning.message) for warning in recwarn) == (not same_optimizer and reader != "ppo")
    train(second, 1)
    assert flat_weights(second).isfinite().all() and not torch.equal(flat_weights(second), flat_weights(first))


def test_an_earlier_checkpoint_resumes_with_its_soap_state_and_learns_as_it_did():
    plain = {"kl_scale": 1.0, "lam_power": 1.0, "hold_critic_rate": False, "scale_critic": False, "guard_kl": False}
    first = make_runner(optimizer="soap", correct_advantages=True, **plain)
    train(first, 2)
    saved = copy.deepcopy(first.alg.save())
    saved["optimizer_state_dict"] = saved["optimizer_state_dict"]["soap"]
    saved["rl_ext"] = {"settings": {"replay_rollouts": 2}, "return_normalizer": saved["rl_ext"]["return_normalizer"]}
    second = make_runner(copy.deepcopy(first.env), seed=1, optimizer="soap")
    with pytest.warns(UserWarning, match="'kl_scale': 1.0"):
        second.alg.load(saved, None, strict=True)
    first.alg.storage.clear()
    for runner in (first, second):
        torch.manual_seed(5)
        train(runner, 2)
    assert torch.equal(flat_weights(first), flat_weights(second))
