"""Human files where clips are expected: retargeted on first use, and kept in the user's cache."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pooch

from rl_ext.errors import UsageError, require
from rl_ext.motion.clip import Clip
from rl_ext.motion.options import ReadOptions
from rl_ext.motion.readers.detect import Reading
from rl_ext.motion.retarget.batch import Failure, Job, Result, Settings, content_hash, run_jobs
from rl_ext.motion.retarget.files import stem
from rl_ext.motion.retarget.options import HumanOptions
from rl_ext.motion.retarget.sketch import sketch_path
from rl_ext.motion.text import plain
from rl_ext.sim.robot import Robot

_OWN_FLAGS = ("--joints", "--floor", "--unit")


def human_options(options: ReadOptions) -> HumanOptions:
    return HumanOptions(fps=options.fps, up=options.up)


def read_humans(paths: Sequence[Path], robot: Robot, options: ReadOptions) -> list[Reading | str]:
    """Return a reading for each file, or the message that says why there is none."""
    return _through_cache(paths, Settings(robot, human_options(options)))


def retarget_clips(clips: Sequence[Clip], source_robot: Robot, robot: Robot) -> list[Clip]:
    """Return the clips of `source_robot` as `robot` performs them."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{clip.name}.npz") for clip in clips]
        for clip, path in zip(clips, paths, strict=True):
            clip.save(path)
        readings = _through_cache(paths, Settings(robot, HumanOptions(), source_robot))
    for reading in readings:
        require(isinstance(reading, Reading), str(reading))
    return [reading.clip for reading in readings if isinstance(reading, Reading)]


def _through_cache(paths: Sequence[Path], settings: Settings) -> list[Reading | str]:
    robot = settings.robot
    folder = pooch.os_cache("rl_ext") / "retargeted" / settings.fingerprint()[:16]
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = folder if os.access(folder, os.W_OK) else Path(scratch)  # Such as on a cluster's read-only home.
        jobs = [Job(path, folder / f"{_key(path)}.npz") for path in paths]
        outcomes = run_jobs(jobs, settings, disposable=True)
        return [_message(found) if isinstance(found, Failure) else _reading(found, robot) for found in outcomes]


def _key(path: Path) -> str:
    """Go by content, so that a file that is moved is found again."""
    try:
        return content_hash(path)[:32]
    except (OSError, UsageError):  # The job will fail, and say why.
        return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]


def _message(failure: Failure) -> str:
    elsewhere = any(flag in failure.message for flag in _OWN_FLAGS)
    return failure.message + " That is a flag of `rl-ext motion retarget`: run it first." * elsewhere


def _reading(result: Result, robot: Robot) -> Reading:
    source, target = result.job
    with np.load(target) as stored:
        clip = Clip(plain(stem(source)), stored["qpos"], float(stored["fps"]), tuple(robot.joint_names))
    clip = replace(clip, sketch=sketch_path(target))
    notes = [f"retargeted from a human, with {result.told.up} up", *result.told.notes]
    if result.quality.poor:
        notes.append("the fit is poor in places (`rl-ext motion retarget` reports on it)")
    return Reading(clip, plain(source), result.told.layout, [plain(note) for note in notes])
