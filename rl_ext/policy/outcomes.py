"""How trials ended, and how far a share of successes can be trusted."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rl_ext.motion.checks import Problem
from rl_ext.sim.robot import CONTROL_DT

DIVERGED = "diverged"
"""The rule that a trial breaks when its physics blows up."""

_Z = 1.959964  # The normal quantile of a two-sided 95% interval.
# A trial ends with its clip, and a servo that presses on a joint's stop does not fell a robot.
_HARMLESS = ("moving end", "joint limit")


class Failure(NamedTuple):
    """The first rule that one trial broke."""

    trial: int
    step: int
    """Actions taken by then."""
    rule: str
    body: str | None

    @property
    def seconds(self) -> float:
        return round(self.step * CONTROL_DT, 6)


class Outcomes:
    """The first failure of each of N trials."""

    def __init__(self, trials: int) -> None:
        self.failed = np.zeros(trials, bool)
        self._failures: list[Failure] = []

    @property
    def failures(self) -> list[Failure]:
        """Earliest first."""
        return sorted(self._failures, key=lambda failure: (failure.step, failure.trial))

    def note(
        self, rule: str, broken: np.ndarray, step: int | np.ndarray, body: str | Sequence[str] | None = None
    ) -> None:
        """Fail the trials in `broken` [N] that have not failed yet. `step` and `body` are one for all, or one each."""
        for trial in np.flatnonzero(broken & ~self.failed).tolist():
            own_step = step if isinstance(step, int) else int(step[trial])
            own_body = body if body is None or isinstance(body, str) else str(body[trial])
            self._failures.append(Failure(trial, own_step, rule, own_body))
        self.failed |= broken

    def success(self) -> dict[str, Any]:
        return success_scores(int((~self.failed).sum()), len(self.failed))

    def report(self, steps: int) -> dict[str, Any]:
        """Return the failures as plain data. `steps` is the length of a whole trial."""
        failures = [{"trial": f.trial, "seconds": f.seconds, "rule": f.rule, "body": f.body} for f in self.failures]
        return {"trials": len(self.failed), "trial_seconds": round(steps * CONTROL_DT, 6), "failures": failures}


def success_scores(successes: int, trials: int) -> dict[str, Any]:
    """Return the share, and its 95% score interval (Wilson 1927), which keeps a width at shares of 0 and 1."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    reach = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    low = centre - reach if successes else 0.0
    high = centre + reach if successes < trials else 1.0
    return {"success": successes / trials, "success_interval": [low, high]}


def blame(problems: Sequence[Problem], failures: Sequence[Failure], trials: int) -> dict[str, Any]:
    """Return a clip's problems, and whether most trials fail just after one. If most get through, it can be done."""
    explained: set[int] = set()
    listed = []
    for problem in problems:
        after = {f.trial for f in failures if problem.kind not in _HARMLESS and problem.precedes(f.seconds)}
        explained |= after
        listed.append(
            {
                "kind": problem.kind,
                "part": problem.part,
                "seconds": [list(stretch) for stretch in problem.seconds],
                "detail": problem.detail,
                "failures_after": len(after),
            }
        )
    return {"clip_at_fault": 2 * len(explained) > trials, "problems": listed}
