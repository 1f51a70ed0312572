"""Many files on all cores. Each result is kept with a record of what it was made from, so none is made twice."""

import hashlib
import json
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import joblib
import mujoco
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from rl_ext.errors import UsageError, require
from rl_ext.motion.clip import Clip
from rl_ext.motion.retarget.options import HumanOptions
from rl_ext.motion.retarget.quality import Quality
from rl_ext.motion.retarget.retargeter import Retargeter
from rl_ext.motion.retarget.sketch import RECORDS, save_sketch, sketch_path
from rl_ext.motion.retarget.source import Told, read_source
from rl_ext.motion.text import plain
from rl_ext.sim.robot import Robot

_BYTES_A_WORKER = 200_000  # Less than this is done before a process has started.


class Job(NamedTuple):
    source: Path
    target: Path

    @property
    def record(self) -> Path:
        return record_of(self.target)


class Result(NamedTuple):
    """A finished job."""

    job: Job
    told: Told
    seconds: float
    quality: Quality
    reused: bool


class Failure(NamedTuple):
    job: Job
    message: str


@dataclass(frozen=True)
class Settings:
    """All that a result depends on, besides its source."""

    robot: Robot
    options: HumanOptions
    source_robot: Robot | None = None
    """Whose clips the files are that hold no human."""

    def fingerprint(self) -> str:
        """Any change to the retargeter's code counts too."""
        digest = hashlib.sha256(repr(self.options).encode())
        for robot in filter(None, (self.robot, self.source_robot)):
            model = np.empty(mujoco.mj_sizeModel(robot.model), np.uint8)
            mujoco.mj_saveModel(robot.model, None, model)
            digest.update(repr(robot.cfg).encode() + model.tobytes())
        for module in sorted(Path(__file__).parent.glob("*.py")):
            digest.update(module.read_bytes())
        return digest.hexdigest()


def record_of(target: Path) -> Path:
    return target.parent / RECORDS / f"{target.stem}.record"


def content_hash(path: Path) -> str:
    digest = hashlib.sha256()
    for part in sorted(path.glob("*.*")) if path.is_dir() else [path]:
        require(part.is_file(), "There is no such file.")
        with part.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def run_jobs(
    jobs: Sequence[Job],
    settings: Settings,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    disposable: bool = False,
) -> list[Result | Failure]:
    """Do the jobs that are not done yet, and return an outcome for each, in order. A bad file fails alone.

    `overwrite` does them all. If the targets are `disposable`, any that is not current is replaced unasked.
    """
    fingerprint = settings.fingerprint()
    outcomes = {
        job: _guarded(job, lambda job: _earlier_result(job, fingerprint, overwrite, disposable)) for job in jobs
    }
    waiting = [job for job, outcome in outcomes.items() if outcome is None]
    if waiting:
        for outcome in _with_progress(_work_on(waiting, settings, fingerprint, workers), len(waiting)):
            outcomes[outcome.job] = outcome
    return [outcomes[job] for job in jobs]  # type: ignore[misc]


def _guarded(job: Job, work: Callable[[Job], Result | None]) -> Result | Failure | None:
    try:
        return work(job)
    except UsageError as error:
        message = str(error).removeprefix(f"{plain(job.source)}: ")
    except OSError as error:
        message = f"{error.strerror}: {error.filename or job.target}."
    except (np.linalg.LinAlgError, MemoryError) as error:
        message = f"The fit failed ({error!r}). Check that the motion looks like a human's, or split it."
    return Failure(job, plain(f"{job.source}: {message}"))


def _earlier_result(job: Job, fingerprint: str, overwrite: bool, disposable: bool) -> Result | None:
    """Return the stored result, if it is current. Refuse to replace a file that is not as we wrote it."""
    if not job.target.exists():
        return None
    require(not job.target.samefile(job.source), "Its result would replace it. Choose another --out.")
    if overwrite:
        return None
    try:
        record = json.loads(job.record.read_bytes())
        result = Result(job, Told(*record["told"]), record["seconds"], Quality(*record["quality"]), reused=True)
        intact = record["result"] == content_hash(job.target)
        made_from = record["made_from"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        intact = False
    if intact:
        return result if made_from == [content_hash(job.source), fingerprint] else None
    broken = job.record.exists() and not zipfile.is_zipfile(job.target)
    require(
        broken or disposable,
        f"{job.target} is there, and was changed or not made here. Choose another --out, or --overwrite.",
    )
    return None


class _Worker:
    """One for each process, since a retargeter takes a moment to set up."""

    current: "_Worker"

    def __init__(self, settings: Settings, fingerprint: str) -> None:
        self._settings = settings
        self._fingerprint = fingerprint
        self._retargeter = Retargeter(settings.robot)

    def __call__(self, job: Job) -> Result:
        robot = self._settings.robot
        made_from = [content_hash(job.source), self._fingerprint]
        performance, told = read_source(job.source, self._settings.options, self._settings.source_robot)
        poses, fps, quality = self._retargeter(performance)
        clip = Clip(job.target.stem, poses, fps, tuple(robot.joint_names))
        job.record.parent.mkdir(parents=True, exist_ok=True)
        joints = self._retargeter.beside(performance, len(poses))
        save_sketch(sketch_path(job.target), clip, joints, performance.bones)
        with tempfile.TemporaryDirectory(dir=job.record.parent) as scratch:  # Each file is whole or absent.
            clip.save(Path(scratch, "clip"))
            record = {
                "made_from": made_from,
                "result": content_hash(Path(scratch, "clip")),
                "told": told,
                "seconds": clip.duration,
                "quality": quality,
            }
            Path(scratch, "record").write_text(json.dumps(record))
            Path(scratch, "record").replace(job.record)
            Path(scratch, "clip").replace(job.target)
        return Result(job, told, clip.duration, quality, reused=False)


def _start_worker(robots: list[dict], options: HumanOptions, fingerprint: str) -> None:
    robot, *others = map(Robot.unpack, robots)
    _Worker.current = _Worker(Settings(robot, options, *others), fingerprint)


def _work(job: Job) -> Result | Failure | None:
    return _guarded(job, _Worker.current)


def _work_on(jobs: list[Job], settings: Settings, fingerprint: str, workers: int | None) -> Iterator:
    worker = _Worker(settings, fingerprint)  # Here too, so that an unfit robot is refused once.
    sizes = {job: job.source.stat().st_size if job.source.exists() else 0 for job in jobs}
    workers = min(workers or min(joblib.cpu_count(), 1 + sum(sizes.values()) // _BYTES_A_WORKER), len(jobs))
    if workers == 1:
        return (_guarded(job, worker) for job in jobs)
    robots = [robot.pack() for robot in (settings.robot, settings.source_robot) if robot]
    # Unlike multiprocessing, joblib's processes do not run the user's script again.
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        pool = joblib.Parallel(
            workers,
            return_as="generator_unordered",
            batch_size=1,
            initializer=_start_worker,
            initargs=(robots, settings.options, fingerprint),
            idle_worker_timeout=10,
        )
        longest_first = sorted(jobs, key=lambda job: -sizes[job])
        return pool(map(joblib.delayed(_work), longest_first))


def _with_progress(outcomes: Iterator[Result | Failure], count: int) -> Iterator[Result | Failure]:
    """Show a bar in a terminal, and a line for each tenth in a log."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        for done, outcome in enumerate(progress.track(outcomes, count, description="Retargeting"), 1):
            if not console.is_terminal and count >= 10 and done * 10 // count > (done - 1) * 10 // count:
                console.print(f"Retargeting: {done} of {count} files.")
            yield outcome
