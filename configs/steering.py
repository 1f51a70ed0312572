"""The recipes that follow a velocity command by choosing latents: `g1-steer` and `g1-vae-steer`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from rl_ext.configs.distillation import PriorRecipe, VAERecipe
from rl_ext.configs.latents import PriorCfg, TokensCfg, VAECfg
from rl_ext.configs.learning import NetworkCfg, PPOCfg
from rl_ext.configs.recipe import Recipe, RobotRecipe
from rl_ext.motion.clip import Clip
from rl_ext.sim.robot import Robot
from rl_ext.tasks.velocity import Velocity, VelocityCfg, VelocityInterface, VelocityRewardCfg

_OFF = (0.0, 1.0)
_NO_GAIT = VelocityRewardCfg(height=_OFF, posture=_OFF, foot_height=_OFF, foot_slip=_OFF)  # The latents bring one.


@dataclass(frozen=True, kw_only=True)
class LatentPPOCfg(PPOCfg):
    """Arguments of `LatentTokenPPO` and `LatentVAEPPO`."""

    use_mixed_precision: bool | None = False
    """bfloat16 matrix products in the update, whose scores then differ a little from the rollout's."""
    critic_warmup: int = 60
    """Updates in which only the critic learns."""
    prior_kl_coef: float = 0.0
    """Weight of the KL to the frozen prior."""


_LATENT_PPO = LatentPPOCfg(learning_rate=1e-3, entropy_coef=0.0, gamma=0.98, lam=0.8)
_TOKEN_PPO = replace(_LATENT_PPO, prior_kl_coef=0.1)  # With no KL, short runs end slower than their commands.


@dataclass(frozen=True, kw_only=True)
class LatentSteerRecipe(RobotRecipe):
    """PPO in the latent space of a frozen decoder, with no reward for the gait."""

    default_minutes = (10.0, 1.0)

    max_kl: float | None = 0.02
    """Under a fixed schedule, the learning rate is held back while the KL of an update is above this."""
    task: VelocityCfg = VelocityCfg(rewards=_NO_GAIT)
    algorithm: LatentPPOCfg = _LATENT_PPO
    critic: NetworkCfg = NetworkCfg()
    adapter_rank: int = 0
    """Learn low-rank adapters of this rank on the frozen prior. 0 learns the whole prior."""

    def initialise(self, alg: Any, checkpoint: Mapping[str, Any]) -> None:
        alg.start_from(checkpoint["actor_state_dict"])

    def interface(self, robot: Robot) -> VelocityInterface:
        return VelocityInterface(robot, self.odometry, clock=False)

    def make_task(self, robot: Robot, clips: Sequence[Clip]) -> Velocity:
        return Velocity(self.task, robot, self.interface(robot))

    def _steer(self, algorithm: str, actor: dict[str, Any]) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm.as_rsl_rl() | {"class_name": algorithm},
            "obs_groups": {"actor": ["state", "command"], "critic": ["state", "command", "privileged"]},
            "actor": actor | {"adapter_rank": self.adapter_rank, "keep_anchor": self.algorithm.prior_kl_coef > 0},
            "critic": self.critic.as_rsl_rl(),
        }


@dataclass(frozen=True, kw_only=True)
class SteerRecipe(LatentSteerRecipe):
    """Follow a velocity command, with tokens as the action."""

    name = "g1-steer"
    starts_from = ("g1-prior", "g1-steer")

    num_envs: int = 1024
    """Environments in each process."""
    steps_per_env: int = 8
    """Steps that each environment takes between two updates."""
    algorithm: LatentPPOCfg = replace(_TOKEN_PPO, num_mini_batches=16, critic_warmup=30)
    nucleus: Literal["policy", "prior"] = "policy"
    """Whose nucleus tokens are drawn from: the policy's own, or the frozen prior's."""
    prior: PriorCfg = PriorCfg()
    tokens: TokensCfg = TokensCfg()

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        recipe = super().defaults(given, gpu, seconds_of_motion)
        return replace(recipe, steps_per_env=16, algorithm=_TOKEN_PPO) if gpu else recipe

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, PriorRecipe | SteerRecipe)
        return replace(super().continuing(source), prior=source.prior, tokens=source.tokens)

    def runner_cfg(self) -> dict[str, Any]:
        return self._steer("rl_ext:LatentTokenPPO", self.prior.as_actor(self.tokens) | {"nucleus": self.nucleus})


@dataclass(frozen=True, kw_only=True)
class VAESteerRecipe(LatentSteerRecipe):
    """Follow a velocity command, acting in the VAE's latent space."""

    name = "g1-vae-steer"
    starts_from = ("g1-vae", "g1-vae-steer")

    vae: VAECfg = VAECfg()

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, VAERecipe | VAESteerRecipe)
        return replace(super().continuing(source), vae=source.vae)

    def runner_cfg(self) -> dict[str, Any]:
        return self._steer("rl_ext:LatentVAEPPO", self.vae.as_actor())
