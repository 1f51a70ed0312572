"""Plays a playback in real time."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from queue import SimpleQueue

from rl_ext.console import notify, plain
from rl_ext.errors import UsageError
from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.playback import Playback, RobotPlayback, one_line

_DRAW_SECONDS = 1 / 30
_POLL_SECONDS = 1.0
_MOST_OWED = 0.1  # s. A slow machine plays slowly, and never falls behind for good.


class Player:
    """Only the thread that ticks may touch the playback. Other threads `ask`."""

    def __init__(self, playback: Playback, checkpoints: CheckpointChoice | None = None, name: str = "") -> None:
        self.playback = playback
        self.checkpoints = checkpoints
        self.name = one_line(name)
        """Of the run, or of the clips."""
        self.title = f"{self.name} - rl-ext" if name else "rl-ext"
        self.paused = False
        self.speed = 1.0
        self.notice = ""
        """Why the latest request was refused, or what changed unasked."""
        self._requests: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._owed = self._since_poll = 0.0

    def ask(self, request: Callable[[], object]) -> None:
        """Have `request` called at the next tick."""
        self._requests.put(request)

    def toggle_pause(self) -> None:
        self.paused = not self.paused

    def step_once(self) -> None:
        self.paused = True
        self.playback.step()

    def choose_checkpoint(self, name: str) -> None:
        assert self.checkpoints
        self.notice = self.checkpoints.choose(name, self.playback)
        if self.notice:
            notify(self.notice)

    def status(self) -> str:
        """Return the policy's iteration and its falls so far, or nothing without a policy."""
        playback = self.playback
        parts = [f"iteration {self.checkpoints.iteration}"] if self.checkpoints else []
        if isinstance(playback, RobotPlayback) and playback.driver:
            parts.append(f"{playback.fall_name} {playback.driver.falls}")
        return ", ".join(parts)

    def tick(self, seconds: float) -> bool:
        """Serve the requests, and let `seconds` of wall time pass. Return whether there is anything new to draw."""
        changed = not self._requests.empty()
        while not self._requests.empty():
            self.notice = ""
            self._attempt(self._requests.get())
        self._since_poll += seconds
        if self.checkpoints and self._since_poll >= _POLL_SECONDS:
            self._since_poll = 0.0
            changed = True
            if self.checkpoints.is_outdated():
                self._attempt(partial(self.choose_checkpoint, self.checkpoints.name))
        if not self.paused:
            self._owed += min(seconds, _MOST_OWED) * self.speed
            while self._owed >= self.playback.dt:
                self._owed -= self.playback.dt
                changed = True
                self.playback.step()
        return changed

    def ticks(self, watched: Callable[[], bool] = lambda: True) -> Iterator[bool]:
        """Tick by the clock for ever, and yield each result. Time stands still unless `watched()`."""
        yield True
        last = time.monotonic()
        while True:
            time.sleep(max(0.001, last + _DRAW_SECONDS - time.monotonic()))
            before = last
            last = time.monotonic()
            yield self.tick(last - before if watched() else 0.0)

    def _attempt(self, request: Callable[[], object]) -> None:
        try:
            request()
        except UsageError as error:
            self.notice = plain(error)
            notify(error)
