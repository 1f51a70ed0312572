"""A recorded failure, as something that the viewer can film."""

from collections.abc import Iterator

from rl_ext.policy.tape import AFTERMATH_STEPS, Recording
from rl_ext.viewer.playback import RobotPlayback, one_line

_LEAD_STEPS = 200


class FailureReplay(RobotPlayback):
    """The seconds around a recording's first failure. They are the trial's own frames, since a rerun may not fail."""

    def __init__(self, recording: Recording, run: str | None = None) -> None:
        super().__init__(recording.world.robot)
        self.world = recording.world
        self._failure = failure = recording.failures[0]
        self._wanted = recording.wanted
        frames = recording.tape.qpos(failure.trial)[: failure.step + AFTERMATH_STEPS + 1]
        self._first = max(failure.step - _LEAD_STEPS, 0)
        self._frames = frames[self._first :].astype(float)
        names = [run, None if recording.wanted is None else recording.name, f"trial {failure.trial}"]
        self._title = one_line(", ".join(filter(None, names)))
        self._cause = one_line(f"{failure.rule} of {failure.body}" if failure.body else failure.rule)
        self.story = f"{self._title}, which fails at {failure.seconds:.2f} s: {self._cause}"
        self.restart()

    def restart(self) -> None:
        self._show(self._first)

    def step(self) -> None:
        self._show(self._first + (self.frame + 1 - self._first) % len(self._frames))

    def tour(self) -> Iterator[None]:
        for frame in range(self._first, self._first + len(self._frames)):
            self._show(frame)
            yield

    def caption(self) -> str:
        last = self._first + len(self._frames) - 1  # A trial that diverges ends a step before its failure.
        verdict = f"\nFailed: {self._cause}" if self.frame >= min(self._failure.step, last) else ""
        return f"{self._title}   {self.frame * self.dt:.2f} s{verdict}"

    def _show(self, frame: int) -> None:
        self.frame = frame
        self.qpos = self._frames[frame - self._first]
        self.ghost = None if self._wanted is None else self._wanted[frame]
