"""An rsl_rl plugin for humanoid motion learning."""

import re
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rl_ext.algorithms.distillation import LatentDistillation as LatentDistillation
    from rl_ext.algorithms.intent_ppo import LatentIntentPPO as LatentIntentPPO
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
    "LatentIntentPPO": "rl_ext.algorithms.intent_ppo",
    "LatentTokenPPO": "rl_ext.algorithms.token_ppo",
    "LatentVAEPPO": "rl_ext.algorithms.vae_ppo",
    "TokenActor": "rl_ext.models.token_actor",
    "TokenTracker": "rl_ext.models.token_tracker",
    "VAEActor": "rl_ext.models.vae_actor",
}
__all__ = list(_MODULES)

_SUPPORTED = (
    "It needs rsl-rl-lib from 5.4.2 to 6.x, as in mjlab 1.6 and Isaac Lab 3.0. Isaac Lab 2 and legged_gym are too old."
)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"rl_ext has no {name!r}. Its classes are: {', '.join(_MODULES)}.")
    try:
        return getattr(import_module(_MODULES[name]), name)
    except ImportError as error:  # A copy of rsl_rl that pip does not know has no version to check.
        if (error.name or "").partition(".")[0] != "rsl_rl":
            raise
        raise ImportError(f"rl_ext cannot use the rsl_rl that is on the path ({error}). {_SUPPORTED}") from None


def _check_rsl_rl() -> None:
    """Refuse an unsupported version here, since an old runner fails obscurely before it reaches any class of ours."""
    for installed in metadata.distributions(name="rsl-rl-lib"):
        numbers = tuple(map(int, re.findall(r"\d+", installed.version)[:3]))
        if not (5, 4, 2) <= numbers < (7,):
            raise ImportError(f"rl_ext cannot use rsl-rl-lib {installed.version}. {_SUPPORTED}")
        break  # Python imports the first on the path.


_check_rsl_rl()
