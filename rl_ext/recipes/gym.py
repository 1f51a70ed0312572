"""PPO on a Gymnasium task."""

from dataclasses import dataclass, replace
from typing import Any, Self

from rl_ext.envs.gym_env import describe
from rl_ext.errors import require
from rl_ext.recipes.learning import NetworkCfg, PPOCfg, gaussian
from rl_ext.recipes.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class GymRecipe(Recipe):
    agent = "gym"
    weight_settings = ("actor", "critic", "memory")

    env_id: str = "CartPole-v1"
    """A registered environment. As in Gymnasium, MODULE:ID imports MODULE first."""
    algorithm: PPOCfg = PPOCfg()
    actor: NetworkCfg = NetworkCfg()
    critic: NetworkCfg = NetworkCfg()
    memory: int = 0
    """Width of a GRU in the actor and the critic. 0 has none."""
    init_std: float | None = 0.6
    """Exploration at the start, as a share of half of each continuous action's range. None keeps that of `init`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.memory >= 0, "--memory must not be negative.")

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, GymRecipe)
        return replace(super().continuing(source), env_id=source.env_id, init_std=None)

    def runner_cfg(self) -> dict[str, Any]:
        actor, critic = self.actor.as_rsl_rl(), self.critic.as_rsl_rl()
        recurrent = {"class_name": "RNNModel", "rnn_type": "gru", "rnn_hidden_dim": self.memory} if self.memory else {}
        discrete, masked = describe(self.env_id)
        if not discrete:
            actor |= recurrent | {"distribution_cfg": gaussian(self.init_std)}
        else:
            actor |= {"class_name": "rl_ext:CategoricalActor", "action_mask": "action_mask" if masked else None}
            if self.memory:
                actor |= {"class_name": "rl_ext:RecurrentCategoricalActor", "rnn_hidden_dim": self.memory}
        return {
            "algorithm": self.algorithm.as_rsl_rl(),
            "obs_groups": {"actor": ["obs"], "critic": ["obs"]},
            "actor": actor,
            "critic": critic | recurrent,
        }
