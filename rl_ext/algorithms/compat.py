"""Everything that differs between the supported versions of rsl_rl."""

import inspect
from typing import Any

from rsl_rl.algorithms import PPO

# Told by a feature: package metadata can describe another copy than the one on the path.
IS_V6 = hasattr(PPO, "get_default_load_cfg")


def stock_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Drop the gradient bucket size where `PPO` does not know it, which changes no result."""
    known = "grad_reduce_bucket_mb" in inspect.signature(PPO.__init__).parameters
    return {name: value for name, value in arguments.items() if known or name != "grad_reduce_bucket_mb"}


def update_result(losses: dict[str, float], stats: dict[str, float]) -> Any:
    """Shape what `update` returns. Version 5 logs one dict, and the entropy where version 6 logs its negative."""
    if IS_V6:
        return losses, stats
    return {**losses, "entropy": -losses["entropy"], **stats}
