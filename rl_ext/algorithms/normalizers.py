"""Keeps non-finite observations out of the normalisers, whose running means would never recover."""

from collections.abc import Sequence
from typing import Any

import torch
from rsl_rl.extensions import RandomNetworkDistillation
from rsl_rl.models import CNNModel, MLPModel, RNNModel
from tensordict import TensorDict

from rl_ext.algorithms.buffer import Tensors
from rl_ext.models.latent_actor import LatentActor


def groups_read_by(model: Any, all_groups: Sequence[str]) -> list[str]:
    """Return the observation groups that a model may read. Only a stock model is known to list them all."""
    if type(model) not in (MLPModel, RNNModel, CNNModel):
        return list(all_groups)
    return [*model.obs_groups, *getattr(model, "obs_groups_2d", [])]


def groups_normalized_by(model: Any, all_groups: Sequence[str]) -> list[str]:
    """Return the observation groups that can reach a model's normalisers."""
    if isinstance(model, RandomNetworkDistillation):
        return list(model.obs_groups["rnd_state"])
    known = type(model).update_normalization in (MLPModel.update_normalization, LatentActor.update_normalization)
    listed = [name for name in all_groups if name in model.obs_groups] if known else []
    return listed or list(all_groups)


@torch.no_grad()
def update_normalizer(model: Any, obs: Tensors, groups: Sequence[str], is_distributed: bool) -> None:
    """Show a model the rows of `obs` [B, ...] that are finite in `groups`."""
    finite = torch.stack([obs[name].reshape(len(obs[name]), -1).sum(1).isfinite() for name in groups]).all(0)
    count = finite.sum()
    if is_distributed:  # The normalisers talk to each other, so all ranks update or none does.
        torch.distributed.all_reduce(count, torch.distributed.ReduceOp.MIN)
    usable = int(count)
    if usable > 0:
        rows = TensorDict(obs, batch_size=finite.shape)
        model.update_normalization(rows if usable == len(finite) else rows[finite])
