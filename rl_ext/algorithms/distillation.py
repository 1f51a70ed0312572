"""DAgger (Ross et al. 2011) for the latent actors."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.utils import resolve_callable, resolve_obs_groups, resolve_optimizer
from tensordict import TensorDict
from torch import Tensor, nn

from rl_ext.algorithms import compat
from rl_ext.algorithms.buffer import Tensors
from rl_ext.algorithms.checks import check_optimizer
from rl_ext.algorithms.labelled_steps import LabelledSteps
from rl_ext.algorithms.latent_ppo import read_actor
from rl_ext.algorithms.lessons import TARGET_ACTIONS, lesson_for
from rl_ext.algorithms.optimizers import OPTIMIZERS
from rl_ext.algorithms.ranks import average_gradients, broadcast_weights
from rl_ext.errors import UsageError, require
from rl_ext.models.handover import copy_parts
from rl_ext.models.intent import INTENT
from rl_ext.models.parts import Inputs

_REPORT_STEPS = 2048  # Statistics look at no more of the newest steps than this.


@dataclass(kw_only=True)
class DistillationSettings:
    """A schedule is (first value, last value, the progress at which the last is reached)."""

    learning_rate: float = 1e-3
    optimizer: str = "adam"
    num_learning_epochs: int = 2
    """An update draws this many rollouts' worth of steps from the buffer."""
    num_mini_batches: int = 8
    """A minibatch is a rollout's steps divided by this."""
    max_grad_norm: float = 1.0
    buffer_size: int = 200_000
    """Steps kept for replay. It is raised to one rollout."""
    teacher_share: Sequence[float] = (1.0, 0.0, 0.1)
    """Schedule of the chance that the teacher, not the student, acts at a step."""
    action_noise: float = 0.0
    """Deviation of the noise on the actions taken, so that the student sees recoveries. Labels get none."""
    kl_coef: Sequence[float] = (1e-4, 2e-3, 0.5)
    """Schedule of the weight of a VAE's KL, against the mean squared error of an action."""
    schedule_iterations: int = 1000
    """The updates that count as progress 1, unless the runner sets `progress`."""
    teacher_offset: str | None = None
    """An observation group that is added to the teacher's output."""
    action_units: Sequence[float] | None = None
    """For each action, the size of a unit of it. Errors count in proportion, so the latent goes where it matters."""
    init_checkpoint: str | None = None
    """The file that holds the teacher."""
    use_mixed_precision: bool = False

    def __post_init__(self) -> None:
        check_optimizer(self.optimizer)
        for name in (
            "learning_rate",
            "num_learning_epochs",
            "num_mini_batches",
            "max_grad_norm",
            "schedule_iterations",
        ):
            require(getattr(self, name) > 0, f"{name} must be above 0, got {getattr(self, name)}.")
        for name in ("teacher_share", "kl_coef"):
            schedule = getattr(self, name)
            require(
                isinstance(schedule, Sequence) and len(schedule) == 3 and min(schedule) >= 0 and 0 < schedule[2] <= 1,
                f"{name} must be (first, last, until), none negative and with 0 < until <= 1, got {schedule}.",
            )
        require(max(self.teacher_share) <= 1, f"teacher_share is a chance, so at most 1, got {self.teacher_share}.")
        require(self.action_noise >= 0, f"action_noise must not be negative, got {self.action_noise}.")


class LatentDistillation:
    """Trains the runner config's "actor" on the labels of its "teacher". It takes `DistillationSettings` by keyword."""

    progress: float | None = None
    """From 0 to 1 over the run, if the runner knows it."""

    def __init__(
        self,
        actor: Any,
        teacher: Any,
        num_steps: int,
        num_envs: int,
        device: str = "cpu",
        multi_gpu_cfg: dict | None = None,
        **settings: Any,
    ) -> None:
        known = [field.name for field in fields(DistillationSettings)]
        for name in settings:
            require(name in known, f"LatentDistillation has no setting {name!r}. It has: {', '.join(known)}.")
        self.settings = cfg = DistillationSettings(**settings)
        self.device, self.learning_rate = device, cfg.learning_rate
        self.actor, self.teacher = actor.to(device), teacher.to(device).eval().requires_grad_(False)
        self.lesson = lesson_for(actor, teacher)
        if cfg.action_units is not None:
            units = torch.tensor(cfg.action_units, dtype=torch.float32, device=device)
            fits = units.shape == actor.decoder.scale.shape and (units > 0).all()
            require(fits, f"action_units needs a number above 0 for each of the {len(actor.decoder.scale)} actions.")
            self.lesson.action_units = units / units.square().mean().sqrt()
        require(
            cfg.teacher_offset is None or not self.lesson.shares_decoder,
            "This student takes its teacher's decoder, which gives whole actions. Remove teacher_offset.",
        )
        self.is_multi_gpu = multi_gpu_cfg is not None
        self._parameters = [p for p in actor.parameters() if p.requires_grad]
        if cfg.optimizer in OPTIMIZERS:
            self.optimizer = OPTIMIZERS[cfg.optimizer]([actor], cfg.learning_rate, cfg.use_mixed_precision)
        else:
            stock: Any = resolve_optimizer(cfg.optimizer)
            self.optimizer = stock(self._parameters, lr=cfg.learning_rate)
        self._rollout_size = num_steps * num_envs
        self.storage = LabelledSteps(max(num_steps, cfg.buffer_size // num_envs), num_envs, device)
        self._groups = list({name: 0 for part in actor.modules() if isinstance(part, Inputs) for name in part.widths})
        self.updates, self._has_teacher = 0, False
        if cfg.init_checkpoint is not None:
            self.start_from(read_actor(cfg.init_checkpoint))

    @staticmethod
    def construct_algorithm(obs: TensorDict, env: VecEnv, cfg: dict, device: str) -> "LatentDistillation":
        """Build from a runner config, which has a "teacher" model and observation set in place of the critic's."""
        require("teacher" in cfg, 'LatentDistillation needs a "teacher": the actor config of the stage before.')
        cfg["obs_groups"] = resolve_obs_groups(obs, cfg["obs_groups"], ["actor", "teacher"])
        models = []
        for role in ("actor", "teacher"):
            options = copy.deepcopy(cfg[role])
            models.append(
                resolve_callable(options.pop("class_name"))(obs, cfg["obs_groups"], role, env.num_actions, **options)
            )
        # rsl_rl 5 reads this key.
        require(not cfg["algorithm"].setdefault("rnd_cfg", None), "Distillation has no reward. Remove rnd_cfg.")
        options = {name: value for name, value in cfg["algorithm"].items() if name != "rnd_cfg"}
        offset = options.get("teacher_offset")
        require(
            offset is None or (offset in obs and obs[offset].shape[1:] == (env.num_actions,)),
            f"teacher_offset={offset!r} must be an observation group as wide as the {env.num_actions} actions.",
        )
        sizes = cfg["num_steps_per_env"], env.num_envs
        return resolve_callable(options.pop("class_name"))(*models, *sizes, device, cfg["multi_gpu"], **options)

    def start_from(self, actor_state_dict: Mapping[str, Tensor]) -> None:
        """Load the teacher, and a guide, from the actor of the stage before. A prior also takes its decoder."""
        if self.lesson.shares_decoder:
            copy_parts(self.actor, actor_state_dict, only=("quantizer", "decoder"))
        try:
            self.teacher.load_state_dict(actor_state_dict)
        except RuntimeError as error:
            kind = type(self.teacher).__name__
            raise UsageError(
                f"The checkpoint does not hold the {kind} that is configured as teacher. {error}"
            ) from None
        if self.lesson.guide is not None:
            self.lesson.guide.copy(actor_state_dict)
        self._has_teacher = True

    @torch.no_grad()
    def act(self, obs: TensorDict) -> Tensor:
        """Store the teacher's labels, and return its or the student's actions."""
        require(self._has_teacher, "The teacher has no weights. Set the algorithm's init_checkpoint.")
        cfg, share = self.settings, self._scheduled(self.settings.teacher_share)
        actions, labels = self.lesson.label(obs)
        if cfg.teacher_offset is not None:
            actions = actions + obs[cfg.teacher_offset]
        seen = {name: obs[name] for name in (*self._groups, INTENT) if name in obs}
        self.storage.add({**seen, TARGET_ACTIONS: actions, **labels})
        if share < 1:
            actions = torch.where(torch.rand_like(actions[:, :1]) < share, actions, self.lesson.drive(obs))
        return actions + cfg.action_noise * torch.randn_like(actions) if cfg.action_noise else actions

    def process_env_step(self, obs: TensorDict, rewards: Tensor, dones: Tensor, extras: dict[str, Any]) -> Tensors:
        self.teacher.reset(dones)
        return {"Training/mean_reward": rewards}

    def compute_returns(self, obs: TensorDict) -> None:
        """Do nothing: rewards play no part."""

    def update(self) -> Any:
        """Learn from the buffer, and return losses and statistics as the installed `PPO` does."""
        cfg, kl_coef = self.settings, self._scheduled(self.settings.kl_coef)
        self._fit_statistics(self.storage.newest(self._rollout_size))
        with torch.no_grad():  # Before learning, while these steps are still unseen.
            report = self.lesson.report(self.storage.newest(min(self._rollout_size, _REPORT_STEPS)))
        history = [self._step(kl_coef) for _ in range(cfg.num_learning_epochs * cfg.num_mini_batches)]
        metrics = {name: torch.stack([step[name] for step in history]).mean() for name in history[0]} | report
        numbers = dict(zip(metrics, torch.stack(list(metrics.values())).tolist(), strict=True))
        numbers["Optimizer/learning_rate"] = self.learning_rate
        numbers["Distillation/teacher_share"] = self._scheduled(cfg.teacher_share)
        self.updates += 1
        losses = {name: value for name, value in numbers.items() if "/" not in name}
        return (losses, {k: v for k, v in numbers.items() if k not in losses}) if compat.IS_V6 else numbers

    def set_learning_rate(self, learning_rate: float) -> None:
        """Set the rate of every parameter group."""
        self.learning_rate = learning_rate
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate

    def train_mode(self) -> None:
        self.actor.train()

    def eval_mode(self) -> None:
        self.actor.eval()

    def get_policy(self) -> Any:
        return self.actor

    def save(self) -> dict:
        """Return what resuming needs. The buffer is left out."""
        parts = {"actor": self.actor, "teacher": self.teacher, "optimizer": self.optimizer}
        return {**{f"{name}_state_dict": part.state_dict() for name, part in parts.items()}, "updates": self.updates}

    def get_default_load_cfg(self) -> dict:
        return {"actor": True, "optimizer": True, "iteration": True}

    def load(self, loaded_dict: dict, load_cfg: dict | None, strict: bool) -> bool:
        """Load a checkpoint of this stage. Its teacher comes with its actor."""
        load_cfg = self.get_default_load_cfg() if load_cfg is None else load_cfg
        if load_cfg.get("actor"):
            self.actor.load_state_dict(loaded_dict["actor_state_dict"], strict=strict)
            if "teacher_state_dict" in loaded_dict:
                self.teacher.load_state_dict(loaded_dict["teacher_state_dict"], strict=strict)
                self._has_teacher = True
        if load_cfg.get("optimizer"):
            self.optimizer.load_state_dict(loaded_dict["optimizer_state_dict"])
            self.learning_rate = float(self.optimizer.param_groups[0]["lr"])
        if load_cfg.get("iteration"):
            self.updates = loaded_dict["updates"]
        return bool(load_cfg.get("iteration"))

    def broadcast_parameters(self) -> None:
        broadcast_weights([self.actor, self.teacher])

    def reduce_parameters(self) -> None:
        """Average the gradients over the ranks."""
        average_gradients([p.grad for p in self._parameters if p.grad is not None])

    def _scheduled(self, schedule: Sequence[float]) -> float:
        first, last, until = schedule
        progress = self.updates / self.settings.schedule_iterations if self.progress is None else self.progress
        return first + (last - first) * min(1.0, progress / until)

    @torch.no_grad()
    def _fit_statistics(self, rollout: TensorDict) -> None:
        self.actor.update_normalization(rollout)
        decoder = self.actor.decoder
        if not self.lesson.shares_decoder and not (decoder.calibrated or self.updates):
            decoder.calibrate(rollout, rollout[TARGET_ACTIONS])
            if self.is_multi_gpu:
                self.broadcast_parameters()

    def _step(self, kl_coef: float) -> Tensors:
        cfg, device_type = self.settings, torch.device(self.device).type
        batch = self.storage.draw(max(1, self._rollout_size // cfg.num_mini_batches))
        with torch.autocast(device_type, torch.bfloat16, enabled=cfg.use_mixed_precision):
            loss, metrics = self.lesson.loss(batch, kl_coef)
        self.optimizer.zero_grad()
        loss.backward()
        if self.is_multi_gpu:
            self.reduce_parameters()
        broken = ~nn.utils.clip_grad_norm_(self._parameters, cfg.max_grad_norm, foreach=True).isfinite()
        for parameter in self._parameters:  # Skipping the step would mean waiting for the device.
            if parameter.grad is not None:
                parameter.grad.masked_fill_(broken, 0.0)
        self.optimizer.step()
        return {name: value.detach() for name, value in metrics.items()}
