"""The actor's weight decay, against torch's AdamW."""

import pytest
import torch
from toy_envs import PointEnv, flat_weights, make_runner, train

FIXED = {"schedule": "fixed", "learning_rate": 0.01}
ONE_ROW = {"steps": 1, "num_mini_batches": 12}  # The actor has 2 inputs.


def test_the_actors_matrices_decay_as_under_adamw_and_nothing_else_does():
    ours, oracle, undecayed = (make_runner(actor_decay=decay, **FIXED) for decay in (0.5, 0.0, 0.0))
    matrices = {layer.weight for layer in oracle.alg.actor.mlp if hasattr(layer, "weight")}
    rest = [p for p in oracle.alg.optimizer.param_groups[0]["params"] if p not in matrices]
    groups = [{"params": list(matrices), "weight_decay": 0.5}, {"params": rest, "weight_decay": 0.0}]
    oracle.alg.learner._optimizers = [torch.optim.AdamW(groups, lr=0.01)]
    for runner in (ours, oracle, undecayed):
        torch.manual_seed(1)
        train(runner, 1)
    torch.testing.assert_close(flat_weights(ours), flat_weights(oracle))
    assert not torch.allclose(flat_weights(ours), flat_weights(undecayed), atol=1e-3)


def test_a_frozen_matrix_does_not_decay():
    runner = make_runner(actor_decay=0.5, optimizer="soap", **FIXED)
    frozen = runner.alg.actor.mlp[0].weight.requires_grad_(False)
    before = frozen.clone()
    train(runner, 1)
    assert torch.equal(frozen, before)


@pytest.mark.parametrize(
    ("arguments", "decay"),
    [
        (ONE_ROW, 0.2),
        ({"steps": 2, "num_mini_batches": 12}, 0),
        (ONE_ROW | {"replay_rollouts": 1}, 0),
        (ONE_ROW | {"actor_decay": 0}, 0),
    ],
)
def test_replay_decays_by_default_only_with_fewer_rows_than_inputs(arguments, decay):
    assert make_runner(PointEnv(12), **arguments).alg.settings.actor_decay == decay


def test_a_checkpoint_without_the_setting_resumes_without_decay():
    saved = make_runner(**ONE_ROW).alg.save()
    del saved["rl_ext"]["settings"]["actor_decay"]
    resumed = make_runner(**ONE_ROW).alg
    with pytest.warns(UserWarning, match="'actor_decay': 0.0"):
        resumed.load(saved, None, strict=True)
    assert resumed.settings.actor_decay == 0


@pytest.mark.parametrize("decay", [-0.1, float("inf"), float("nan")])
def test_a_decay_out_of_range_is_refused(decay):
    with pytest.raises(ValueError, match="actor_decay must be finite and at least 0"):
        make_runner(actor_decay=decay)
