"""The report before a policy goes on a robot: its falls, its margins, what it survives, and a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import torch

from rl_ext import terms
from rl_ext.configs.hardware import faults
from rl_ext.console import notify
from rl_ext.envs.term import Missing, build_all
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.motion.leads import from_and_to_standing
from rl_ext.motion.reference import Reference
from rl_ext.policy.controller import Controller
from rl_ext.policy.evaluate import require_trials
from rl_ext.policy.imperfect import ImperfectRollout, Strain
from rl_ext.policy.rollout import on_the_floor
from rl_ext.policy.trials import off_clip
from rl_ext.recipes.recipe import RobotRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.sim.hardware import payloads_of
from rl_ext.sim.names import by_joint, listed
from rl_ext.threads import torch_threads

_STEPS = 1000  # Of a trial that follows no clip. One of a sweep has half as many.
_SWEEP_TRIALS = 8
_LATENCIES = (0.5, 1.0, 1.5, 2.0, 3.0, 4.0)  # This and the next are multiples of the most in the robot's config.
_PAYLOADS = (0.5, 1.0, 2.0, 3.0, 4.0)
_LEAST_LATENCY = 0.01  # s. The unit of the sweep, where the config has less.
_LONGEST_LATENCY = 0.5  # s

# Policies that run on real G1s reach a heat of 0.35, and a torque change of 6% of the mean torque limit.
_HOT = 0.4
_JERKY = 0.07
_OFTEN = 0.05  # Of the steps.


def preflight(checkpoint: Checkpoint, clips: Sequence[Clip], trials: int, seed: int) -> dict[str, Any]:
    """Try a policy on `trials` imperfect robots. A tracker plays each of `clips` from standing to standing."""
    recipe = checkpoint.recipe
    require(isinstance(recipe, RobotRecipe), f"{recipe.name} has no robot. Drop --hardware.")
    require_trials(trials, seed)
    with torch_threads(1), torch.random.fork_rng([]):
        controller = Controller.load(checkpoint)
        course = _Course.of(controller, clips, seed)
        strain = Strain(controller.robot)
        notify("Trying the policy on imperfect robots, and then with more and more latency and payload.")
        falls, stops = course.run(trials, _STEPS, {}, strain=strain)
        count = trials * len(course.references)
        report: dict[str, Any] = {
            "recipe": recipe.name,
            "iteration": checkpoint.iteration,
            "trials": count,
            "success": 1 - (falls + stops) / count,
            "falls": falls,
            "stops": stops,
            "needs_odometry": controller.needs_odometry,
            "torque_change": strain.torque_change,
            "joints": strain.by_joint(),
            **_survived(course, min(trials, _SWEEP_TRIALS)),
        }
    report["heat"] = max(joint["heat"] for joint in report["joints"].values())
    problems = _problems(report, controller)
    cautions = _cautions(report, controller)
    return report | {"problems": problems, "cautions": cautions, "ready": not problems, "verdict": _verdict(problems)}


@dataclass(frozen=True)
class _Course:
    """What each robot must get through: every clip, or else a while of its own task."""

    controller: Controller
    references: Sequence[Reference | None]
    terminations: Sequence[Callable[[terms.State], torch.Tensor]]
    seed: int

    @classmethod
    def of(cls, controller: Controller, clips: Sequence[Clip], seed: int) -> "_Course":
        if clips:
            references = [Reference.of(from_and_to_standing(clip, controller.robot)) for clip in clips]
            return cls(controller, references, [], seed)
        failures = {
            name: term
            for name, term in controller.interface.task.terminations.items()
            if isinstance(term, Missing) or not (term.time_out or isinstance(term, terms.TooFast))
        }
        built = build_all(failures, "termination", controller.interface.scene)
        return cls(controller, [None], list(built.values()), seed)

    def run(
        self, trials: int, steps: int, changes: Mapping[str, Any], at_most: str = "", strain: Strain | None = None
    ) -> tuple[int, int]:
        """Return how many trials fall, and how many the speed stop ends. With no `strain` the first ends them all."""
        robot = self.controller.robot
        torch.manual_seed(self.seed)
        # The engine's own delay, in place of the cheaper blend that training uses.
        imperfections = faults() | {"delay": terms.Latency(seconds=robot.cfg.hardware.latency)} | dict(changes)
        rollout = ImperfectRollout(self.controller, trials, self.seed, imperfections, at_most)
        falls = stops = 0
        for reference in self.references:
            if reference:
                rollout.follow(reference)
            rollout.start(on_the_floor(rollout.world.robot, reference.qpos[:1]) if reference else None)
            up = np.ones(trials, bool)
            for step in range(len(reference.qpos) - 1 if reference else steps):
                rollout.step(**({"reference": reference.window(step)} if reference else {}))
                fallen = up & self._fallen(rollout, reference, step + 1)
                speeds = rollout.state().joint_vel.abs().amax(1).numpy()
                stopped = up & ~fallen & (speeds > robot.cfg.hardware.stop_speed)
                if strain:
                    strain.add(rollout, up & ~rollout.diverged, first=step == 0)
                falls += int(fallen.sum())
                stops += int(stopped.sum())
                up &= ~(fallen | stopped)
                if not strain and falls + stops:
                    return falls, stops
                if not up.any():
                    break
        return falls, stops

    def _fallen(self, rollout: ImperfectRollout, reference: Reference | None, frame: int) -> np.ndarray:
        if reference is None:
            return np.any([rollout.diverged, *(end(rollout.state()).numpy() for end in self.terminations)], 0)
        robot = self.controller.robot
        poses = np.where(rollout.diverged[:, None], robot.standing, rollout.poses)
        return rollout.diverged | off_clip(robot, poses, reference.qpos[frame])


def _survived(course: _Course, trials: int) -> dict[str, float | None]:
    """Return the most latency and payload before the first at which any trial fails. The other faults stay."""
    robot = course.controller.robot
    unit = max(robot.cfg.hardware.latency[1], _LEAST_LATENCY)
    latencies = [multiple * unit for multiple in _LATENCIES if multiple * unit <= _LONGEST_LATENCY]

    def bears_latency(seconds: float) -> bool:
        return not any(course.run(trials, _STEPS // 2, {"delay": terms.Latency(seconds=(seconds, seconds))}))

    def bears_payload(scale: float) -> bool:
        return not any(course.run(trials, _STEPS // 2, {"payloads": terms.Payloads(scale=scale)}, "payloads"))

    scale = max(takewhile(bears_payload, _PAYLOADS), default=None)
    trunk, hand = payloads_of(robot)
    return {
        "latency_survived": max(takewhile(bears_latency, latencies), default=None),
        "trunk_payload_survived": scale and scale * trunk,
        "hand_payload_survived": scale and scale * hand * bool(robot.cfg.hands),
    }


def _problems(report: Mapping[str, Any], controller: Controller) -> list[str]:
    hardware = controller.robot.cfg.hardware
    trunk, _ = payloads_of(controller.robot)
    advice = "Train it for longer." if "hardware" in controller.recipe.presets else "Train it with --hardware."
    if report["needs_odometry"]:
        return ["It observes its position or linear velocity, which the robot does not know. Train it with --hardware."]
    failures = {
        f"It fell or left its clip in {report['falls']} of {report['trials']} trials.": report["falls"],
        f"A joint passed the stop at {hardware.stop_speed:g} rad/s in {report['stops']} trials.": report["stops"],
        f"It does not survive the robot's {1000 * hardware.latency[1]:g} ms of latency.": _short_of(
            report["latency_survived"], hardware.latency[1]
        ),
        "It does not survive the robot's full payload.": _short_of(report["trunk_payload_survived"], trunk),
    }
    problems = [problem for problem, holds in failures.items() if holds]
    if problems:
        problems[-1] += f" {advice}"
    if hot := _joints_over(report, "heat", _HOT):
        problems.append(f"These would run hot: {hot}. Make --task.rewards.heat.weight more negative.")
    if report["torque_change"] > _JERKY * controller.robot.torque_limit.mean():
        problems.append("Its torques would shake the robot. Make --task.rewards.torque-change.weight more negative.")
    return problems


def _cautions(report: Mapping[str, Any], controller: Controller) -> list[str]:
    robot = controller.robot
    described = by_joint(robot.cfg.hardware.motors, robot.joint_names)
    joints = {
        "These motors often give all that they can": _joints_over(report, "saturated", _OFTEN),
        "These joints often press on their stops": _joints_over(report, "at_stop", _OFTEN),
        "A runtime that clamps targets would change those of": _joints_over(report, "target_past_range", 1e-3),
        "The robot's config has no [hardware.motors], so their figures are guesses, for": listed(
            name for name in robot.joint_names if name not in described
        ),
    }
    return [f"{caution}: {names}." for caution, names in joints.items() if names]


def _verdict(problems: Sequence[str]) -> str:
    if problems:
        return "NOT READY. Do not put this policy on a robot."
    return "READY for a first try, with the robot in a harness. No simulation shows that it is safe."


def _short_of(survived: float | None, needed: float) -> bool:
    return survived is None or survived < needed


def _joints_over(report: Mapping[str, Any], column: str, limit: float) -> str:
    return listed(name for name, joint in report["joints"].items() if (joint[column] or 0) > limit)
