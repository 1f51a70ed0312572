"""Latent actions for an mjlab task."""

from copy import deepcopy
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from mjlab.envs import ManagerBasedRlEnv, ManagerBasedRlEnvCfg
from mjlab.envs.mdp.actions import JointPositionAction, JointPositionActionCfg
from mjlab.managers.observation_manager import ObservationGroupCfg, ObservationTermCfg
from mjlab.rl import RslRlOnPolicyRunnerCfg
from torch import Tensor

from rl_ext.errors import require
from rl_ext.hosts.latent_agent import LatentAgent

_ACTION = "joint_pos"
_STATE = "decoder_state"
_CONTROL_DT = 0.02  # s


@dataclass
class LatentRunnerCfg(RslRlOnPolicyRunnerCfg):
    """mjlab's runner config, with the arguments of a latent actor and of its algorithm."""

    actor: dict[str, Any] = field(default_factory=dict)
    algorithm: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class DecodedActionCfg(JointPositionActionCfg):
    """Joint targets as the decoder of `source` means them."""

    source: str

    def build(self, env: ManagerBasedRlEnv) -> "DecodedAction":
        return DecodedAction(self, env)


class DecodedAction(JointPositionAction):
    def __init__(self, cfg: DecodedActionCfg, env: ManagerBasedRlEnv) -> None:
        super().__init__(cfg, env)
        agent = LatentAgent(cfg.source)
        require(list(self.target_names) == agent.joint_names, f"{cfg.source} drives other joints than this robot's.")
        require(abs(env.step_dt - _CONTROL_DT) < 1e-6, f"{cfg.source} acts every {_CONTROL_DT} s. Set the decimation.")
        self._scale = agent.action_scale.to(self.device)[None]  # mjlab's export reads it.
        self._adapter = agent.adapter(self.num_envs, self.device)

    def state(self) -> Tensor:
        data = self._entity.data
        qpos = torch.cat([data.root_link_pose_w, data.joint_pos_biased[:, self.target_ids]], 1)
        qvel = torch.cat([data.root_link_lin_vel_w, data.root_link_ang_vel_b, data.joint_vel[:, self.target_ids]], 1)
        return self._adapter.state(qpos, qvel)

    def process_actions(self, actions: Tensor) -> None:
        self._raw_actions[:] = actions
        self._processed_actions = self._adapter.joint_targets(actions)

    def reset(self, env_ids: Tensor | slice | None = None) -> None:
        super().reset(env_ids)
        self._adapter.reset(slice(None) if env_ids is None else env_ids)


def with_decoder(env_cfg: ManagerBasedRlEnvCfg, source: str) -> ManagerBasedRlEnvCfg:
    """Return a copy of a task whose action is that of the decoder of `source`, with the group that it reads."""
    require(list(env_cfg.actions) == [_ACTION], f"The task needs one action, {_ACTION!r}, as mjlab's G1 tasks have.")
    copy = deepcopy(env_cfg)
    old = copy.actions[_ACTION]
    copy.actions[_ACTION] = DecodedActionCfg(entity_name=old.entity_name, actuator_names=(".*",), source=source)
    copy.observations[_STATE] = ObservationGroupCfg(terms={_STATE: ObservationTermCfg(func=_decoder_state)})
    return copy


def with_latent_agent(runner_cfg: RslRlOnPolicyRunnerCfg, source: str) -> LatentRunnerCfg:
    """Return a copy of a runner config that learns to choose the latents of `source`, for a task `with_decoder`."""
    agent = LatentAgent(source)
    settings = {each.name: deepcopy(getattr(runner_cfg, each.name)) for each in fields(RslRlOnPolicyRunnerCfg)}
    groups = settings["obs_groups"]
    groups["actor"] = (_STATE, *groups["actor"])
    return LatentRunnerCfg(**settings | {"actor": agent.actor_cfg(), "algorithm": agent.algorithm_cfg()})


def _decoder_state(env: ManagerBasedRlEnv) -> Tensor:
    return env.action_manager.get_term(_ACTION).state()
