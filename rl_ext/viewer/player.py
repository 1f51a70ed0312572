"""Plays a playback in real time."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from queue import SimpleQueue

from rl_ext.console import notify, plain
from rl_ext.errors import UsageError
from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.playback import Playback

_DRAW_SECONDS, _POLL_SECONDS = 1 / 30, 1.0
_MOST_OWED = 0.1  # s. A slow machine plays slowly, and never falls behind for good.


class Player:
    """Only the thread that ticks may touch the playback. Other threads `ask`."""

    def __init__(self, playback: Playback, checkpoints: CheckpointChoice | None = None) -> None:
        self.playback, self.checkpoints = playback, checkpoints
        self.paused, self.speed = False, 1.0
        self.problem = ""
        """Why the latest request was refused."""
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
        self.checkpoints.choose(name, self.playback.load)

    def status(self) -> str:
        """Return the policy's iteration and its falls so far, or nothing without a policy."""
        driver = getattr(self.playback, "driver", None)
        parts = [f"iteration {self.checkpoints.iteration}"] if self.checkpoints else []
        return ", ".join([*parts, f"falls {driver.falls}"] if driver else parts)

    def tick(self, seconds: float) -> bool:
        """Serve the requests, and let `seconds` of wall time pass. Return whether there is anything new to draw."""
        changed = not self._requests.empty()
        while not self._requests.empty():
            self.problem = ""
            self._attempt(self._requests.get())
        self._since_poll += seconds
        if self.checkpoints and self._since_poll >= _POLL_SECONDS:
            self._since_poll, changed = 0.0, True
            self._attempt(partial(self.checkpoints.refresh, self.playback.load))
        if not self.paused:
            self._owed += min(seconds, _MOST_OWED) * self.speed
            while self._owed >= self.playback.dt:
                self._owed, changed = self._owed - self.playback.dt, True
                self.playback.step()
        return changed

    def ticks(self, watched: Callable[[], bool] = lambda: True) -> Iterator[bool]:
        """Tick by the clock for ever, and yield each result. Time stands still unless `watched()`."""
        yield True
        last = time.monotonic()
        while True:
            time.sleep(max(0.001, last + _DRAW_SECONDS - time.monotonic()))
            before, last = last, time.monotonic()
            yield self.tick(last - before if watched() else 0.0)

    def _attempt(self, request: Callable[[], object]) -> None:
        try:
            request()
        except UsageError as error:
            self.problem = plain(error)
            notify(error)
