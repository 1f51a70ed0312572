"""`rl-ext motion retarget`: human motion in, a robot's clips and a report out."""

import json as jsonlib
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import tyro

from rl_ext.console import notify
from rl_ext.errors import require
from rl_ext.motion.retarget.batch import Failure, Job, Result, Settings, record_of, run_jobs
from rl_ext.motion.retarget.files import stem
from rl_ext.motion.retarget.options import HumanOptions
from rl_ext.motion.retarget.quality import Quality
from rl_ext.motion.sources import find_motions, unique_names
from rl_ext.motion.text import plain, some
from rl_ext.tasks.robots import load_robot

_REPORT = "retarget-report.md"
_MOST_SHOWN = 20


def retarget(
    humans: Annotated[tyro.conf.Positional[list[str]], tyro.conf.arg(metavar="HUMAN [HUMAN ...]")],
    *,
    out: Path,
    robot: str = "g1",
    from_robot: str = "g1",
    workers: int | None = None,
    overwrite: bool = False,
    json: bool = False,
    human: Annotated[HumanOptions, tyro.conf.arg(name="")] = HumanOptions(),
) -> None:
    """Turn human motion into a robot's clips. Run again, it does only what is missing or has changed.

    Args:
        humans: Files, folders or globs: BVH, SMPL parameters, Kimodo npz, or clips of another robot.
        out: The folder to fill with a STEM.npz for each file, and a report.
        robot: The robot that is to perform: a name, or the path of a robot config.
        from_robot: The robot that the files are for which hold a robot's clip.
        workers: Processes to use. By default, one for each core.
        overwrite: Do every file again, and replace results that were changed or not made here.
        json: Print one JSON object instead of a table.
    """
    require(workers is None or workers >= 1, "--workers must be at least 1.")
    is_file = out.is_file() or (out.suffix.lower() == ".npz" and not out.is_dir())
    require(not is_file, f"--out must be a folder, not {plain(out)}. Each clip is named after its source.")
    jobs = _jobs(humans, out)
    settings = Settings(load_robot(robot), human, load_robot(from_robot))
    outcomes = run_jobs(jobs, settings, workers=workers, overwrite=overwrite)
    results = sorted((o for o in outcomes if isinstance(o, Result)), key=lambda result: -result.quality.badness)
    failures = [outcome.message for outcome in outcomes if isinstance(outcome, Failure)]
    if results:
        (out / _REPORT).write_text(_report(results, failures), encoding="utf-8")
    for line in _notices(results)[:_MOST_SHOWN]:
        notify(line)
    if json:
        print(jsonlib.dumps({"clips": list(map(_record, results)), "errors": failures}, indent=2))
    elif results:
        print(*_table(results[:_MOST_SHOWN]), _summary(results, out), sep="\n")
    heading = [f"{len(failures)} of {len(jobs)} files could not be retargeted."] * (len(jobs) > 1)
    require(not failures, "\n".join([*heading, *failures]))


def _jobs(humans: list[str], out: Path) -> list[Job]:
    found = find_motions(humans)
    paths = [path for path in found if isinstance(path, Path)]
    require(len(paths) == len(found), "Built-in motions need no retargeting. Use `rl-ext motion convert --robot`.")
    # With --out among the sources, the results of the last run are no sources of this one.
    paths = [path for path in paths if not _is_result_in(out, path)]
    require(paths, f"Those files are the results in {plain(out)}. Name their sources, or choose another --out.")
    names = unique_names([plain(stem(path)) for path in paths], [path.absolute().parent.name for path in paths])
    return [Job(path, out / f"{name}.npz") for path, name in zip(paths, names, strict=True)]


def _is_result_in(out: Path, path: Path) -> bool:
    return path.suffix == ".npz" and record_of(path).exists() and path.parent.resolve() == out.resolve()


def _notices(results: list[Result]) -> list[str]:
    """Say each thing once, for all the clips that it holds for."""
    names = defaultdict(list)
    for result in results:
        names[f"read as {result.told.layout}, with {result.told.joints}"].append(result.job.target.stem)
    for result in results:
        for note in result.told.notes:
            names[note].append(result.job.target.stem)
    return [plain(f"{some(clips)}: {notice}.") for notice, clips in names.items()]


def _record(result: Result) -> dict[str, Any]:
    return {
        "name": result.job.target.stem,
        "source": str(result.job.source),
        "file": str(result.job.target),
        "seconds": result.seconds,
        "reused": result.reused,
        **result.told._asdict(),
        **result.quality._asdict(),
        "poor": result.quality.poor,
    }


def _table(results: list[Result]) -> list[str]:
    rows = [["clip", "seconds", "up", "unit", "floor", *Quality._fields, "poor"]]
    for job, told, seconds, quality, _ in results:
        how = [told.up, told.unit, f"{told.floor:.3g}"]
        rows.append([job.target.stem, f"{seconds:.1f}", *how, *(f"{q:.1f}" for q in quality), " ".join(quality.poor)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _summary(results: list[Result], out: Path) -> str:
    seconds = sum(result.seconds for result in results)
    reused = sum(result.reused for result in results)
    poor = sum(bool(result.quality.poor) for result in results)
    return (
        f"{len(results)} clip(s) of {seconds:.1f} s are in {plain(out)}"
        + f", of which {reused} were already there" * bool(reused)
        + f". {poor} poor in places. All are in {_REPORT}, worst first."
    )


def _report(results: list[Result], failures: list[str]) -> str:
    """Names and messages are indented as code, so that none is taken for markup."""
    sections = {"Clips, worst first": _table(results), "Failures": failures, "How they were read": _notices(results)}
    parts = [
        f"## {title}\n\n" + "".join(f"    {line}\n" for line in lines) for title, lines in sections.items() if lines
    ]
    return "\n".join(["# Retargeting report\n", *parts])
