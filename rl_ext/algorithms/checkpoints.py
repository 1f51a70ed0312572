"""What lets a checkpoint pass between stock PPO and `PPOVtrace`, with either optimiser."""

import warnings
from dataclasses import asdict, fields
from typing import Any

from torch.optim import Optimizer

from rl_ext.algorithms.optimizers import Soap
from rl_ext.algorithms.settings import AS_IN_PPO, RateSettings, Settings, resolve

State = dict[str, Any]


def beside_stock_state(soap: Soap, unused_adam: Optimizer) -> State:
    """Return the state of an Adam that has taken no step, with SOAP's under a key that Adam does not read."""
    state = unused_adam.state_dict()
    state["param_groups"][0]["lr"] = soap.param_groups[0]["lr"]
    return {**state, "soap": soap.state_dict()}


def state_for(optimizer: Optimizer, saved: State) -> State:
    """Return the state that `optimizer` should load: the saved one, or a fresh one if that is of another kind."""
    saved = saved.get("soap", saved)
    is_soaps = "steps" in saved["param_groups"][0]
    if is_soaps == isinstance(optimizer, Soap):
        return saved
    warnings.warn(
        f"The checkpoint was {'' if is_soaps else 'not '}trained with SOAP. "
        f"{type(optimizer).__name__} takes its weights, and starts afresh at the configured rate.",
        stacklevel=3,
    )
    return {**optimizer.state_dict(), "state": {}}


def updates_done(checkpoint: State) -> int:
    """Count from the index of the last iteration, which rsl_rl's runner stores."""
    last = checkpoint.get("iter")
    return 0 if last is None else last + 1


def resumed_settings(configured: Settings, saved: State) -> Settings:
    """Return the settings that a run was trained with. One that its checkpoint lacks was as in PPO."""
    from_config = {field.name for field in fields(RateSettings)}
    changed = {
        name: value
        for name, value in (AS_IN_PPO | saved).items()
        if name not in from_config and getattr(configured, name, value) != value
    }
    if changed:
        warnings.warn(f"Resuming with the checkpoint's {changed}, not the configured values.", stacklevel=3)
    return resolve(Settings(**asdict(configured) | changed))
