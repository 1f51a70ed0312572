"""A rollout of the simulator, gone through again so that gradients pass from its later steps to its actions."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rl_ext.envs.actions import next_gait_phase
from rl_ext.envs.robot_env import RobotEnv
from rl_ext.envs.state import Named, Sensed, State
from rl_ext.world_model.anchors import anchored, carried
from rl_ext.world_model.dynamics import Clearance, Dynamics
from rl_ext.world_model.readings import Readings

Rollout = Mapping[str, Tensor]
"""The environment's transitions with "obs", "mean_action", "action" and "done", each [T, N, ...]."""


class Steps(NamedTuple):
    """What the actions led to, each [T, N, ...], with gradients."""

    qpos: Tensor
    qvel: Tensor
    ctrl: Tensor
    joint_targets: Tensor
    action: Tensor
    last_action: Tensor
    last_target_offset: Tensor


class Retracer:
    """Every value is the recorded one. The slopes are those of the task's terms, the policy and the model."""

    def __init__(self, env: RobotEnv) -> None:
        self._env = env
        self._scene = env.scene
        self._readings = Readings(env.scene)
        groups = env.task.groups
        self._widths = {name: width for group in groups for name, width in env.columns[group].items()}
        self._histories = {name: env.observer.terms[name].history for name in self._widths}
        self._constant_terms: set[str] = set()  # Observations that no action can change, such as a command.

    def before(self, rollout: Rollout) -> Sensed:
        """Return the T x N states that the engine was given."""
        return Sensed(self._scene, rollout["qpos"].flatten(0, 1), rollout["qvel"].flatten(0, 1))

    def model_inputs(self, rollout: Rollout, model: Dynamics, clearance: Clearance) -> Tensor:
        """Return [T, N, inputs], with no gradient."""
        ctrl = rollout["ctrl"]
        draws = self._env.variation.draws.repeat(len(ctrl), 1)
        return model.inputs(self.before(rollout), ctrl.flatten(0, 1), draws, clearance).unflatten(0, ctrl.shape[:2])

    def steps(
        self,
        rollout: Rollout,
        policy: Callable[[int, Tensor], Tensor],
        model: Dynamics,
        clearance: Clearance,
        discounts: Tensor,
        most_gradient: float,
    ) -> Steps:
        """`discounts` [T, N] scale the gradient that passes from each next step to the step before."""
        length, count = discounts.shape
        env = self._env
        draws = env.variation.draws
        lag = self._lag(length)
        advance = model.replayed(self.model_inputs(rollout, model, clearance))
        clearances = [Clearance(*parts) for parts in zip(*(each.split(count) for each in clearance), strict=True)]
        columns = dict(zip(self._widths, rollout["obs"].split(list(self._widths.values()), 2), strict=True))
        commands = part(rollout, "command")

        # What each step hands to the next. Rewards judge the mean actions, which exploration does not shake.
        recorded = {
            "qpos": rollout["qpos"],
            "qvel": rollout["qvel"],
            "joint_targets": rollout["joint_targets"].roll(1, 0),  # Only its slope counts.
            "last_action": torch.cat([rollout["memory/last_action"][:1], rollout["mean_action"][:-1]]),
            "last_target_offset": rollout["memory/last_target_offset"],
        }
        for name, history in self._histories.items():
            if history > 1:
                recorded[f"past/{name}"] = columns[name][:, :, : self._widths[name] // history * (history - 1)]
        sizes = [value.shape[2] for value in recorded.values()]
        carries = torch.cat(list(recorded.values()), 2)
        carry = carries[0].clone().requires_grad_()

        steps = []
        for t in range(length):
            now = dict(zip(recorded, carry.split(sizes, 1), strict=True))
            sensed = Sensed(
                self._scene,
                now["qpos"],
                now["qvel"],
                commands=Named.of("command", {name: value[t] for name, value in commands.items()}),
                memory=now | {"gait_phase": rollout["memory/gait_phase"][t]},
            )
            obs, past = self._observe(sensed, now, {name: value[t] for name, value in columns.items()})
            mean_action = policy(t, obs)
            targets = env.joint_targets(sensed, anchored(mean_action, rollout["action"][t]))
            ctrl = anchored(targets.lerp(now["joint_targets"], lag[t]), rollout["ctrl"][t])
            qpos, qvel = advance(t, sensed, model.inputs(sensed, ctrl, draws, clearances[t]))
            steps.append(Steps(qpos, qvel, ctrl, targets, mean_action, now["last_action"], now["last_target_offset"]))
            if t + 1 < length:
                modelled = torch.cat([qpos, qvel, targets, mean_action, targets - sensed.joint_pos, *past], 1)
                carry = carried(modelled, carries[t + 1], discounts[t], most_gradient)
        stacked = Steps(*map(torch.stack, zip(*steps, strict=True)))
        return stacked._replace(
            qpos=anchored(stacked.qpos, rollout["next_qpos"]), qvel=anchored(stacked.qvel, rollout["next_qvel"])
        )

    def after(self, rollout: Rollout, steps: Steps, discounts: Tensor) -> State:
        """Return the T x N states that the rewards read."""
        readings = self._readings.engine(rollout, steps.qpos, steps.qvel, steps.ctrl)
        given = {
            "action": steps.action,
            "joint_targets": steps.joint_targets,
            "steps": rollout["steps"] + 1,
        }
        memory = {
            "last_action": steps.last_action,
            "last_target_offset": steps.last_target_offset,
            "gait_phase": next_gait_phase(self._scene, rollout["memory/gait_phase"]),
        }

        def state(select: Callable[[Tensor], Tensor], variables: Mapping[str, Tensor]) -> State:
            return State(
                self._scene,
                select(steps.qpos),
                select(steps.qvel),
                commands=Named.of("command", {name: select(v) for name, v in part(rollout, "command").items()}),
                memory={name: select(value) for name, value in memory.items()},
                variables=variables,
                engine=lambda name: select(readings[name]),
                progress=self._env.progress,
                **{name: select(value) for name, value in given.items()},
            )

        recorded = part(rollout, "variable")
        variables = Named.of("variable", {name: value.flatten(0, 1) for name, value in recorded.items()})
        for name, variable in self._scene.variables.items():
            if variable.step is None:
                continue
            value = variable.step(state(_merged, variables), variables[name])
            if value.requires_grad:  # It remembers what the actions did, so each step's value needs the one before.
                earlier = {key: item.unflatten(0, discounts.shape) for key, item in variables.items()}
                rows = _Rows()
                values: list[Tensor] = []
                for t, start in enumerate(recorded[name]):
                    if t:
                        start = anchored(values[-1] * discounts[t - 1].view(-1, *[1] * (start.ndim - 1)), start)
                    row = rows.at(t)
                    known = Named.of("variable", {key: row(item) for key, item in earlier.items()})
                    values.append(variable.step(state(row, known), start))
                value = torch.cat(values)
            variables[name] = value
        return state(_merged, variables)

    def _observe(
        self, sensed: Sensed, now: Mapping[str, Tensor], recorded: Mapping[str, Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the actor's observation, and the frames that each history keeps."""
        parts = []
        past = []
        for name, history in self._histories.items():
            seen = recorded[name]
            if name not in self._constant_terms:
                seen = self._env.observer.functions[name](sensed).float()
                if not seen.requires_grad:
                    self._constant_terms.add(name)
                if history > 1:
                    seen = torch.cat([now[f"past/{name}"], seen], 1)
            parts.append(seen)
            if history > 1:
                past.append(seen[:, self._widths[name] // history :])
        return torch.cat(parts, 1), past

    def _lag(self, length: int) -> Tensor:
        """Return [T, N, 1]: the share of the last step's targets in what the servos get."""
        lag = self._env.variation.draws.new_zeros(length * self._env.num_envs, 1)
        for drive, draws in self._env.variation.drives:
            lag = drive(lag, torch.ones_like(lag), draws.repeat(length, 1))
        return lag.view(length, -1, 1)


class _Rows:
    """Takes step t of tensors [T, N, ...]. Indexing each time would make T gradients of the whole size."""

    def __init__(self) -> None:
        self._unbound: dict[int, tuple[Tensor, tuple[Tensor, ...]]] = {}

    def at(self, t: int) -> Callable[[Tensor], Tensor]:
        def row(tensor: Tensor) -> Tensor:
            if id(tensor) not in self._unbound:
                self._unbound[id(tensor)] = (tensor, tensor.unbind())  # Keeping the tensor keeps its id its own.
            return self._unbound[id(tensor)][1][t]

        return row


def _merged(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, 1)


def part(rollout: Rollout, kind: str) -> dict[str, Tensor]:
    """Return the entries "KIND/NAME" by their names."""
    prefix = f"{kind}/"
    return {name.removeprefix(prefix): value for name, value in rollout.items() if name.startswith(prefix)}
