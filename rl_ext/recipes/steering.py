"""The agents whose actions are latents of a frozen decoder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from rl_ext.envs.task_cfg import TaskCfg
from rl_ext.envs.term import PRIVILEGED, Observation
from rl_ext.recipes.distillation import StudentRecipe
from rl_ext.recipes.latents import PriorCfg, TokensCfg, VAECfg
from rl_ext.recipes.learning import NetworkCfg, PPOCfg
from rl_ext.recipes.recipe import Recipe, RobotRecipe
from rl_ext.tasks import common
from rl_ext.terms import RootHeight, RootLinVel


@dataclass(frozen=True, kw_only=True)
class LatentPPOCfg(PPOCfg):
    """Arguments of `LatentTokenPPO`, `LatentVAEPPO` and `LatentIntentPPO`."""

    critic_warmup: int = 60
    """Updates in which only the critic learns."""
    prior_kl_coef: float = 0.0
    """Weight of the KL to the frozen prior."""


@dataclass(frozen=True, kw_only=True)
class LatentSteerRecipe(RobotRecipe):
    """PPO in the latent space of a frozen decoder."""

    free_at_init = ("adapter_rank", "planner_dims", "nucleus", "critic")
    steady_sampling: ClassVar[dict[str, Any]]
    """Where held intents do the exploring, the prior's own noise only shakes the robot."""

    algorithm: LatentPPOCfg = LatentPPOCfg()
    critic: NetworkCfg = NetworkCfg()
    adapter_rank: int = 0
    """Learn low-rank adapters of this rank on the frozen prior. 0 learns the whole prior."""
    planner_dims: tuple[int, ...] = ()
    """Freeze the prior, and learn a network of these widths that gives it its intent."""
    hold_steps: int = 0
    """Above 0, the planner's action is an intent that lasts so many steps. At 0, it is each step's latent."""

    def trains_like(self, source: Recipe) -> bool:
        return not is_told_no_task(source)

    def continuing(self, source: Recipe) -> Self:
        """The decoder brings its group "state" and its action."""
        assert isinstance(source, RobotRecipe)
        state = {name: term for name, term in source.task.observations.items() if term.group == "state"}
        rest = {name: _out_of_state(term) for name, term in self.task.observations.items() if name not in state}
        task = replace(self.task, observations=state | rest, action=source.task.action)
        if self.trains_like(source):
            task = _randomized_like(task, source.task)
        recipe = replace(super().continuing(source), task=task)
        return recipe.replace(**self.steady_sampling) if self.hold_steps and source.agent != self.agent else recipe

    def initialise(self, alg: Any, checkpoint: Mapping[str, Any]) -> None:
        alg.start_from(checkpoint["actor_state_dict"])

    def _steer(self, algorithm: str, actor: dict[str, Any]) -> dict[str, Any]:
        learned = {"adapter_rank": self.adapter_rank, "planner_dims": self.planner_dims}
        held = {"class_name": "rl_ext:LatentIntentPPO", "hold_steps": self.hold_steps} if self.hold_steps else {}
        return {
            "algorithm": self.algorithm.as_rsl_rl() | {"class_name": algorithm} | held,
            "obs_groups": {"actor": self.task.groups, "critic": self.task.critic_groups},
            "actor": actor | learned | {"keep_anchor": self.algorithm.prior_kl_coef > 0 and not self.hold_steps},
            "critic": self.critic.as_rsl_rl(),
        }


@dataclass(frozen=True, kw_only=True)
class SteerRecipe(LatentSteerRecipe):
    agent = "token-ppo"
    starts_from = ("prior", "token-ppo")
    weight_settings = ("prior", "tokens", "adapter_rank", "planner_dims", "nucleus", "critic")
    steady_sampling: ClassVar = {"prior": {"temperature": 0.5, "top_p": 1.0}}

    nucleus: Literal["policy", "prior"] = "policy"
    """Whose nucleus tokens are drawn from: the policy's own, or the frozen prior's."""
    prior: PriorCfg = PriorCfg()
    tokens: TokensCfg = TokensCfg()

    def runner_cfg(self) -> dict[str, Any]:
        return self._steer("rl_ext:LatentTokenPPO", self.prior.as_actor(self.tokens) | {"nucleus": self.nucleus})


@dataclass(frozen=True, kw_only=True)
class VAESteerRecipe(LatentSteerRecipe):
    agent = "vae-ppo"
    starts_from = ("vae", "vae-ppo")
    weight_settings = ("vae", "adapter_rank", "planner_dims", "critic")
    steady_sampling: ClassVar = {"vae": {"temperature": 0.1}}

    vae: VAECfg = VAECfg()

    def runner_cfg(self) -> dict[str, Any]:
        return self._steer("rl_ext:LatentVAEPPO", self.vae.as_actor())


def is_told_no_task(source: Recipe) -> bool:
    return isinstance(source, StudentRecipe) and not source.is_commanded


def _randomized_like(task: TaskCfg, source: TaskCfg) -> TaskCfg:
    """Return `task` with the randomizations of `source` where it has the usual ones."""
    usual = common.randomizations()
    own = {name: term for name, term in task.randomizations.items() if term != usual.get(name)}
    dropped = usual.keys() - task.randomizations.keys()
    inherited = {name: term for name, term in source.randomizations.items() if name not in dropped}
    return replace(task, randomizations=task.randomizations | inherited | own)


def _out_of_state(term: Observation) -> Observation:
    """Return a term that the decoder does not read. Odometry that it lacks stays hidden from the actor too."""
    if term.group != "state":
        return term
    return replace(term, group=PRIVILEGED if isinstance(term, RootHeight | RootLinVel) else "goal")
