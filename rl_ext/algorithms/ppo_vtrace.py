"""PPO that also learns from stale rollouts, corrected by V-trace."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, fields
from typing import Any

import torch
from rsl_rl.algorithms import PPO
from rsl_rl.env import VecEnv
from rsl_rl.models import MLPModel
from rsl_rl.modules import EmpiricalNormalization
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict
from torch import Tensor

from rl_ext.algorithms import checkpoints, checks, compat, estimators, losses
from rl_ext.algorithms.buffer import TARGETS, Batch, RolloutBuffer, Tensors
from rl_ext.algorithms.gaussian import sample_without_waiting
from rl_ext.algorithms.learner import Learner, mean_of_finite, over_parts
from rl_ext.algorithms.noise import NoiseWarmUp
from rl_ext.algorithms.normalizers import groups_normalized_by, groups_read_by, update_normalizer
from rl_ext.algorithms.optimizers import OPTIMIZERS, Soap
from rl_ext.algorithms.pace import Pace
from rl_ext.algorithms.rates import RateState
from rl_ext.algorithms.regime import fitting, regime_of
from rl_ext.algorithms.sequences import clone_state, state_entries
from rl_ext.algorithms.settings import Settings, resolve, warn_of_unused
from rl_ext.algorithms.targets import Targets, chunk_size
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
        checks.check_optimizer(optimizer)
        kwargs["optimizer"] = "adam" if optimizer in OPTIMIZERS else optimizer
        super().__init__(actor, critic, storage, *args, **compat.stock_arguments(kwargs))
        self._stock_optimizer = self.optimizer
        if optimizer in OPTIMIZERS:
            models = [self.actor, self.critic]
            self.optimizer = OPTIMIZERS[optimizer](models, self.learning_rate, use_mixed_precision)
        self.use_mixed_precision = use_mixed_precision
        self.return_normalizer = EmpiricalNormalization(1, eps=1e-4).to(self.device)
        self.progress: float | None = None  # The share of the run that is done, for a runner that counts it itself.
        self._pace = Pace(self)
        self._noise = NoiseWarmUp(self)
        self._obs_groups = list(map(str, storage.observations.keys()))
        self._obs_size = sum(group[0, 0].numel() for group in storage.observations.values(True, True))
        self._critic_groups = groups_read_by(critic, self._obs_groups)
        self._is_discrete = isinstance(actor.distribution, CategoricalDistribution)
        self._clone_states: Callable[[Tensor], TensorDict] | None = None
        self._rollout_steps = storage.num_transitions_per_env
        self._data_stats: Tensors = {}
        checks.check_actor(self, self._is_discrete)
        self._configure(resolve(Settings(**ours), regime_of(self, self._pace.is_adaptive)))
        warn_of_unused(Settings(**ours), self._pace.is_adaptive)
        assert actor.distribution is not None
        sample_without_waiting(actor.distribution)
        self.learner = Learner(self, self._loss)

    @staticmethod
    def construct_algorithm(obs: TensorDict, env: VecEnv, cfg: dict, device: str) -> PPO:
        """Build as `PPO` does, and take the run's length and the environment's `clone_states`."""
        alg = PPO.construct_algorithm(obs, env, cfg, device)
        assert isinstance(alg, PPOVtrace)
        alg._pace.max_iterations = cfg.get("max_iterations")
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

    @property
    def rates(self) -> RateState:
        return self._pace.state

    def set_learning_rate(self, learning_rate: float) -> None:
        """Replace the configured rate. The schedule and the rate rules go on from the new one."""
        self._pace.configure_rate(learning_rate)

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
        exhausted = time_outs & extras["exhausted"].flatten().to(ended) if "exhausted" in extras else never
        outcome = {"rewards": rewards.flatten().float(), "dones": ended, "time_outs": time_outs, "exhausted": exhausted}
        buffer.record(buffer.fields, {**outcome, "has_final_obs": never if final_obs is None else time_outs}.items())
        buffer.step += 1
        self.actor.reset(dones)
        self.critic.reset(dones)
        if buffer.step == buffer.num_transitions_per_env and len(self._learned_parts) < self._parts - 1:
            self.compute_returns(obs)
            self._learn_from_part()
        return {"Training/mean_reward": rewards, **logged}

    def compute_returns(self, obs: TensorDict) -> None:
        """Close the rollout, and compute the targets of the coming update."""
        self.storage.finish(obs)
        self._data_stats = self._targets.start_update(newest_is_fresh=True)

    def add_rollout(self, source: RolloutBuffer) -> None:
        """In place of collecting and `compute_returns`, take the newest rollout that another copy has finished."""
        require(self.settings.estimator == "vtrace", "Only estimator='vtrace' can learn from another policy's rollout.")
        parts = self._rollout_steps // source.num_transitions_per_env
        require(
            parts == self._parts, f"The collector cuts a rollout in {parts}. Give it updates_per_rollout={self._parts}."
        )
        require(source.kept >= parts, "The collector must keep a whole rollout. Give both updates_per_rollout=1.")
        for age in reversed(range(parts)):
            self.storage.append(source, age)
            self._data_stats = self._targets.start_update(newest_is_fresh=False)
            if age:
                self._learn_from_part()

    def update(self) -> Any:
        """Learn from the kept rollouts, and return losses and statistics as the installed `PPO` does."""
        self._learn_from_part()
        numbers = over_parts(self._learned_parts)
        self._learned_parts.clear()
        self._pace.end_rollout(numbers["Policy/kl"])
        stats = {"Optimizer/learning_rate": self.learning_rate, **{k: v for k, v in numbers.items() if "/" in k}}
        if self._pace.is_guarded:
            stats["Optimizer/actor_share"] = self._pace.actor_factor
        if self.rnd:
            stats["Rnd/rnd_weight"] = self.rnd.weight
        return compat.update_result({k: v for k, v in numbers.items() if "/" not in k}, stats)

    def save(self) -> dict:
        """Return a checkpoint that `PPO` loads too, with our part under "rl_ext". Kept rollouts are left out."""
        saved = super().save()
        if isinstance(self.optimizer, Soap):
            saved["optimizer_state_dict"] = checkpoints.beside_stock_state(self.optimizer, self._stock_optimizer)
        saved["rl_ext"] = {
            "settings": asdict(self.settings),
            "return_normalizer": self.return_normalizer.state_dict(),
            "return_spread": self._targets.spread,
            "latest_failure": self._targets.horizon.latest_failure,
            "noise_share": self._noise.share,
            "rates": asdict(self.rates),
        }
        return saved

    def load(self, loaded_dict: dict, load_cfg: dict | None, strict: bool) -> bool:
        """Load our or PPO's checkpoint. A resumed run keeps its settings, unless `load_cfg["settings"]` is False."""
        if load_cfg is None or load_cfg.get("optimizer"):
            state = checkpoints.state_for(self.optimizer, loaded_dict["optimizer_state_dict"])
            loaded_dict = {**loaded_dict, "optimizer_state_dict": state}
        resumes = super().load(loaded_dict, load_cfg, strict)
        self.learning_rate = float(self.learning_rate)
        self.storage.clear()
        self._learned_parts.clear()
        ours = loaded_dict.get("rl_ext", {})
        if resumes:
            self._pace.state = RateState(**ours.get("rates", {"updates": checkpoints.updates_done(loaded_dict)}))
        if ours and (load_cfg or {}).get("settings", resumes):
            saved = fitting(ours["settings"], self, self._rollout_steps)
            self._configure(checkpoints.resumed_settings(self.settings, saved))
            self._require_clone_hook()
        if load_cfg is None or load_cfg.get("actor"):
            self._noise.share = ours.get("noise_share", 1.0)
        if ours and (load_cfg is None or load_cfg.get("critic")):
            self.return_normalizer.load_state_dict(ours["return_normalizer"])
            self._targets.spread = ours.get("return_spread", 1.0) if self.settings.scale_critic else 1.0
            self._targets.horizon.latest_failure = ours.get("latest_failure", 0)
        return resumes

    def _configure(self, settings: Settings) -> None:
        steps, envs = self._rollout_steps, self.storage.num_envs
        self._is_recurrent = self.actor.is_recurrent or (self.critic.is_recurrent and settings.use_critic)
        self.settings = self._pace.settings = settings
        self._parts = parts = settings.updates_per_rollout or 1
        checks.check_parts(parts, steps, self.num_mini_batches)
        self._learned_parts: list[Tensors] = []  # The metrics of each part of the present rollout.
        # To the buffer each part is a rollout. It keeps the newest, and the whole rollouts before that.
        self.storage = RolloutBuffer(steps // parts, envs, 1 + parts * (self.replay_rollouts - 1), self.device)
        checks.check_schedule(self.schedule, settings)
        checks.check_penalty(self, settings)
        checks.check_warm_up(self, settings)
        checks.check_batches(self, parts, self._is_recurrent)
        if settings.estimator == "group":
            checks.check_groups(settings, envs, self._obs_groups)
        choices = self.actor.distribution.output_dim if self._is_discrete else None  # type: ignore[union-attr]
        chunk = chunk_size(steps * envs // self.num_mini_batches, self._obs_size, self.device)
        self._targets = Targets(
            self, self.storage, settings, self._score, self._critic_groups, self.return_normalizer, choices, chunk
        )

    @torch.inference_mode(False)  # All but a rollout's last part end while the runner collects.
    @torch.enable_grad()
    def _learn_from_part(self) -> None:
        if not self._learned_parts:
            self._pace.start_rollout(self.progress)
        metrics = {**self._learn(), **self._data_stats}
        metrics["Model/mean_policy_std"] = self.actor.output_std.detach().float().mean()
        # Only now, so that the policy that collected the steps is the one that their update starts from.
        self._update_normalizers()
        metrics |= self._warm_up_noise()
        self._learned_parts.append(metrics)

    def _learn(self) -> Tensors:
        """Take one update's gradient steps. Only the adaptive rate and recurrent models wait for the GPU here."""
        learner, pace, history = self.learner, self._pace, []
        learner.entropy_coef.fill_(self.entropy_coef)
        learner.value_clip.fill_(self.clip_param * self._targets.spread)
        actor_decay = self.settings.actor_decay or 0
        for rows in self._minibatches():
            metrics = learner.gradient_fn(rows)
            history.append(torch.stack(list(metrics.values())))
            pace.adapt(metrics["Policy/kl"])
            if not learner.on_host or metrics["finite"]:
                learner.step(pace.actor_factor, pace.critic_factor, self._targets.spread, actor_decay)
        return mean_of_finite(history, list(metrics))

    def _minibatches(self) -> Iterator[Tensor]:
        buffer = self.storage
        size = buffer.num_envs * buffer.num_transitions_per_env
        order = None
        if not self._is_recurrent:
            order = torch.randperm(size, generator=self.learner.generator, device=self.device)
        for epoch, columns in enumerate(buffer.sent(buffer.plan(self.num_learning_epochs)[0])):
            if epoch > 0 and self.refresh_targets:
                self._targets.refresh(columns)
            yield from buffer.minibatches(columns, self.num_mini_batches // self._parts, order)

    def _update_normalizers(self) -> None:
        buffer = self.storage
        steps = slice(-1 - self.learner.normalizer_steps, -1)
        obs = {name: stored[steps, buffer.columns_of(0)].flatten(0, 1) for name, stored in buffer.obs.items()}
        for model in (self._raw_actor, self._raw_critic, *([self.rnd] if self.rnd else [])):
            update_normalizer(model, obs, groups_normalized_by(model, self._obs_groups), self.is_multi_gpu)

    def _warm_up_noise(self) -> Tensors:
        if not self.settings.noise_warm_up:
            self._noise.share = 1.0  # A later run from this actor is to leave its noise alone too.
            return {}
        stored, newest = self.storage.fields, self.storage.columns_of(0)
        rewards, dones, time_outs = (stored[name][:, newest] for name in ("rewards", "dones", "time_outs"))
        share = self._noise.advance(rewards, dones & ~time_outs, self.settings.noise_warm_up * self._parts)
        return {"Policy/noise_share": torch.full((), share, device=self.device)}

    @property
    def _needs_exact_kl(self) -> bool:
        return self._pace.is_adaptive or bool(self.settings.kl_penalty)

    @property
    def _clip(self) -> float:
        """The noise of a rollout's updates adds up as a random walk, which is to go no further than PPO's one."""
        return self.clip_param / math.sqrt(self._parts)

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

    def _score(self, rows: Tensor) -> Tensors:
        batch = self.storage.batch(rows, self._action_fields, self.actor.is_recurrent)
        return {"old_log_probs": self._log_probs(batch), **self._distribution_params()}

    def _loss_fields(self) -> list[str]:
        params = [name for name in self.storage.fields if name.startswith("params")] if self._needs_exact_kl else []
        return [*self._action_fields, *TARGETS, *params]

    def _loss(self, rows: Tensor) -> tuple[Tensor, Tensors]:
        """Return the whole loss and its metrics. Names with a slash are statistics; the others are losses."""
        batch = self.storage.batch(rows, self._loss_fields(), self._is_recurrent)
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
            clip = self.learner.value_clip if self.use_clipped_value_loss else None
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
        penalty = self.settings.kl_penalty
        surrogate_loss = losses.capped_surrogate if penalty else losses.clipped_surrogate
        surrogate, clip_fraction = surrogate_loss(log_ratios, batch.fields["advantages"], self._clip)
        entropy_loss = -self.actor.output_entropy.flatten()[:size].mean()
        loss = surrogate + self.learner.entropy_coef * entropy_loss
        with torch.set_grad_enabled(bool(penalty)):
            kl = self._exact_kl(batch, size) if self._needs_exact_kl else estimators.sampled_kl(log_ratios[:size])
        if penalty:
            loss = loss + penalty * kl
        metrics = {"surrogate": surrogate, "entropy": entropy_loss, "Policy/kl": kl}
        return loss, {**metrics, "Policy/clip_fraction": clip_fraction}

    def _exact_kl(self, batch: Batch, size: int) -> Tensor:
        """Return the mean KL from the policy that began the update to the one that has just run."""
        params = self._distribution_params()
        old = tuple(batch.fields[name][:size] for name in params)
        new = tuple(part.reshape_as(batch.fields[name])[:size].float() for name, part in params.items())
        return self.actor.get_kl_divergence(old, new).mean()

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
