"""An rsl_rl plugin for humanoid motion learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rl_ext.algorithms.distillation import LatentDistillation as LatentDistillation
    from rl_ext.algorithms.ppo_vtrace import PPOVtrace as PPOVtrace
    from rl_ext.algorithms.token_ppo import LatentTokenPPO as LatentTokenPPO
    from rl_ext.algorithms.vae_ppo import LatentVAEPPO as LatentVAEPPO
    from rl_ext.models.categorical import CategoricalDistribution as CategoricalDistribution
    from rl_ext.models.categorical_actor import CategoricalActor as CategoricalActor
    from rl_ext.models.categorical_actor import RecurrentCategoricalActor as RecurrentCategoricalActor
    from rl_ext.models.token_actor import TokenActor as TokenActor
    from rl_ext.models.token_tracker import TokenTracker as TokenTracker
    from rl_ext.models.vae_actor import VAEActor as VAEActor

# Imported on first use, so that `rl-ext --help` does not wait for torch.
_MODULES = {
    "PPOVtrace": "rl_ext.algorithms.ppo_vtrace",
    "CategoricalDistribution": "rl_ext.models.categorical",
    "CategoricalActor": "rl_ext.models.categorical_actor",
    "RecurrentCategoricalActor": "rl_ext.models.categorical_actor",
    "LatentDistillation": "rl_ext.algorithms.distillation",
    "LatentTokenPPO": "rl_ext.algorithms.token_ppo",
    "LatentVAEPPO": "rl_ext.algorithms.vae_ppo",
    "TokenActor": "rl_ext.models.token_actor",
    "TokenTracker": "rl_ext.models.token_tracker",
    "VAEActor": "rl_ext.models.vae_actor",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"rl_ext has no {name!r}. Its classes are: {', '.join(_MODULES)}.")
    return getattr(import_module(_MODULES[name]), name)
