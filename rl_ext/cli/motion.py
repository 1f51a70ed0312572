"""`rl-ext motion`: look at motion files, convert them and download public ones."""

import json as jsonlib
import math
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import tyro
from rich.console import Console
from rich.table import Table

from rl_ext.errors import UsageError, require
from rl_ext.motion import edits, public
from rl_ext.motion.checks import Problem, find_problems
from rl_ext.motion.clip import Clip
from rl_ext.motion.options import ReadOptions, check_rate
from rl_ext.motion.readers.detect import Reading
from rl_ext.motion.sources import notices, read_motions, to_stderr
from rl_ext.motion.text import plain, some
from rl_ext.tasks.robots import load_robot

__all__ = ["convert", "fetch", "info"]

Motions = Annotated[tyro.conf.Positional[list[str]], tyro.conf.arg(metavar="MOTION [MOTION ...]")]
Read = Annotated[ReadOptions, tyro.conf.arg(name="")]
Switch = tyro.conf.FlagCreatePairsOff[bool]
_DETECT = ReadOptions()


def info(motions: Motions, *, robot: str = "g1", json: Switch = False, read: Read = _DETECT) -> None:
    """Show each clip's layout, rate and length, and its problems by frame.

    Args:
        motions: Files, folders, globs or builtin:NAME.
        robot: A built-in robot, or the path of a robot config.
        json: Print one JSON object instead of a table.
    """
    model = load_robot(robot)
    errors: list[str] = []
    readings = read_motions(motions, model, read, errors)
    for notice in notices(readings):
        to_stderr(notice)
    problems = find_problems([reading.clip for reading in readings], model)
    checked = list(zip(readings, problems, strict=True))
    if json:
        print(jsonlib.dumps({"clips": [_record(*pair) for pair in checked], "errors": errors}, indent=2))
    elif checked:
        _print_table(checked)
    require(not errors, "\n".join(errors))


def _record(reading: Reading, problems: list[Problem]) -> dict[str, Any]:
    clip = reading.clip
    return {
        "name": clip.name,
        "source": reading.origin,
        "layout": reading.layout,
        "fps": clip.fps,
        "frames": len(clip.qpos),
        "duration": clip.duration,
        "loops": clip.loops,
        "notes": reading.notes,
        "problems": [problem._asdict() for problem in problems],
    }


def _print_table(checked: list[tuple[Reading, list[Problem]]]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in ("clip", "layout", "fps", "frames", "seconds", "problems"):
        table.add_column(title, justify="right" if title in ("fps", "frames", "seconds") else "left", overflow="fold")
    for (clip, _, layout, _), problems in checked:
        numbers = f"{clip.fps:.5g}", str(len(clip.qpos)), f"{clip.duration:.2f}"
        table.add_row(clip.name, layout, *numbers, str(len(problems) or "none"))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # One line a clip, for grep.
    console.print(table)
    print(f"In all: {len(checked)} clip(s), {sum(reading.clip.duration for reading, _ in checked):.1f} s.")
    for reading, problems in checked:
        for problem in problems:
            print(f"{reading.clip.name}: {problem}.")


def convert(
    motions: Motions,
    *,
    out: Path,
    trim: Annotated[tuple[int, int] | None, tyro.conf.arg(metavar="FIRST LAST")] = None,
    clamp: Switch = False,
    ground: Switch = False,
    mirror: Switch = False,
    repeat: int | None = None,
    lead_out: Switch = False,
    start: Annotated[tuple[float, float, float] | None, tyro.conf.arg(metavar="X Y DEGREES")] = None,
    resample: float | None = None,
    overwrite: Switch = False,
    robot: str = "g1",
    read: Read = _DETECT,
) -> None:
    """Write clips as npz files of qpos, fps and joint_names. Without a repair flag, only the layout changes.

    Args:
        motions: Files, folders, globs or builtin:NAME.
        out: FILE.npz for one clip, or a folder for any number.
        trim: Keep the frames from FIRST to LAST, numbered from 0 as by `motion info`.
        clamp: Bring joint angles within their limits.
        ground: Shift the clip up or down, so that it rests on the floor.
        mirror: Swap left and right.
        repeat: Join this many cycles of a clip that ends as it begins.
        lead_out: Add an end that slows down and stands.
        start: Move and turn the clip to start at this place and heading. Use 0 0 0 for a robot at the origin.
        resample: Interpolate to this many frames a second.
        overwrite: Replace files that exist.
        robot: A built-in robot, or the path of a robot config.
    """
    if resample is not None:
        check_rate(resample, "--resample")
    require(all(abs(value) < 1e4 for value in start or ()), "--start takes a place in metres and a heading in degrees.")
    model = load_robot(robot)
    readings = read_motions(motions, model, read)
    clips = [reading.clip for reading in readings]
    clips = [edits.trimmed(clip, *trim) if trim else clip for clip in clips]
    clips = [edits.clamped(clip, model) if clamp else clip for clip in clips]
    clips = [edits.grounded(clip, model) if ground else clip for clip in clips]
    clips = [edits.mirrored(clip, model) if mirror else clip for clip in clips]
    clips = [clip if repeat is None else edits.repeated(clip, repeat) for clip in clips]
    clips = [edits.with_lead_out(clip, model) if lead_out else clip for clip in clips]
    clips = [edits.placed(clip, *start[:2], math.radians(start[2])) if start else clip for clip in clips]
    clips = [clip.resampled(resample) if resample else clip for clip in clips]
    short = [clip.name for clip in clips if len(clip.qpos) < 2]
    require(not short, f"--resample would leave one frame of {some(short)}. Give a higher rate.")
    targets = _targets(clips, out, overwrite)
    for notice in notices(readings):
        to_stderr(notice)
    for clip, target, problems in zip(clips, targets, find_problems(clips, model), strict=True):
        _save(clip, target)
        for problem in problems:
            to_stderr(f"{clip.name}: {problem}.")


def _targets(clips: list[Clip], out: Path, overwrite: bool) -> list[Path]:
    single = out.suffix.lower() == ".npz"
    require(len(clips) == 1 or not single, f"That is {len(clips)} clips, so --out must be a folder.")
    try:
        require(single or not out.suffix or out.is_dir(), f"--out must be FILE.npz or a folder, not {plain(out)}.")
        targets = [out] if single else [out / f"{clip.name}.npz" for clip in clips]
        taken = [plain(target) for target in targets if target.exists()]
    except OSError as error:
        raise UsageError(f"Cannot write {plain(out)}: {error.strerror}.") from None
    require(overwrite or not taken, f"Already there: {some(taken)}. Choose another --out, or give --overwrite.")
    return targets


def _save(clip: Clip, target: Path) -> None:
    """Write the whole file or none of it."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
            clip.save(Path(scratch, "clip"))
            Path(scratch, "clip").replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write {plain(target)}: {error.strerror}.") from None
    print(f"Wrote {plain(target)}: {len(clip.qpos)} frames at {clip.fps:.5g} fps.")


def fetch(
    names: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="[NAME ...]")] = (),
    *,
    out: Path = Path("motions"),
    dry_run: Switch = False,
    base_url: str = public.GITHUB,
) -> None:
    """Download public G1 clips, verify their checksums, and save them as npz files.

    Args:
        names: Clips to fetch, or patterns such as 'kimodo_*'. By default, all.
        out: The folder to fill. Files that are already there are kept.
        dry_run: List the clips and their licences, and download nothing.
        base_url: A mirror that serves OWNER/REPOSITORY/COMMIT/PATH.
    """
    known = public.catalogue()
    for name in names:
        choices = ", ".join(clip.name for clip in known)
        require(
            any(fnmatchcase(clip.name, name) for clip in known), f"No public clip is {name!r}. There are: {choices}."
        )
    chosen = [clip for clip in known if any(fnmatchcase(clip.name, name) for name in names or ["*"])]
    for terms in dict.fromkeys(clip.terms for clip in chosen):
        print(f"Licence: {terms}", *(clip.name for clip in chosen if clip.terms == terms), sep="\n  ")
    if dry_run:
        return
    robot = load_robot()
    for clip in chosen:
        target, licence = out / f"{clip.name}.npz", out / f"{clip.name}.license"
        try:
            if target.exists():
                print(f"Kept {plain(target)}, which is already there.")
                continue
            (out / ".originals").mkdir(parents=True, exist_ok=True)
            motion = clip.download(robot, out / ".originals", base_url)
            if not licence.exists():
                changes = f"Converted from {clip.path} at {clip.commit}, with {clip.skip} frames dropped at the start."
                licence.write_text(f"{clip.terms}\n{changes}\n", encoding="utf-8")
        except OSError as error:
            raise UsageError(f"Cannot write to {plain(out)}: {error.strerror}.") from None
        _save(motion, target)
