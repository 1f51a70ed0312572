"""The learning loop of a run, and when it saves."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean

import torch
from torch import distributed

from rl_ext.console import notify
from rl_ext.errors import UsageError
from rl_ext.threads import torch_threads
from rl_ext.training.library_report import LibraryReport
from rl_ext.training.monitor import Monitor
from rl_ext.training.runner import Runner
from rl_ext.training.session import Session


def is_leader() -> bool:
    """Whether this is the rank that writes and speaks."""
    return int(os.getenv("RANK", "0")) == 0


def train(session: Session, stop: threading.Event | None = None, command: Sequence[str] | None = None) -> Runner:
    """Learn and save, until a limit is reached or `stop` is set. `command` is what the user typed, for the record."""
    with torch_threads(session.placement.threads), _process_group(session.placement.device):
        if is_leader():
            for line in session.introduction():
                notify(line)
        runner = session.make_runner()
        runner.stop = stop or runner.stop
        if not is_leader():
            for _ in runner.iterations():
                pass
            return runner
        saver = _Saver(session, runner)
        with session.folder.locked():
            _begin(session, runner, command)
            saver.save()  # So that the run opens, with its present limits, however soon it is killed.
            report = LibraryReport(session, runner)
            _learn(runner, saver, report)
            report.note_set_aside()
    return runner


def _begin(session: Session, runner: Runner, command: Sequence[str] | None) -> None:
    if not session.resumes:
        session.folder.require_free()  # Again, under the lock.
    elif runner.share_done >= 1:
        notify("This run has reached its limit. Give --minutes or --iterations to go on.")
    start = {
        "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "iteration": runner.progress.iterations,
        "command": command and list(command),
        "changes": session.changes(),
    }
    if session.source and not session.resumes:
        start["parent"] = {"run": session.recipe.init, "iteration": session.source.iteration}
    session.folder.begin(session.recipe, session.clips, start, session.resumes)


def _learn(runner: Runner, saver: "_Saver", report: LibraryReport) -> None:
    try:
        with Monitor(runner) as monitor:
            for stats in runner.iterations():
                saver.add(stats)
                monitor.show(stats)
                if monitor.keeps_overflowing:
                    saver.save_news()
                    raise UsageError(
                        "Worlds keep running out of room for contacts, which spoils learning, so the run is saved and "
                        "stopped. Add --resume, and raise --env.sim.max-contacts and --env.sim.max-constraints."
                    )
                scores_now = report.is_due or runner.share_done >= 1
                if saver.is_due or scores_now:
                    saver.save()
                if scores_now:
                    report.score_held_out()
    except KeyboardInterrupt:
        saver.save_news()
        raise
    except RuntimeError:
        if runner.is_distributed:  # Another rank has died. This one's weights are still good.
            saver.save_news()
        raise
    except OSError as error:  # Of the logs. A checkpoint's own has a message already.
        folder = saver.folder.path
        raise UsageError(f"Cannot write in {folder}: {error.strerror}. Mend that, and add --resume.") from None
    saver.save_news()


class _Saver:
    """Writes checkpoints, and marks as best the one with the highest mean reward since the one before it."""

    def __init__(self, session: Session, runner: Runner) -> None:
        self.folder = session.folder
        self._runner = runner
        self._header = session.header(runner.env)
        self._metrics = session.source.data["metrics"] if session.source and session.resumes else {}
        self._rewards: list[float] = []
        self._teacher_acted = False
        self._saved_seconds = runner.progress.seconds
        self._saved_iterations = runner.progress.iterations

    @property
    def is_due(self) -> bool:
        recipe = self._runner.recipe
        progress = self._runner.progress
        overdue = progress.seconds - self._saved_seconds >= recipe.save_seconds
        return overdue or progress.iterations - self._saved_iterations >= recipe.save_iterations

    def add(self, stats: dict[str, float]) -> None:
        self._metrics = {name: float(value) for name, value in stats.items()}
        if stats.get("Distillation/teacher_share"):
            self._teacher_acted = True
        elif "Task/reward" in stats:
            self._rewards.append(stats["Task/reward"])

    def save_news(self) -> None:
        if self._runner.progress.iterations > self._saved_iterations:
            self.save()

    def save(self) -> None:
        progress = self._runner.progress
        if self._rewards:
            is_best = fmean(self._rewards) > progress.best_reward
            progress.best_reward = max(fmean(self._rewards), progress.best_reward)
        else:  # A teacher's reward says nothing of its student, whose newest weights are then the best guess.
            is_best = self._teacher_acted
        self.folder.save(self._runner.state() | self._header | {"metrics": self._metrics}, is_best)
        self._saved_seconds = progress.seconds
        self._saved_iterations = progress.iterations
        self._rewards.clear()
        self._teacher_acted = False


@contextmanager
def _process_group(device: torch.device) -> Iterator[None]:
    """Join the other ranks, under torchrun."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.getenv("WORLD_SIZE", "1")) == 1:
        yield
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()
