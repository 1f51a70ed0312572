"""An rsl_rl algorithm that back-propagates the return along real rollouts, through a learned model's slopes.

It is stochastic value gradients (Heess et al. 2015, arXiv 1510.09142) over a short horizon that ends in a critic
(Xu et al. 2022, arXiv 2204.07137).
"""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import torch
from rsl_rl.utils import resolve_class
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext.algorithms.ranks import broadcast_weights
from rl_ext.console import notify
from rl_ext.cuda_graph import Graphed
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.envs.state import State
from rl_ext.errors import require
from rl_ext.world_model.critic import Critic, lambda_returns
from rl_ext.world_model.descent import Descent, initialize
from rl_ext.world_model.dynamics import Clearance, Dynamics
from rl_ext.world_model.limits import unmodelled
from rl_ext.world_model.replay import Replay, traced
from rl_ext.world_model.retrace import Retracer, Rollout, Steps, part
from rl_ext.world_model.settings import WorldModelCfg

_CRITIC_LAM = 0.95
_MODEL_AVERAGING = 0.9
_WARM_UP_EFFORT = 12  # Times the usual gradient steps of the model.
_HAZARD_WIDTH = 0.1  # Of a termination's nearness, over which it goes from unlikely to likely.
_LAST_CAUTION = 5.0  # Times the first. Early caution teaches a robot to keep its feet planted.
_LEAST_STAKE = 0.1  # The value that a failure is taken to lose, while the critic knows no better.
_NORMALIZER_ROWS = 512


class _Lesson(NamedTuple):
    """What a rollout teaches the actor and the critic."""

    gradients: tuple[Tensor, ...]  # Of the learner's weights, downhill.
    critic_inputs: Tensor  # [T * N, inputs]
    value_targets: Tensor  # [(T - 1) * N]


class WorldModelGradient:
    """The simulator gives every value, and the model only says how the next state moves with the last."""

    progress: float | None = None
    """From 0 to 1 over the run, if the runner knows it."""

    def __init__(self, actor: Any, critic: Critic, env: RobotEnv, cfg: WorldModelCfg) -> None:
        self.cfg = cfg
        self.device = env.device
        self.learning_rate = cfg.learning_rate
        self.updates = 0
        """Of the model and the critic, also in the run that they came from."""
        self.actor = actor
        """The running mean of the learner's weights."""
        self.learner = copy.deepcopy(actor)
        self.learner.obs_normalizer = actor.obs_normalizer
        self.critic = critic
        self.model = Dynamics(env.scene, env.variation.draws.shape[1], cfg.model_dims).to(env.device)
        """The running mean of the fitted model's weights, whose slopes are steadier."""
        self._fitted = self.model.twin()
        self.model.requires_grad_(False)
        self._env = env
        self._retracer = Retracer(env)
        self._nearness = [
            nearness
            for term in env.task.terminations.values()
            if not term.time_out and (nearness := term.nearness(env.scene))
        ]
        self._descents = {
            name: Descent(network, cfg.learning_rate, bool(cfg.use_mixed_precision))
            for name, network in (("actor", self.learner.mlp), ("critic", critic), ("model", self._fitted))
        }
        self._steps: list[dict[str, Tensor]] = []
        self._memory = torch.zeros(cfg.model_memory, self.model.num_inputs + self.model.num_outputs, device=env.device)
        self._remembered = 0
        self._has_checked_rewards = False
        self._rollout: dict[str, Tensor] = {}
        self._caution = env.scene.constant(cfg.caution)
        # Each is thousands of small kernels, which a GPU runs far faster than Python can launch them.
        # Both are captured in the same update, so the second may keep reading the first one's result.
        self._transitions = Graphed(self._model_transitions, env.device)
        self._lesson = Graphed(self._retrace, env.device)
        env.keeps_transitions = True

    @staticmethod
    def construct_algorithm(obs: TensorDict, env: RobotEnv, cfg: dict, device: str) -> "WorldModelGradient":
        obstacle = unmodelled(env.task, env.scene.robot)
        require(not obstacle, f"The world model cannot learn a task with {obstacle}. Add --learner ppo.")
        require(cfg["num_steps_per_env"] > 1, "A world model needs --steps-per-env of 2 or more.")
        actor_class, options = resolve_class(cfg["actor"])
        actor = actor_class(obs, cfg["obs_groups"], "actor", env.num_actions, **options).to(device)
        critic = Critic(env, cfg["critic"]["hidden_dims"], cfg["critic"]["activation"]).to(device)
        settings = WorldModelCfg(**{name: value for name, value in cfg["algorithm"].items() if name != "class_name"})
        for network in (actor, critic):
            initialize(network.mlp, settings.strong_start)
        return WorldModelGradient(actor, critic, env, settings)

    def act(self, obs: TensorDict) -> Tensor:
        seen = torch.cat([obs[group] for group in self.learner.obs_groups], 1)
        with self._precision():
            trace = traced(self.learner.mlp, self.learner.obs_normalizer(seen))
        mean = trace[-1].float()
        spread = 2 * self.cfg.noise * torch.rand_like(mean[:, :1])
        action = mean + spread * torch.randn_like(mean)
        layers = {f"layer/{index}": value for index, value in enumerate(trace)}
        self._steps.append({"obs": seen, "mean_action": mean, "action": action, **layers})
        return action

    def process_env_step(self, obs: TensorDict, rewards: Tensor, dones: Tensor, extras: dict) -> dict[str, Tensor]:
        ends = {"done": dones, "failed": dones & ~extras["time_outs"], "exhausted": extras["exhausted"]}
        self._steps[-1] |= extras["transition"] | ends
        return {"Training/mean_reward": rewards}

    def compute_returns(self, obs: TensorDict) -> None:
        """Do nothing: the update needs the rewards with their gradients."""

    def update(self) -> tuple[dict[str, float], dict[str, float]]:
        rollout = self.finished_rollout()
        self._clearance, inputs, outputs = self._transitions()
        self._remember(inputs, outputs)
        is_warm = self.updates >= self.cfg.warm_up
        effort = 1 if is_warm else _WARM_UP_EFFORT
        model_loss = torch.stack([self._fit_model() for _ in range(effort * self.cfg.model_steps)]).mean()

        self._caution.fill_(self.cfg.caution * (1 + (_LAST_CAUTION - 1) * (self.progress or 0)))
        lesson = self._lesson()
        skipped = self._fit_actor(lesson.gradients) if is_warm else 0.0
        value_loss = self._fit_critic(lesson.critic_inputs, lesson.value_targets)
        self.actor.obs_normalizer.update(_some(rollout["obs"].flatten(0, 1), _NORMALIZER_ROWS))
        self.updates += 1
        losses = {"model": model_loss.item(), "value": value_loss.item()}
        return losses, {"Optimizer/learning_rate": self.learning_rate, "Optimizer/skipped_steps": float(skipped)}

    def finished_rollout(self) -> Rollout:
        """Return the steps since the last call, in the same tensors. A world that diverged stays where it was."""
        rollout = self._rollout
        for name in self._steps[0]:
            rollout[name] = torch.stack([step[name] for step in self._steps], out=rollout.get(name))
        self._steps.clear()
        broken = rollout["broken"][:, :, None]
        for name in ("qpos", "qvel"):
            torch.where(broken, rollout[name], rollout[f"next_{name}"], out=rollout[f"next_{name}"])
        for name in ("joint_torque", "contact_force_w"):
            rollout[name].nan_to_num_(0, 0, 0)
        return rollout

    @torch.no_grad()
    def _model_transitions(self) -> tuple[Clearance, Tensor, Tensor]:
        """Return the clearance of the rollout's T x N states, and the model's inputs and right outputs there."""
        rollout = self._rollout
        before = self._retracer.before(rollout)
        clearance = self.model.clearances(before)
        inputs = self._retracer.model_inputs(rollout, self.model, clearance).flatten(0, 1)
        outputs = self.model.outputs(before, rollout["next_qpos"].flatten(0, 1), rollout["next_qvel"].flatten(0, 1))
        return clearance, inputs, outputs

    def _remember(self, inputs: Tensor, outputs: Tensor) -> None:
        """Keep the rollout's transitions for the model."""
        if self.updates < self.cfg.warm_up:
            self.model.input_normalizer.update(inputs)
            self.model.output_normalizer.update(outputs)
        rows = torch.cat([inputs, outputs], 1)[~self._rollout["broken"].flatten()][: len(self._memory)]
        places = torch.arange(self._remembered, self._remembered + len(rows), device=self.device) % len(self._memory)
        self._memory[places] = rows
        self._remembered += len(rows)

    def _fit_model(self) -> Tensor:
        rows = _some(self._memory[: max(self._remembered, 1)], self.cfg.model_batch)
        with self._precision():
            loss = self._fitted.loss(*rows.tensor_split([self.model.num_inputs], 1))
        loss.backward()
        self._descents["model"].step(self._annealed(self.cfg.model_learning_rate))
        _follow(self.model, self._fitted, 1 - _MODEL_AVERAGING)
        return loss.detach()

    def _retrace(self) -> _Lesson:
        gain, state, rewards = self.gain(self._rollout, self._clearance)
        if not self._has_checked_rewards:
            self._name_flat_rewards(state)
        gradients = torch.autograd.grad(-gain, list(self.learner.mlp.parameters()))
        return _Lesson(gradients, *self._value_targets(state, rewards))

    def gain(self, rollout: Rollout, clearance: Clearance | None = None) -> tuple[Tensor, State, Tensor]:
        """Return what the policy climbs, the T x N states that its actions led to, and their rewards [T, N]."""
        cfg = self.cfg
        retracer = self._retracer
        clearance = clearance or self.model.clearances(retracer.before(rollout))
        discounts = cfg.gamma * ~rollout["done"]
        replay = Replay(self.learner.mlp, list(part(rollout, "layer").values()))

        def policy(t: int, obs: Tensor) -> Tensor:
            return replay.at(t, self.learner.obs_normalizer(obs))

        with _frozen(self.critic):
            steps = retracer.steps(rollout, policy, self.model, clearance, discounts, cfg.most_gradient)
            last = {name: value[-1:] for name, value in rollout.items()}
            last_state = retracer.after(last, Steps(*(each[-1:] for each in steps)), discounts[-1:])
            last_values = self.critic(self.critic.inputs(last_state)) * ~rollout["failed"][-1]
        state = retracer.after(rollout, steps, discounts)
        rewards = self._env.judge.shares(state).sum(1).view_as(discounts)
        at_stake = last_values.detach().mean().clamp(min=_LEAST_STAKE)
        # `discounts` act on the way back, so that each action sees the discounted sum from its own step on.
        gains = (1 - cfg.gamma) * rewards - self._caution * at_stake * self._hazard(state).view_as(discounts)
        gains = torch.cat([gains[:-1], gains[-1:] + cfg.gamma * last_values])
        return (gains * ~rollout["broken"]).mean(), state, rewards

    def _name_flat_rewards(self, state: State) -> None:
        """Name each of the user's rewards that the policy cannot climb."""
        self._has_checked_rewards = True
        rewards = self._env.judge.rewards
        own = [name for name in rewards if not self._env.task.rewards[name].kind.startswith("rl_ext:")]
        if flat := [name for name in own if not rewards[name](state).requires_grad]:
            notify(
                f"These rewards have no gradient, so only the critic learns of them: {', '.join(flat)}. "
                "If they matter, add --learner ppo."
            )

    def _hazard(self, state: State) -> Tensor:
        """Return a smooth stand-in for the chance of failing."""
        if not self._nearness:
            return torch.zeros_like(state.qpos[:, 0])
        nearest = torch.stack([nearness(state) for nearness in self._nearness]).amax(0)
        return ((nearest - 1) / _HAZARD_WIDTH).sigmoid()

    @torch.no_grad()
    def _value_targets(self, state: State, rewards: Tensor) -> tuple[Tensor, Tensor]:
        """Return the critic's inputs, and its targets for all steps but the last."""
        done, failed, exhausted = (self._rollout[name] for name in ("done", "failed", "exhausted"))
        inputs = self.critic.inputs(state)
        values = self.critic(inputs).view_as(rewards).clamp(0, 1)
        values = values.where(~exhausted, values.mean())  # Nothing else holds the value of a clip's end.
        return inputs, lambda_returns(rewards.clamp(min=0), values, done, failed, self.cfg.gamma, _CRITIC_LAM).flatten()

    def _fit_actor(self, gradients: tuple[Tensor, ...]) -> Tensor:
        """Return whether the step was skipped."""
        for parameter, gradient in zip(self.learner.mlp.parameters(), gradients, strict=True):
            parameter.grad = gradient
        skipped = self._descents["actor"].step(self.learning_rate)
        share = max(1 - self.cfg.averaging, 1 / (self.updates - self.cfg.warm_up + 1))
        _follow(self.actor.mlp, self.learner.mlp, share)
        return skipped

    def _fit_critic(self, inputs: Tensor, targets: Tensor) -> Tensor:
        self.critic.normalizer.update(_some(inputs, _NORMALIZER_ROWS))
        for rows in torch.randperm(len(targets), device=self.device).chunk(self.cfg.critic_steps):
            with self._precision():
                loss = (self.critic(inputs[rows]) - targets[rows]).square().mean()
            loss.backward()
            self._descents["critic"].step(self._annealed(self.cfg.critic_learning_rate))
        return loss.detach()

    def _annealed(self, rate: float) -> float:
        return rate * self.learning_rate / self.cfg.learning_rate

    def _precision(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=bool(self.cfg.use_mixed_precision))

    def set_learning_rate(self, learning_rate: float) -> None:
        """Set the policy's rate. The others keep their ratio to it."""
        self.learning_rate = learning_rate

    def train_mode(self) -> None:
        self.actor.train()

    def eval_mode(self) -> None:
        self.actor.eval()

    def get_policy(self) -> Any:
        return self.actor

    @property
    def _networks(self) -> dict[str, nn.Module]:
        return {"actor": self.actor, "learner": self.learner.mlp, "value": self.critic, "dynamics": self.model}

    def save(self) -> dict[str, Any]:
        """Return what resuming needs. The model's transitions are left out."""
        weights = {f"{name}_state_dict": network.state_dict() for name, network in self._networks.items()}
        optimizers = {name: descent.state_dict() for name, descent in self._descents.items()}
        return weights | {"optimizer_state_dict": optimizers, "updates": self.updates}

    def load(self, loaded_dict: dict, load_cfg: dict | None, strict: bool) -> bool:
        for name, network in self._networks.items():
            network.load_state_dict(loaded_dict[f"{name}_state_dict"], strict=strict)
        for name, descent in self._descents.items():
            descent.load_state_dict(loaded_dict["optimizer_state_dict"][name])
        _follow(self._fitted, self.model, 1.0)
        self.updates = loaded_dict["updates"]
        return True

    def start_from(self, checkpoint: dict) -> None:
        """Take another run's actor, and its model and critic if both fit."""
        self.actor.load_state_dict(checkpoint["actor_state_dict"])
        self.learner.mlp.load_state_dict(self.actor.mlp.state_dict())
        helpers = {"dynamics_state_dict": self.model, "value_state_dict": self.critic}
        if all(_shapes(checkpoint.get(key, {})) == _shapes(network.state_dict()) for key, network in helpers.items()):
            for key, network in helpers.items():
                network.load_state_dict(checkpoint[key])
            _follow(self._fitted, self.model, 1.0)
            self.updates = self.cfg.warm_up

    def broadcast_parameters(self) -> None:
        broadcast_weights(self._networks.values())
        _follow(self._fitted, self.model, 1.0)


@contextmanager
def _frozen(network: nn.Module) -> Iterator[None]:
    """Let gradients pass through `network`, and not to its weights."""
    network.requires_grad_(False)
    try:
        yield
    finally:
        network.requires_grad_(True)


@torch.no_grad()
def _follow(mean: nn.Module, network: nn.Module, share: float) -> None:
    torch._foreach_lerp_(list(mean.parameters()), list(network.parameters()), share)


def _some(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,), device=rows.device)]


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}
