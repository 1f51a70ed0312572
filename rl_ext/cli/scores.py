"""Scores as text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rl_ext.console import plain
from rl_ext.motion.text import some

Result = Mapping[str, Any]

_NOT_SCORES = (
    *("recipe", "iteration", "clips", "is_sample", "command_low", "command_high", "success_interval"),
    *("trials", "trial_seconds", "failures", "problems", "clip_at_fault"),
)
_MOMENT = 1.0  # s. Failures that follow each other within this are told together.
_MOST_MOMENTS = 4
_RUNS_ACROSS = 4  # In one table, so that it fits a terminal.


def one_line(result: Result) -> str:
    """Return the scores, and the range of commands that they were taken on."""
    line = ", ".join(f"{_label(name)} {_cell(result, name)}" for name in _score_names([result]))
    if "command_low" in result:
        line += f" (commands: {', '.join(_ranges(result))})"
    if result.get("diverged"):
        line += ". The physics diverged in those trials, which count as failed: raise --env.sim.substeps in training"
    return line


def print_run(result: Result) -> None:
    if "clips" in result:
        names = _score_names(list(result["clips"].values()))
        rows = [[clip, *(_cell(scores, name) for name in names)] for clip, scores in result["clips"].items()]
        _print_table(["clip", *map(_label, names)], rows)
    for line in diagnosis(result):
        print(plain(line))
    print(plain(f"Iteration {result['iteration']}: {one_line(result)}"))


def print_comparison(results: Mapping[str, Result]) -> None:
    """Print why each run fails, and then a column of scores for each."""
    for run, result in results.items():
        if lines := list(diagnosis(result)):
            print(plain("\n  ".join([f"{run}:", *lines])), end="\n\n")
    runs = list(results)
    for first in range(0, len(runs), _RUNS_ACROSS):
        across = runs[first : first + _RUNS_ACROSS]
        if first:
            print()
        _print_table(["run", *across], list(_compared([results[run] for run in across])))


def diagnosis(result: Result) -> Iterator[str]:
    """Yield lines that tell when trials fail, by which rule and at which body, and whether a clip is to blame."""
    if result.get("failures"):
        yield f"{len(result['failures'])} of {result['trials']} trials fail."
        yield from _moments(result["failures"])
    for name, clip in result.get("clips", {}).items():
        if clip["failures"]:
            yield f"{name}: {len(clip['failures'])} of {clip['trials']} trials fail."
            yield from _moments(clip["failures"])
            yield from _verdict(clip)


def _moments(failures: Sequence[Result]) -> Iterator[str]:
    """Tell the moments at which most trials fail, in order of time."""
    moments = [[failures[0]]]
    for failure in failures[1:]:
        if failure["seconds"] - moments[-1][-1]["seconds"] > _MOMENT:
            moments.append([])
        moments[-1].append(failure)
    worst = sorted(moments, key=len, reverse=True)[:_MOST_MOMENTS]
    for moment in filter(worst.__contains__, moments):
        causes = Counter(f"{f['rule']} of {f['body']}" if f["body"] else f["rule"] for f in moment).most_common()
        told = [f"{cause} ({count})" for cause, count in causes] if len(causes) > 1 else [causes[0][0]]
        falls = sum(failure["rule"] == "drift" and failure.get("fell", False) for failure in moment)
        later = f"; {falls} that drift then fall" if falls > 1 else "; 1 that drifts then falls" * falls
        yield f"  {len(moment)} at {_span(moment[0]['seconds'], moment[-1]['seconds'])}: {some(told)}{later}"
    if others := len(failures) - sum(map(len, worst)):
        yield f"  {others} at other times, which --json lists"


def _verdict(clip: Result) -> Iterator[str]:
    suspects = [problem for problem in clip["problems"] if problem["failures_after"]]
    if clip["clip_at_fault"]:
        yield "  The clip is likely at fault:"
    elif suspects:
        yield "  The clip may have a part in it:"
    else:
        yield "  No fault of the clip was found at those times."
    for problem in suspects:
        times = some([_span(*stretch) for stretch in problem["seconds"]])
        yield f"    {problem['failures_after']} follow {problem['kind']!r} at {times}: {problem['detail']}."


def _compared(results: Sequence[Result]) -> Iterator[list[str]]:
    for name in ("recipe", "iteration", "trials", *_score_names(results)):
        if any(name in result for result in results):
            yield [_label(name), *(_cell(result, name) for result in results)]
    if any("command_low" in result for result in results):
        yield ["commands", *("\n".join(_ranges(result)) if "command_low" in result else "" for result in results)]
    for clip in dict.fromkeys(clip for result in results for clip in result.get("clips", ())):
        yield [f"success on {clip}", *(_cell(result.get("clips", {}).get(clip, {}), "success") for result in results)]


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None)
    for title in header:
        table.add_column(Text(plain(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:  # A file has no edge to fold at.
        console.width = 1000
    console.print(table)


def _score_names(results: Sequence[Result]) -> list[str]:
    names = dict.fromkeys(name for result in results for name in result if name not in _NOT_SCORES)
    if not any(result.get("diverged") for result in results):
        names.pop("diverged", None)
    return list(names)


def _cell(result: Result, name: str) -> str:
    if name not in result:
        return ""
    if name == "success":
        return "{:.2f} ({:.2f} to {:.2f})".format(result[name], *result["success_interval"])
    return _number(result[name])


def _ranges(result: Result) -> list[str]:
    ranges = zip(("vx", "vy", "yaw rate"), result["command_low"], result["command_high"], strict=True)
    return [f"{name} {low:g} to {high:g}" for name, low, high in ranges]


def _span(first: float, last: float) -> str:
    return f"{' to '.join(dict.fromkeys([f'{first:.1f}', f'{last:.1f}']))} s"


def _label(name: str) -> str:
    return name if "/" in name else name.replace("_", " ")


def _number(value: float | str | None) -> str:
    if value is None:
        return "none"
    if isinstance(value, int | str):
        return str(value)
    return f"{value:.2f}" if abs(value) < 10 else f"{value:.1f}"
