"""Scores of a velocity policy, from seeded trials."""

from collections import defaultdict
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from rl_ext.policy.controller import Controller
from rl_ext.policy.outcomes import DIVERGED, Outcomes
from rl_ext.policy.progress import Progress
from rl_ext.policy.rollout import Rollout, disturbed_start
from rl_ext.policy.tape import AFTERMATH_STEPS, Tape
from rl_ext.sim.kinematics import heading_motion
from rl_ext.sim.robot import CONTROL_DT
from rl_ext.terms import VelocityCommand

# A policy with the default range of commands is tried a little inside it.
_COMMAND_LOW = (-0.3, -0.3, -0.8)
_COMMAND_HIGH = (1.0, 0.3, 0.8)
_COMMANDS = 4
_COMMAND_STEPS = 250
_SETTLING_STEPS = 100
_WINDOW_STEPS = 25
_LEAST_HEIGHT = 0.6  # Of the standing height.
_LEAST_UPRIGHTNESS = 0.5  # The cosine of the root's tilt.
# A trial's mean error may be this, in m/s or rad/s, plus a share of its mean command. Where that command is above
# 0.15, an error of 0.15 therefore passes, and standing still fails.
_ERROR_ALLOWED = 0.1
_ERROR_SHARE = 1 / 3

STEPS = _COMMANDS * _COMMAND_STEPS
"""Of a whole trial."""


class _Hold(NamedTuple):
    """The settled part of one command, in N trials."""

    windows: np.ndarray  # [W, N, 3]: the mean vx, vy and yaw rate in each short window
    acceleration: np.ndarray  # [N]: of the joints, root mean square, rad/s²


def steer(
    controller: Controller, name: str, trials: int, seed: int, progress: Progress, tape: Tape | None = None
) -> tuple[dict[str, Any], Outcomes]:
    """From standing, follow four random commands for 5 s each. Speeds are means over each one's last 3 s."""
    low, high = _range_of(controller.recipe.play_task.commands[name])
    commands = np.random.default_rng(seed).uniform(low, high, (_COMMANDS, trials, 3))
    robot = controller.robot
    rollout = disturbed_start(controller, robot.standing, np.zeros(len(robot.standing) - 1), trials, seed, tape)
    outcomes = Outcomes(trials)
    velocities = np.zeros_like(commands)
    measured: dict[str, list[float]] = defaultdict(list)
    for index, command in enumerate(commands):
        hold = _hold(rollout, {name: command}, index * _COMMAND_STEPS, outcomes, progress)
        if hold is None:
            for _ in range(AFTERMATH_STEPS if tape else 0):
                rollout.step(**{name: command})
            break
        velocities[index] = hold.windows.mean(0)
        for key, values in _measure(hold, command).items():
            measured[key].extend(values[~outcomes.failed].tolist())

    stayed_up = float((~outcomes.failed).mean())
    judge_obedience(outcomes, velocities, commands, robot.body_names[1])
    scores = {**outcomes.success(), "stayed_up": stayed_up}
    for key in ("speed_error", "yaw_rate_error", "window_speed_error", "window_yaw_rate_error"):
        scores[key] = fmean(measured[key]) if measured else None
    return scores | {
        "median_speed": median(measured["speed"]) if measured else None,
        "joint_acceleration": fmean(measured["acceleration"]) if measured else None,
        "diverged": sum(failure.rule == DIVERGED for failure in outcomes.failures),
        "command_low": list(low),
        "command_high": list(high),
        **outcomes.report(STEPS),
    }, outcomes


def judge_obedience(outcomes: Outcomes, velocities: np.ndarray, commands: np.ndarray, body: str) -> None:
    """Fail the trials whose mean `velocities` [C, N, 3] miss their `commands`, as the worst command ends."""
    for rule, axes in (("speed", slice(0, 2)), ("yaw_rate", slice(2, 3))):
        errors = np.linalg.norm((velocities - commands)[..., axes], axis=2)
        asked = np.linalg.norm(commands[..., axes], axis=2).mean(0)
        ignored = errors.mean(0) > _ERROR_ALLOWED + _ERROR_SHARE * asked
        outcomes.note(rule, ignored, (errors.argmax(0) + 1) * _COMMAND_STEPS, body)


def _range_of(command: object) -> tuple[tuple[float, ...], tuple[float, ...]]:
    assert isinstance(command, VelocityCommand)
    default = VelocityCommand()
    is_default = command.low == default.low and command.high == default.high
    return (_COMMAND_LOW, _COMMAND_HIGH) if is_default else (command.low, command.high)


def _hold(
    rollout: Rollout, given: dict[str, np.ndarray], steps_before: int, outcomes: Outcomes, progress: Progress
) -> _Hold | None:
    """Follow one command, and note the falls. Return None as soon as no trial is left."""
    robot = rollout.controller.robot
    trials = len(outcomes.failed)
    settled_steps = _COMMAND_STEPS - _SETTLING_STEPS
    windows = np.zeros((settled_steps // _WINDOW_STEPS, trials, 3))
    squares = np.zeros(trials)
    last_qvel = np.zeros(())
    for step in range(_COMMAND_STEPS):
        rollout.step(**given)
        progress.advance()
        poses = np.where(rollout.diverged[:, None], robot.standing, rollout.poses)
        qvel = np.where(rollout.diverged[:, None], 0, rollout.sim.qvel.double().numpy())
        _note_falls(outcomes, rollout, poses, steps_before + step + 1)
        if outcomes.failed.all():
            return None
        if step >= _SETTLING_STEPS:
            windows[(step - _SETTLING_STEPS) // _WINDOW_STEPS] += heading_motion(poses, qvel) / _WINDOW_STEPS
        if step > _SETTLING_STEPS:
            squares += np.square((qvel - last_qvel)[:, robot.joint_dofs] / CONTROL_DT).mean(1)
        last_qvel = qvel
    return _Hold(windows, np.sqrt(squares / (settled_steps - 1)))


def _note_falls(outcomes: Outcomes, rollout: Rollout, poses: np.ndarray, step: int) -> None:
    scene = rollout.controller.interface.scene
    root = scene.robot.body_names[1]
    height = scene.over_ground(rollout.sim.qpos[:, :3]).numpy()
    uprightness = 1 - 2 * np.square(poses[:, 4:6]).sum(1)
    outcomes.note(DIVERGED, rollout.diverged, step)
    outcomes.note("height", height < _LEAST_HEIGHT * scene.robot.cfg.standing_height, step, root)
    outcomes.note("tilt", uprightness < _LEAST_UPRIGHTNESS, step, root)


def _measure(hold: _Hold, command: np.ndarray) -> dict[str, np.ndarray]:
    """Return each trial's figures for one command, [N] each."""
    velocity = hold.windows.mean(0)
    error = velocity - command
    window_errors = hold.windows - command
    return {
        "speed_error": np.linalg.norm(error[:, :2], axis=1),
        "yaw_rate_error": np.abs(error[:, 2]),
        "window_speed_error": np.linalg.norm(window_errors[..., :2], axis=2).mean(0),
        "window_yaw_rate_error": np.abs(window_errors[..., 2]).mean(0),
        "speed": np.linalg.norm(velocity[:, :2], axis=1),
        "acceleration": hold.acceleration,
    }
