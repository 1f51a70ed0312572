"""PPO's losses on flat tensors [B], and the symmetry augmentation of a batch."""

import math

import torch
from rsl_rl.extensions import Symmetry
from torch import Tensor

from rl_ext.algorithms.buffer import Batch
from rl_ext.functional.token_loss import MAX_LOG_RATIO

_LOG_RATIO_CAP = math.log(3.0)  # A ratio grows exponentially with a step, and would outgrow any KL penalty.


def clipped_surrogate(log_ratios: Tensor, advantages: Tensor, clip: float) -> tuple[Tensor, Tensor]:
    """Return the loss, and the share of ratios outside the clip."""
    ratios = log_ratios.clamp(max=MAX_LOG_RATIO).exp()  # A stale action far in the tail would overflow.
    clipped = ratios.clamp(1.0 - clip, 1.0 + clip)
    return -torch.min(advantages * ratios, advantages * clipped).mean(), (clipped != ratios).float().mean()


def capped_surrogate(log_ratios: Tensor, advantages: Tensor, clip: float) -> tuple[Tensor, Tensor]:
    """Return the loss without the clip, and the share of ratios that the clip would have met."""
    ratios = log_ratios.clamp(max=_LOG_RATIO_CAP).exp()
    return -(advantages * ratios).mean(), ((ratios.detach() - 1.0).abs() > clip).float().mean()


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: Tensor | None) -> Tensor:
    """Return the squared error. With `clip`, moving further than that from `old_values` gains nothing."""
    errors = (values - returns).square()
    if clip is not None:
        errors = torch.max(errors, (old_values + (values - old_values).clamp(-clip, clip) - returns).square())
    return errors.mean()


def with_mirror_images(batch: Batch, symmetry: Symmetry) -> Batch:
    """Append the mirrored steps, which share their originals' targets."""
    obs, actions = symmetry.data_augmentation_func(
        env=symmetry.env, obs=batch.observations, actions=batch.fields["actions"]
    )
    copies = len(actions) // len(batch.fields["actions"])
    fields = {name: torch.cat([field] * copies) for name, field in batch.fields.items()}
    return Batch(obs, {**fields, "actions": actions})
