"""How far a long evaluation has come."""

import time

from rl_ext.console import notify

_QUIET_SECONDS = 10.0  # Before the first line, and between two.


class Progress:
    """Counts steps towards `total`, and now and then says so on standard error."""

    def __init__(self, title: str, total: int) -> None:
        self._title = title
        self._total = total
        self._done = 0
        self._began = time.monotonic()
        self._spoke = self._began

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        now = time.monotonic()
        if now - self._spoke >= _QUIET_SECONDS and 0 < self._done < self._total:
            self._spoke = now
            left = (now - self._began) * (self._total - self._done) / self._done
            notify(f"{self._title}: {100 * self._done // self._total}%, about {left:.0f} s left.")
