"""Refusals at construction, for settings that do not fit the models or the environment."""

from collections.abc import Sequence

from rsl_rl.algorithms import PPO

from rl_ext.algorithms.noise import has_learned_deviation
from rl_ext.algorithms.optimizers import OPTIMIZERS
from rl_ext.algorithms.regime import divides_both, has_exact_kl
from rl_ext.algorithms.settings import Settings
from rl_ext.errors import require

STOCK_OPTIMIZERS = ("adam", "adamw", "sgd", "rmsprop")


def check_optimizer(name: str) -> None:
    require(
        name in OPTIMIZERS or name.lower() in STOCK_OPTIMIZERS,
        f"Unknown optimizer {name!r}. Choose from: {', '.join([*STOCK_OPTIMIZERS, *OPTIMIZERS])}.",
    )


def check_schedule(schedule: str, settings: Settings) -> None:
    require(schedule in ("fixed", "adaptive"), f"Unknown schedule {schedule!r}. Choose fixed or adaptive.")
    require(
        schedule == "fixed" or not settings.moves_rate,
        "final_rate and max_kl set the learning rate, and so does the adaptive schedule. Set schedule='fixed'.",
    )


def check_parts(parts: int, steps: int, minibatches: int) -> None:
    require(
        divides_both(parts, steps, minibatches),
        f"updates_per_rollout={parts} must divide both the {steps} steps of a rollout "
        f"and its {minibatches} minibatches.",
    )


def check_batches(ppo: PPO, parts: int, is_recurrent: bool) -> None:
    require(ppo.num_learning_epochs >= 1, f"num_learning_epochs must be at least 1, got {ppo.num_learning_epochs}.")
    unit = "environments" if is_recurrent else "steps"
    most = parts * ppo.storage.num_envs * (1 if is_recurrent else ppo.storage.num_transitions_per_env)
    require(
        1 <= ppo.num_mini_batches <= most,
        f"num_mini_batches must be from 1 to {most}, the {unit} in a rollout, got {ppo.num_mini_batches}.",
    )


def check_actor(ppo: PPO, is_discrete: bool) -> None:
    require(ppo.actor.distribution is not None, "The actor cannot explore. Give it a distribution_cfg.")
    require(
        not (is_discrete and ppo.symmetry and ppo.symmetry.use_mirror_loss),
        "The mirror loss compares mean actions, which discrete ones lack. Set use_data_augmentation in its place.",
    )


def check_penalty(ppo: PPO, settings: Settings) -> None:
    require(
        not settings.kl_penalty or has_exact_kl(ppo),
        "kl_penalty needs a distribution with kl_divergence, and no data augmentation by symmetry. Set it to 0.",
    )


def check_warm_up(ppo: PPO, settings: Settings) -> None:
    require(
        not settings.noise_warm_up or has_learned_deviation(ppo),
        "noise_warm_up needs a Gaussian that learns one deviation for all states. Set it to 0.",
    )


def check_groups(settings: Settings, num_envs: int, obs_groups: Sequence[str]) -> None:
    require(
        num_envs % settings.group_size == 0,
        f"{num_envs} environments do not split into groups of {settings.group_size}. Change group_size or their count.",
    )
    require(
        settings.diversity_obs in (None, *obs_groups),
        f"diversity_obs={settings.diversity_obs!r} is not among the groups: {', '.join(obs_groups)}.",
    )
