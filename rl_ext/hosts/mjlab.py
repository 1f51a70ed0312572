"""Our agents in mjlab. mjlab imports this module through an entry point, which registers its G1 tasks anew."""

from dataclasses import dataclass
from typing import Any

from mjlab.rl import RslRlPpoAlgorithmCfg
from mjlab.tasks import registry

from rl_ext.algorithms.settings import Settings
from rl_ext.hosts.convert import CLASS_NAME, RunnerCfg, swap_algorithm
from rl_ext.hosts.mjlab_latents import with_decoder, with_latent_agent

__all__ = ["PPOVtraceCfg", "register_latent_task", "register_vtrace_task", "with_vtrace"]


@dataclass
class PPOVtraceCfg(Settings, RslRlPpoAlgorithmCfg):
    """mjlab's PPO config, and what `PPOVtrace` adds. Each field becomes a flag under `--agent.algorithm`."""

    optimizer: str = "adam"
    """One of rsl_rl's optimisers, or one of rl_ext's."""
    class_name: str = CLASS_NAME


def with_vtrace(runner_cfg: RunnerCfg, **overrides: Any) -> RunnerCfg:
    """Return a copy of a PPO runner config that trains with `PPOVtrace`. `overrides` set fields of `PPOVtraceCfg`."""
    return swap_algorithm(runner_cfg, PPOVtraceCfg, overrides)


def register_vtrace_task(task_id: str, **overrides: Any) -> str:
    """Register a copy of a task that trains with `PPOVtrace`, and return its id: `task_id` + "-Vtrace"."""
    new_id = f"{task_id}-Vtrace"
    registry.register_mjlab_task(
        new_id,
        env_cfg=registry.load_env_cfg(task_id),
        play_env_cfg=registry.load_env_cfg(task_id, play=True),
        rl_cfg=with_vtrace(registry.load_rl_cfg(task_id), **overrides),
        runner_cls=registry.load_runner_cls(task_id),
    )
    return new_id


def register_latent_task(task_id: str, new_id: str, source: str = "pretrained:g1-general-prior") -> None:
    """Register a copy of a task whose actions are the latents of `source`: a prior or a VAE that is told no task."""
    registry.register_mjlab_task(
        new_id,
        env_cfg=with_decoder(registry.load_env_cfg(task_id), source),
        play_env_cfg=with_decoder(registry.load_env_cfg(task_id, play=True), source),
        rl_cfg=with_latent_agent(registry.load_rl_cfg(task_id), source),
        runner_cls=registry.load_runner_cls(task_id),
    )


def _register_g1_tasks() -> None:
    # By name, so that other plugins' tasks are left alone.
    for task_id in (
        "Mjlab-Tracking-Flat-Unitree-G1",
        "Mjlab-Tracking-Flat-Unitree-G1-No-State-Estimation",
        "Mjlab-Velocity-Flat-Unitree-G1",
        "Mjlab-Velocity-Rough-Unitree-G1",
    ):
        if task_id in registry.list_tasks():
            register_vtrace_task(task_id)
    if (task_id := "Mjlab-Velocity-Flat-Unitree-G1") in registry.list_tasks():
        register_latent_task(task_id, f"{task_id}-Tokens")


# Here and not in a module of its own, which would meet this one half imported whenever this one is imported first.
_register_g1_tasks()
