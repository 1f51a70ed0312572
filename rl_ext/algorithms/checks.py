"""Refusals at construction, for settings that do not fit the models or the environment."""

from typing import TYPE_CHECKING

from rl_ext.algorithms.optimizers import OPTIMIZERS
from rl_ext.errors import require

if TYPE_CHECKING:
    from rl_ext.algorithms.ppo_vtrace import PPOVtrace

STOCK_OPTIMIZERS = ("adam", "adamw", "sgd", "rmsprop")


def check_optimizer(name: str) -> None:
    require(
        name in OPTIMIZERS or name.lower() in STOCK_OPTIMIZERS,
        f"Unknown optimizer {name!r}. Choose from: {', '.join([*STOCK_OPTIMIZERS, *OPTIMIZERS])}.",
    )


def check_algorithm(alg: "PPOVtrace") -> None:
    settings, envs = alg.settings, alg.storage.num_envs
    require(alg.actor.distribution is not None, "The actor cannot explore. Give it a distribution_cfg.")
    require(alg.schedule in ("fixed", "adaptive"), f"Unknown schedule {alg.schedule!r}. Choose fixed or adaptive.")
    require(alg.num_learning_epochs >= 1, f"num_learning_epochs must be at least 1, got {alg.num_learning_epochs}.")
    most, unit = (envs, "environments") if alg._is_recurrent else (envs * alg.storage.num_transitions_per_env, "steps")
    require(
        1 <= alg.num_mini_batches <= most,
        f"num_mini_batches must be from 1 to {most}, the {unit} in a rollout, got {alg.num_mini_batches}.",
    )
    require(
        not (alg._is_discrete and alg.symmetry and alg.symmetry.use_mirror_loss),
        "The mirror loss compares mean actions, which discrete ones lack. Set use_data_augmentation in its place.",
    )
    if settings.estimator == "group":
        require(
            envs % settings.group_size == 0,
            f"{envs} environments do not split into groups of {settings.group_size}. Change group_size or their count.",
        )
        require(
            settings.diversity_obs in (None, *alg._obs_groups),
            f"diversity_obs={settings.diversity_obs!r} is not among the groups: {', '.join(alg._obs_groups)}.",
        )
