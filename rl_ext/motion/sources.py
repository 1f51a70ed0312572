"""From what a user types to clips."""

import glob
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rl_ext.errors import UsageError, require
from rl_ext.motion.checks import find_problems
from rl_ext.motion.clip import Clip
from rl_ext.motion.gaits import builtin_clips
from rl_ext.motion.options import ReadOptions
from rl_ext.motion.readers import sonic_folder
from rl_ext.motion.readers.detect import Reading, read_path
from rl_ext.motion.readers.folders import SUFFIXES, is_motion, may_be_motion
from rl_ext.motion.retarget.cache import read_humans
from rl_ext.motion.retarget.files import has_human_suffix, is_human, is_source_name
from rl_ext.motion.retarget.sketch import sketch_path
from rl_ext.motion.text import plain, some
from rl_ext.sim.robot import Robot

__all__ = ["ReadOptions", "load_clips"]

_BUILTIN = "builtin:"
_MOST_NOTICES = 8


def to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


def load_clips(
    motions: Sequence[str],
    robot: Robot,
    options: ReadOptions = ReadOptions(),
    notify: Callable[[str], None] = to_stderr,
) -> list[Clip]:
    """Read each file, folder, glob or `builtin:NAME`, in the order given and then by path.

    Clips keep their own rate and values, and get unique names. Human motion is retargeted to the robot.
    `notify` hears what was assumed, and of problems.
    """
    readings = read_motions(motions, robot, options, notify=notify)
    said = notices(readings)
    for notice in said[:_MOST_NOTICES]:
        notify(notice)
    if len(said) > _MOST_NOTICES:
        notify(f"There are {len(said) - _MOST_NOTICES} more such notices. `rl-ext motion info` lists them.")
    clips = [reading.clip for reading in readings]
    checked = zip(clips, find_problems(clips, robot, quick=True), strict=True)
    faulty = [f"{clip.name}: {'; '.join(map(str, problems))}." for clip, problems in checked if problems]
    for line in faulty[:_MOST_NOTICES]:
        notify(line)
    if len(faulty) > _MOST_NOTICES:
        notify(f"{len(faulty) - _MOST_NOTICES} more clips have problems. `rl-ext motion info` lists them.")
    return clips


def read_motions(
    motions: Sequence[str],
    robot: Robot,
    options: ReadOptions,
    errors: list[str] | None = None,
    notify: Callable[[str], None] = to_stderr,
) -> list[Reading]:
    """Read all that `motions` name. An unreadable file raises, unless there is a list `errors` to report it in."""
    items = find_motions(motions, notify)
    by_item: dict[str | Path, list[Reading]] = {}
    humans: list[Path] = []

    def fail(message: str) -> None:
        if errors is None:
            raise UsageError(message) from None
        errors.append(message)

    for item in items:
        if isinstance(item, str):
            clips = builtin_clips(item.removeprefix(_BUILTIN), robot)
            by_item[item] = [Reading(clip, _BUILTIN + clip.name, "builtin", []) for clip in clips]
        elif has_human_suffix(item):
            humans.append(item)
        else:
            try:
                by_item[item] = [_with_sketch(reading, item) for reading in read_path(item, robot, options)]
            except UsageError as error:
                if is_human(item):
                    humans.append(item)
                else:
                    fail(str(error))
    for path, found in zip(humans, read_humans(humans, robot, options) if humans else [], strict=True):
        if isinstance(found, str):
            fail(found)
        else:
            by_item[path] = [found]
    readings = _once_each([reading for item in items for reading in by_item.get(item, [])])
    layouts = sorted({reading.layout for reading in readings})
    require(
        errors or options.layout in (None, *layouts),
        f"No file fits --layout {options.layout}. They are: {', '.join(layouts)}. Leave the flag out.",
    )
    return _with_unique_names(readings)


def find_motions(motions: Sequence[str], notify: Callable[[str], None] = to_stderr) -> list[str | Path]:
    """Return the files and the `builtin:NAME`s that `motions` stand for, each once."""
    require(motions, "No motion was given. Name a file, a folder, a glob or builtin:gaits.")
    found: dict[str, str | Path] = {}
    for item in (item for motion in motions for item in _expand(motion, notify)):
        found.setdefault(os.path.realpath(item) if isinstance(item, Path) else item, item)
    return list(found.values())


def _with_sketch(reading: Reading, path: Path) -> Reading:
    return reading._replace(clip=replace(reading.clip, sketch=sketch_path(path)))


def _once_each(readings: list[Reading]) -> list[Reading]:
    """Drop a built-in gait that was named both alone and among all."""
    return list({r.origin if r.layout == "builtin" else id(r): r for r in readings}.values())


def notices(readings: Sequence[Reading]) -> list[str]:
    """Say what was chosen or assumed, once for all the clips that it holds for."""
    names = defaultdict(list)
    for reading in readings:
        if reading.notes or reading.layout not in ("builtin", "rl_ext_npz"):
            names["; ".join([f"read as {reading.layout}", *reading.notes])].append(reading.clip.name)
    return [f"{some(clips)}: {notice}." for notice, clips in names.items()]


def _expand(motion: str, notify: Callable[[str], None]) -> list[str | Path]:
    if motion.startswith(_BUILTIN):
        return [motion]
    text = os.path.expanduser(motion)  # noqa: PTH111 (Path's raises for an unknown user.)
    # A name such as "take[1].csv" is a file before it is a pattern.
    matches = [text] if os.path.lexists(text) else sorted(glob.glob(text, recursive=True))  # noqa: PTH207
    require(matches, f"No file or folder matches {plain(motion)!r}. Built-in motions are spelt like builtin:walk.")
    try:
        paths = [path for match in matches for path in _walk(Path(match), set())]
        # A pattern such as "clips/*" also catches the licence, and "*.json" the side files.
        named = set() if matches != [text] and text.endswith(("*", ".json")) else set(map(Path, matches))
        kept = dict.fromkeys(path for path in paths if path in named or _could_be_motion(path))
        doubtful = [plain(path) for path in paths if path not in kept and may_be_motion(path)]
    except OSError as error:
        raise UsageError(plain(f"Cannot read {error.filename}: {error.strerror}.")) from None
    if doubtful:
        notify(f"Passed over {some(doubtful)}. To read such a file as a motion, name it.")
    require(kept, f"{plain(motion)} holds no motion files ({', '.join(SUFFIXES)}, .bvh).")
    return list(kept)


def _could_be_motion(path: Path) -> bool:
    return is_motion(path) or is_source_name(path) or path.is_dir()


def _walk(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the files and SONIC folders at or under `path`, following links to folders once."""
    if not path.is_dir():
        yield path.parent if path.name in sonic_folder.PARTS and sonic_folder.matches(path.parent) else path
    elif sonic_folder.matches(path):
        yield path
    elif path.resolve() not in visited:
        visited.add(path.resolve())
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _walk(child, visited)


def _with_unique_names(readings: list[Reading]) -> list[Reading]:
    folders = ["builtin" if r.layout == "builtin" else Path(r.origin).absolute().parent.name for r in readings]
    names = unique_names([reading.clip.name for reading in readings], folders)
    return [r._replace(clip=replace(r.clip, name=name)) for r, name in zip(readings, names, strict=True)]


def unique_names(names: Sequence[str], folders: Sequence[str]) -> list[str]:
    """Tell namesakes apart by their folder, then by a number. The results are safe as file names."""
    counts = Counter(names)
    taken: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    for own, folder in zip(names, folders, strict=True):
        base = own if counts[own] == 1 else f"{plain(folder)}_{own}"
        name = base = base.replace("/", "_").replace("\\", "_")
        while name.casefold() in taken:
            repeats[base] += 1
            name = f"{base}_{repeats[base] + 1}"
        taken[name.casefold()] = name
    return list(taken.values())
