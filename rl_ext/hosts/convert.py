"""From a host's PPO runner config to one for `PPOVtrace`."""

from copy import deepcopy
from dataclasses import fields
from typing import Any, TypeVar

from rl_ext.errors import require

RunnerCfg = TypeVar("RunnerCfg")

CLASS_NAME = "rl_ext:PPOVtrace"


def swap_algorithm(runner_cfg: RunnerCfg, algorithm_cfg_class: type, overrides: dict[str, Any]) -> RunnerCfg:
    """Return a copy of `runner_cfg` whose algorithm is an `algorithm_cfg_class` with the same tuned values."""
    copy: Any = deepcopy(runner_cfg)
    tuned = dict(vars(copy.algorithm))
    name = tuned.pop("class_name")
    require(name in ("PPO", CLASS_NAME), f"Only a PPO config can be converted, but this one is for {name}.")
    known = [field.name for field in fields(algorithm_cfg_class)]
    unknown = [key for key in overrides if key not in known]
    require(not unknown, f"PPOVtraceCfg has no {', '.join(unknown)}. Its fields are: {', '.join(known)}.")
    lost = [key for key in tuned if key not in known]
    require(
        not lost,
        f"Converting would lose {', '.join(lost)}. Derive {type(copy.algorithm).__name__} from PPOVtraceCfg instead.",
    )
    copy.algorithm = algorithm_cfg_class(**tuned | overrides)
    return copy
