"""A task, as named terms."""

from dataclasses import dataclass, field
from typing import Literal

from rl_ext.envs.term import PRIVILEGED, Command, Observation, Randomization, Reward, Start, Termination
from rl_ext.errors import require
from rl_ext.schema import Checked
from rl_ext.sim.objects import FreeObject
from rl_ext.sim.terrain import Terrain

Remembered = Literal["last_target_offset", "gait_phase", "last_action"]

_CONTROLLER_TENSORS = ("qpos", "qvel", "memory", "noise", "joint_targets", "next_memory", "latent")


@dataclass(frozen=True, kw_only=True)
class JointTargets(Checked):
    """The action: each joint's target is a base plus the action times the joint's `action_scale`."""

    base: Literal["standing", "reference", "stride"] = "standing"
    """The standing pose, the targets that would replay the command "reference", or steps at the command "command"."""
    clamp: bool = False
    """Keep the targets within the joints' ranges."""


@dataclass(frozen=True, kw_only=True)
class TaskCfg(Checked):
    """Each dict holds terms by name, in the order in which they run."""

    rewards: dict[str, Reward] = field(default_factory=dict)
    terminations: dict[str, Termination] = field(default_factory=dict)
    observations: dict[str, Observation] = field(default_factory=dict)
    commands: dict[str, Command] = field(default_factory=dict)
    starts: dict[str, Start] = field(default_factory=dict)
    randomizations: dict[str, Randomization] = field(default_factory=dict)
    objects: dict[str, FreeObject] = field(default_factory=dict)
    terrain: Terrain | None = None
    """Generated ground. By default a flat floor."""
    action: JointTargets = JointTargets()
    memory: tuple[Remembered, ...] = ("last_target_offset",)
    """What the controller's `memory` begins with. Whatever else the observations need follows."""

    def __post_init__(self) -> None:
        for name in self.commands:
            require(name not in _CONTROLLER_TENSORS, f"The controller has a tensor {name!r}. Rename that command.")
        require(self.memory and len(set(self.memory)) == len(self.memory), "memory needs one or more distinct names.")

    @property
    def groups(self) -> list[str]:
        """The observation groups that are not privileged: "state", then the others as they first appear."""
        groups = dict.fromkeys(term.group for term in self.observations.values() if term.group != PRIVILEGED)
        return sorted(groups, key=lambda group: group != "state")

    @property
    def critic_groups(self) -> list[str]:
        has_terms = any(term.group == PRIVILEGED for term in self.observations.values())
        has_draws = any(getattr(term, "size", 0) for term in self.randomizations.values())
        return [*self.groups, PRIVILEGED] if has_terms or has_draws else self.groups
