"""The refusal of a run that cannot fit in memory."""

import math
from pathlib import Path

import psutil
import torch

from rl_ext.errors import require
from rl_ext.recipes.recipe import Recipe, RobotRecipe

# Both are no more than the tracker takes, so only a hopeless size is refused.
_BYTES_PER_STEP = 2_000
_BYTES_PER_WORLD = 36_000


def require_memory(recipe: Recipe, device: torch.device) -> None:
    if device.type == "cuda":
        memory = torch.cuda.mem_get_info(device)[1]
    else:
        memory = min(psutil.virtual_memory().total, *_process_limits())
    rollouts = recipe.runner_cfg()["algorithm"].get("replay_rollouts", 1)
    per_env = recipe.steps_per_env * rollouts * _BYTES_PER_STEP + _BYTES_PER_WORLD * isinstance(recipe, RobotRecipe)
    needed = recipe.num_envs * per_env
    require(
        needed < memory,
        f"{recipe.num_envs} environments need over {needed / 1e9:.0f} GB, and there are {memory / 1e9:.0f} GB. "
        "Lower --num-envs or --steps-per-env.",
    )


def _process_limits() -> list[float]:
    """Return the limits of `ulimit -v` and of a container, in bytes."""
    address_space = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else 0
    cgroup = Path("/sys/fs/cgroup/memory.max")
    container = cgroup.read_text().strip() if cgroup.is_file() else ""
    return [address_space if address_space > 0 else math.inf, int(container) if container.isdigit() else math.inf]
