"""Optimisers that rsl_rl lacks, by the name that `optimizer` takes."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

OPTIMIZERS: dict[str, Callable[[Sequence[nn.Module], float], torch.optim.Optimizer]] = {}
