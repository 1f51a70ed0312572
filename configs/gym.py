"""The `gym` recipe."""

from dataclasses import dataclass, replace
from typing import Any, Self

from rl_ext.configs.learning import NetworkCfg, PPOCfg, gaussian
from rl_ext.configs.recipe import Recipe
from rl_ext.envs.gym_env import describe
from rl_ext.errors import require


@dataclass(frozen=True, kw_only=True)
class GymRecipe(Recipe):
    """Any Gymnasium task, by --env-id."""

    name = "gym"
    default_minutes = (3.0, 3.0)

    env_id: str = "CartPole-v1"
    """A registered environment. As in Gymnasium, MODULE:ID imports MODULE first."""
    num_envs: int = 32
    """Environments in each process."""
    steps_per_env: int = 32
    """Steps that each environment takes between two updates."""
    max_kl: float | None = 0.02
    """Under a fixed schedule, the learning rate is held back while the KL of an update is above this."""
    algorithm: PPOCfg = PPOCfg(
        learning_rate=1e-3,
        num_learning_epochs=4,
        num_mini_batches=4,
        lam=0.96,
        clip_param=0.2,
        gamma=0.995,
        entropy_coef=0.0,
        replay_rollouts=2,
        normalize_returns=True,
        use_mixed_precision=False,
    )
    actor: NetworkCfg = NetworkCfg(hidden_dims=(64, 64))
    critic: NetworkCfg = NetworkCfg(hidden_dims=(64, 64))
    memory: int = 0
    """Width of a GRU in the actor and the critic. 0 has none."""
    init_std: float = 0.6
    """Exploration at the start, as a share of half of each continuous action's range."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.memory >= 0, "--memory must not be negative.")

    def defaults(self, given: Self, gpu: bool, seconds_of_motion: float) -> Self:
        if given.algorithm.estimator == "vtrace":
            return self
        algorithm = replace(self.algorithm, replay_rollouts=1, normalize_returns=given.algorithm.use_critic)
        return replace(self, algorithm=algorithm)

    def continuing(self, source: Recipe) -> Self:
        assert isinstance(source, GymRecipe)
        return replace(self, env_id=source.env_id, actor=source.actor, critic=source.critic, memory=source.memory)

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
