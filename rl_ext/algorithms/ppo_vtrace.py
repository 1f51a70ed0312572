"""PPO that also learns from stale rollouts, corrected by V-trace."""

import warnings
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

import torch
from rsl_rl.algorithms import PPO
from rsl_rl.env import VecEnv
from rsl_rl.models import CNNModel, MLPModel, RNNModel
from rsl_rl.modules import EmpiricalNormalization
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict
from torch import Tensor

from rl_ext.algorithms import compat, estimators, losses, targets
from rl_ext.algorithms.buffer import TARGETS, Batch, RolloutBuffer, Tensors
from rl_ext.algorithms.checks import check_algorithm, check_optimizer
from rl_ext.algorithms.gaussian import sample_without_waiting
from rl_ext.algorithms.learner import Learner
from rl_ext.algorithms.optimizers import OPTIMIZERS
from rl_ext.algorithms.sequences import clone_state, state_entries
from rl_ext.algorithms.settings import Settings, resolve
from rl_ext.errors import require
from rl_ext.models.categorical import CategoricalDistribution


class PPOVtrace(PPO):
    """A drop-in for rsl_rl's `PPO`. It takes all of PPO's arguments, and the fields of `Settings` by keyword.

    A variant overrides `_sample`, `_log_probs` and `_policy_loss`, and lists what it stores in `_action_fields`.
    """

    storage: Any  # A RolloutBuffer, where PPO has a RolloutStorage.
    _action_fields: tuple[str, ...] = ("actions",)  # What `_log_probs` needs from `_sample`.

    def __init__(
        self,
        actor: MLPModel,
        critic: MLPModel,
        storage: RolloutStorage,
        *args: Any,
        optimizer: str = "adam",
        use_mixed_precision: bool = False,
        **kwargs: Any,
    ) -> None:
        ours = {field.name: kwargs.pop(field.name) for field in fields(Settings) if field.name in kwargs}
        self.settings = resolve(Settings(**ours))
        check_optimizer(optimizer)
        kwargs["optimizer"] = "adam" if optimizer in OPTIMIZERS else optimizer
        super().__init__(actor, critic, storage, *args, **compat.stock_arguments(kwargs))
        if optimizer in OPTIMIZERS:
            models = [self.actor, self.critic]
            self.optimizer = OPTIMIZERS[optimizer](models, self.learning_rate, use_mixed_precision)
        self.use_mixed_precision = use_mixed_precision
        self.return_normalizer = EmpiricalNormalization(1, eps=1e-4).to(self.device)
        self._obs_groups = list(map(str, storage.observations.keys()))
        listed = [*getattr(critic, "obs_groups", []), *getattr(critic, "obs_groups_2d", [])]
        # Any other kind of critic may read groups that it does not list.
        self._critic_groups = listed if type(critic) in (MLPModel, RNNModel, CNNModel) else self._obs_groups
        self._is_discrete = isinstance(actor.distribution, CategoricalDistribution)
        self._on_host = torch.device(self.device).type == "cpu"
        self._clone_states: Callable[[Tensor], TensorDict] | None = None
        self._data_stats: Tensors = {}
        self._configure(self.settings)
        assert actor.distribution is not None
        sample_without_waiting(actor.distribution)
        self.learner = Learner(self)

    @staticmethod
    def construct_algorithm(obs: TensorDict, env: VecEnv, cfg: dict, device: str) -> PPO:
        """Build as `PPO` does, and connect the environment's `clone_states` for the group estimator."""
        alg = PPO.construct_algorithm(obs, env, cfg, device)
        assert isinstance(alg, PPOVtrace)
        if hook := getattr(env, "clone_states", None):
            alg._clone_states = lambda sources: hook(sources.to(env.device)).to(device)
        alg._require_clone_hook()
        return alg

    @property
    def rho_bar(self) -> float:
        return self.settings.rho_bar

    @property
    def c_bar(self) -> float:
        return self.settings.c_bar

    @property
    def replay_rollouts(self) -> int:
        return self.settings.replay_rollouts or 1

    @property
    def refresh_targets(self) -> bool:
        return bool(self.settings.refresh_targets)

    def set_learning_rate(self, learning_rate: float) -> None:
        """Set the rate of every parameter group."""
        self.learning_rate = learning_rate
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate

    @torch.no_grad()
    def act(self, obs: TensorDict) -> Tensor:
        """Sample and store actions. A feed-forward critic waits until the rollout is whole."""
        buffer = self.storage
        if buffer.step == 0 and self.settings.estimator == "group":
            obs = self._start_groups()
        before = self.actor.get_hidden_state()
        actions, record = self._sample(obs)
        buffer.record(buffer.obs, obs.items())
        buffer.record(buffer.fields, record.items())
        if self.actor.is_recurrent:
            buffer.record(buffer.states, state_entries("actor", before, self.actor.get_hidden_state()))
        if self.critic.is_recurrent and self.settings.use_critic:
            before = self.critic.get_hidden_state()
            self.critic(obs)
            buffer.record(buffer.states, state_entries("critic", before, self.critic.get_hidden_state()))
        return actions

    @torch.no_grad()
    def process_env_step(self, obs: TensorDict, rewards: Tensor, dones: Tensor, extras: dict[str, Any]) -> Tensors:
        """Store the raw outcome of a step, and return what the logger sums over episodes."""
        buffer, logged = self.storage, {}
        if self.rnd:
            self.intrinsic_rewards = self.rnd.get_intrinsic_reward(obs)
            logged = {"Rnd/mean_extrinsic_reward": rewards, "Rnd/mean_intrinsic_reward": self.intrinsic_rewards}
            rewards = rewards + self.intrinsic_rewards
        ended = dones.flatten().bool()
        never = torch.zeros_like(ended)
        time_outs = ended & extras["time_outs"].flatten().to(ended) if "time_outs" in extras else never
        final_obs = extras.get("final_obs") if self.settings.use_critic else None
        if final_obs is not None:
            buffer.record(buffer.final_obs, ((name, final_obs[name]) for name in self._critic_groups))
        outcome = {"rewards": rewards.flatten().float(), "dones": ended, "time_outs": time_outs}
        buffer.record(buffer.fields, {**outcome, "has_final_obs": never if final_obs is None else time_outs}.items())
        buffer.step += 1
        self.actor.reset(dones)
        self.critic.reset(dones)
        return {"Training/mean_reward": rewards, **logged}

    def compute_returns(self, obs: TensorDict) -> None:
        """Close the rollout, and compute the targets of the coming update."""
        self.storage.finish(obs)
        self._data_stats = targets.start_update(self, newest_is_fresh=True)

    def add_rollout(self, source: RolloutBuffer) -> None:
        """In place of collecting and `compute_returns`, take the newest rollout that another copy has finished."""
        require(self.settings.estimator == "vtrace", "Only estimator='vtrace' can learn from another policy's rollout.")
        self.storage.append(source)
        self._data_stats = targets.start_update(self, newest_is_fresh=False)

    def update(self) -> Any:
        """Learn from the kept rollouts, and return losses and statistics as the installed `PPO` does."""
        metrics = {**self.learner.run(), **self._data_stats}
        metrics["Model/mean_policy_std"] = self.actor.output_std.detach().float().mean()
        # Only now, so that the policy that collected a rollout is the one that its update starts from.
        self.learner.update_normalizers()
        numbers = dict(zip(metrics, torch.stack(list(metrics.values())).tolist(), strict=True))
        stats = {"Optimizer/learning_rate": self.learning_rate, **{k: v for k, v in numbers.items() if "/" in k}}
        if self.rnd:
            stats["Rnd/rnd_weight"] = self.rnd.weight
        return compat.update_result({k: v for k, v in numbers.items() if "/" not in k}, stats)

    def save(self) -> dict:
        """Return PPO's checkpoint, with our settings under "rl_ext". Kept rollouts are left out."""
        ours = {"settings": asdict(self.settings), "return_normalizer": self.return_normalizer.state_dict()}
        return {**super().save(), "rl_ext": ours}

    def load(self, loaded_dict: dict, load_cfg: dict | None, strict: bool) -> bool:
        """Load our or PPO's checkpoint. A resumed run keeps its settings, unless `load_cfg["settings"]` is False."""
        resumes = super().load(loaded_dict, load_cfg, strict)
        self.learning_rate = float(self.learning_rate)
        self.storage.clear()
        if ours := loaded_dict.get("rl_ext"):
            if load_cfg is None or load_cfg.get("critic"):
                self.return_normalizer.load_state_dict(ours["return_normalizer"])
            changed = {k: v for k, v in ours["settings"].items() if getattr(self.settings, k, v) != v}
            if changed and (load_cfg or {}).get("settings", resumes):
                warnings.warn(f"Resuming with the checkpoint's {changed}, not the configured values.", stacklevel=2)
                self._configure(resolve(Settings(**asdict(self.settings) | changed)))
                self._require_clone_hook()
        return resumes

    def _configure(self, settings: Settings) -> None:
        self.settings = settings
        steps, envs = self.storage.num_transitions_per_env, self.storage.num_envs
        self.storage = RolloutBuffer(steps, envs, self.replay_rollouts, self.device)
        self._is_recurrent = self.actor.is_recurrent or (self.critic.is_recurrent and settings.use_critic)
        check_algorithm(self)
        self._batch_size = steps * envs // self.num_mini_batches

    @property
    def _adapts_rate(self) -> bool:
        return self.schedule == "adaptive" and self.desired_kl is not None

    def _sample(self, obs: TensorDict) -> tuple[Tensor, Tensors]:
        """Return the environment's actions, and what to store of them: "actions", "log_probs" and anything else."""
        actions = self.actor(obs, stochastic_output=True)
        log_probs = self.actor.get_output_log_prob(actions).flatten().float()
        return actions, {"actions": actions, "log_probs": log_probs, **self._distribution_params()}

    def _distribution_params(self) -> Tensors:
        return {f"params{i}": part for i, part in enumerate(self.actor.output_distribution_params)}

    def _log_probs(self, batch: Batch) -> Tensor:
        """Run the actor, and return the log-probabilities [B] of the stored actions."""
        actions = batch.fields["actions"]
        if batch.sequences and self.actor.is_recurrent:
            actions = actions.view_as(batch.sequences.run(self.actor, "actor", stochastic_output=True))
        else:
            self.actor(batch.observations, stochastic_output=True)
        return self.actor.get_output_log_prob(actions).flatten().float()

    def _loss_fields(self) -> list[str]:
        params = [name for name in self.storage.fields if name.startswith("params")] if self._adapts_rate else []
        return [*self._action_fields, *TARGETS, *params]

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """Return the whole loss and its metrics. Names with a slash are statistics; the others are losses."""
        obs, size = batch.observations, len(batch.observations)
        if self.normalize_advantage_per_mini_batch:
            batch.fields["advantages"] = estimators.weigh_advantages(
                batch.fields["advantages"], batch.fields["weights"]
            )
        if self.symmetry and self.symmetry.use_data_augmentation:
            batch = losses.with_mirror_images(batch, self.symmetry)
        loss, metrics = self._policy_loss(batch, size)
        if self.settings.use_critic:
            sequences = batch.sequences if self.critic.is_recurrent else None
            values = sequences.run(self.critic, "critic") if sequences else self.critic(batch.observations)
            clip = self.clip_param if self.use_clipped_value_loss else None
            metrics["value"] = losses.value_loss(
                values.flatten(), batch.fields["values"], batch.fields["returns"], clip
            )
            loss = loss + self.value_loss_coef * metrics["value"]
        if self.rnd:  # The predictor shares no parameter with the rest, so one backward pass serves both.
            metrics["rnd"] = self.rnd.compute_loss(obs)
            loss = loss + metrics["rnd"]
        if self.symmetry and not self._is_discrete:
            metrics["symmetry"] = self.symmetry.compute_loss(self.actor, RolloutStorage.Batch(batch.observations), size)
            if self.symmetry.use_mirror_loss:
                loss = loss + self.symmetry.mirror_loss_coeff * metrics["symmetry"]
        return loss, metrics

    def _policy_loss(self, batch: Batch, size: int) -> tuple[Tensor, Tensors]:
        """Return the actor's loss, and metrics that hold "entropy" and "Policy/kl". Rows from `size` are mirrored."""
        log_ratios = self._log_probs(batch) - batch.fields["old_log_probs"]
        surrogate, clip_fraction = losses.clipped_surrogate(log_ratios, batch.fields["advantages"], self.clip_param)
        entropy_loss = -self.actor.output_entropy.flatten()[:size].mean()
        with torch.no_grad():
            if self._adapts_rate:
                params = self._distribution_params()
                old = tuple(batch.fields[name][:size] for name in params)
                new = tuple(part.reshape_as(batch.fields[name])[:size].float() for name, part in params.items())
                kl = self.actor.get_kl_divergence(old, new).mean()
            else:
                kl = estimators.sampled_kl(log_ratios[:size])
        metrics = {"surrogate": surrogate, "entropy": entropy_loss, "Policy/kl": kl}
        return surrogate + self.learner.entropy_coef * entropy_loss, {**metrics, "Policy/clip_fraction": clip_fraction}

    def _require_clone_hook(self) -> None:
        require(
            self.settings.estimator != "group" or self._clone_states,
            "The group estimator starts each group from one state, but this environment has no clone_states(sources). "
            "Add that method, or use estimator='monte_carlo'.",
        )

    def _start_groups(self) -> TensorDict:
        self._require_clone_hook()
        assert self._clone_states is not None
        envs = torch.arange(self.storage.num_envs, device=self.device)
        leaders = envs - envs % self.settings.group_size
        clone_state(self.actor, leaders)
        clone_state(self.critic, leaders)
        return self._clone_states(leaders)
