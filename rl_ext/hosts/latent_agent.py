"""A trained decoder and its prior, in another simulator. It needs none of ours."""

import json
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any
from xml.etree import ElementTree

import torch
from torch import Tensor

from rl_ext.algorithms.latent_ppo import read_checkpoint
from rl_ext.errors import require

__all__ = ["Adapter", "LatentAgent"]

_ACTION_LIMIT = 20.0  # As in the environment that the decoder learned in.
_LAST_TARGET_OFFSET = "rl_ext:LastTargetOffset"
_BY_LATENTS = {
    "learning_rate": 1e-3,
    "num_learning_epochs": 1,
    "num_mini_batches": 8,
    "gamma": 0.98,
    "lam": 0.8,
    "critic_warmup": 20,
    "prior_kl_coef": 0.01,
}
_BY_INTENTS = {
    "class_name": "rl_ext:LatentIntentPPO",
    "learning_rate": 2e-3,
    "max_kl": 0.04,
    "num_learning_epochs": 4,
    "num_mini_batches": 4,
    "replay_rollouts": 4,
    "gamma": 0.99,
    "lam": 0.6,
    "critic_warmup": 1,
    "prior_kl_coef": 0.025,
}


def _to_root(qpos: Tensor, vectors_w: Tensor) -> Tensor:
    w, axis = qpos[:, 3:4], qpos[:, 4:7]
    twist = 2 * torch.linalg.cross(vectors_w, axis)
    return vectors_w + w * twist + torch.linalg.cross(twist, axis)


_SENSORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "rl_ext:Up": lambda qpos, qvel: _to_root(qpos, torch.nn.functional.pad(torch.ones_like(qpos[:, :1]), (2, 0))),
    "rl_ext:JointPos": lambda qpos, qvel: qpos[:, 7:],
    "rl_ext:JointVel": lambda qpos, qvel: qvel[:, 6:],
    "rl_ext:RootAngVel": lambda qpos, qvel: qvel[:, 3:6],
    "rl_ext:RootLinVel": lambda qpos, qvel: _to_root(qpos, qvel[:, :3]),
    "rl_ext:RootHeight": lambda qpos, qvel: qpos[:, 2:3],
}


class LatentAgent:
    """A prior or a VAE that is told no task: "pretrained:NAME", or a checkpoint file of `rl-ext train`."""

    def __init__(self, source: str) -> None:
        checkpoint = read_checkpoint(source)
        config = json.loads(checkpoint.get("config", "{}"))
        observations = config.get("task", {}).get("observations", {})
        require(
            config.get("agent") in ("prior", "vae") and "command" not in observations,
            f"{source} is no prior or VAE that is told no task. Try pretrained:g1-general-prior.",
        )
        self._source = source
        self._config = config
        self._has_intent = config[config["agent"]]["intent_size"] > 0
        self._terms = [term for term in observations.values() if term["group"] == "state"]
        unknown = {term["kind"] for term in self._terms} - {*_SENSORS, _LAST_TARGET_OFFSET}
        require(not unknown, f"The decoder of {source} reads {', '.join(sorted(unknown))}, which no adapter builds.")

        robot = checkpoint["robot"]["cfg"]
        joints = ElementTree.fromstring(checkpoint["robot"]["xml"]).iterfind("worldbody//joint")
        names = [joint.attrib["name"] for joint in joints if joint.get("type", "hinge") in ("hinge", "slide")]
        self.joint_names = [name for name in names if not _last_match(dict.fromkeys(robot["passive"], True), name)]
        """The order of the joints in everything here."""
        servos = [_last_match(robot["servos"], name) for name in self.joint_names]
        self.kp, self.kd, self.action_scale = torch.tensor([[s["kp"], s["kd"], s["action_scale"]] for s in servos]).T
        """[J]. The simulator's position servos must have these gains, and get a new target every 20 ms."""
        self.standing = torch.tensor([_last_match(robot["standing"], name) or 0.0 for name in self.joint_names])
        """[J] joint positions."""

    def actor_cfg(self) -> dict[str, Any]:
        """Return rsl_rl's "actor". Its first observation group must be the adapter's state, and any may follow."""
        config = self._config
        if config["agent"] == "vae":
            options = {"class_name": "rl_ext:VAEActor", **config["vae"]}
        else:
            options = {"class_name": "rl_ext:TokenActor", **config["tokens"], **config["prior"]}
        options = {name: value for name, value in options.items() if name not in ("encoder_dims", "guide")}
        if not self._has_intent:
            return options | {"keep_anchor": True}
        steady = {"temperature": 0.1} if config["agent"] == "vae" else {"temperature": 0.5, "top_p": 1.0}
        return options | steady | {"planner_dims": (128, 128)}

    def algorithm_cfg(self) -> dict[str, Any]:
        """Return rsl_rl's "algorithm", which starts from this agent's weights."""
        shared = {"init_checkpoint": self._source, "optimizer": "soap", "schedule": "fixed", "entropy_coef": 0.0}
        if self._has_intent:
            return shared | _BY_INTENTS
        name = "rl_ext:LatentVAEPPO" if self._config["agent"] == "vae" else "rl_ext:LatentTokenPPO"
        return shared | _BY_LATENTS | {"class_name": name}

    def adapter(self, num_envs: int, device: torch.device | str = "cpu") -> "Adapter":
        return Adapter(self._terms, self.standing.to(device), self.action_scale.to(device), num_envs)


class Adapter:
    """What the decoder sees of N robots, and what its actions mean. At each step call `state`, then `joint_targets`."""

    def __init__(self, terms: Sequence[Mapping], standing: Tensor, action_scale: Tensor, num_envs: int) -> None:
        self._terms = terms
        self._standing = standing
        self._action_scale = action_scale
        self._offset = standing.new_zeros(num_envs, len(standing))
        self._is_new = standing.new_ones(num_envs, 1, 1, dtype=torch.bool)
        self._joint_pos = torch.zeros_like(self._offset)
        self._windows: list[Tensor] = []  # For each term, [N, history, K], as the last `state` gave them.
        self._past: list[Tensor] = []

    def state(self, qpos: Tensor, qvel: Tensor) -> Tensor:
        """Return the decoder's observation group, from `qpos` [N, 7 + J] and `qvel` [N, 6 + J] as MuJoCo has them."""
        self._joint_pos = qpos[:, 7:].clone()
        self._windows = []
        for index, term in enumerate(self._terms):
            frame = self._offset if term["kind"] == _LAST_TARGET_OFFSET else _SENSORS[term["kind"]](qpos, qvel)
            first = frame[:, None].expand(-1, term["history"] - 1, -1)  # An episode's first frame fills its history.
            past = first.where(self._is_new, self._past[index]) if self._past else first
            self._windows.append(torch.cat([past, frame[:, None]], 1))
        return torch.cat([window.flatten(1) for window in self._windows], 1)

    def joint_targets(self, actions: Tensor) -> Tensor:
        """Return [N, J], rad. The history moves on by a step."""
        targets = self._standing + self._action_scale * actions.clamp(-_ACTION_LIMIT, _ACTION_LIMIT)
        self._offset.copy_(targets - self._joint_pos)
        self._past = [window[:, 1:] for window in self._windows]
        self._is_new.fill_(False)
        return targets

    def reset(self, rows: Tensor | slice) -> None:
        """Say that these robots begin a new episode."""
        self._offset[rows] = 0
        self._is_new[rows] = True


def _last_match(table: Mapping[str, Any], joint: str) -> Any:
    return next((table[key] for key in reversed(list(table)) if key == joint or fnmatchcase(joint, key)), None)
