"""`rl-ext train`, `chain` and `list`."""

import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from tyro.conf import OmitArgPrefixes, Positional

from rl_ext.cli.flags import settings_of, split_flags
from rl_ext.cli.scores import one_line
from rl_ext.configs import RECIPES, recipe_function, recipe_names
from rl_ext.configs.presets import PRESETS
from rl_ext.console import plain
from rl_ext.errors import require
from rl_ext.motion.options import ReadOptions
from rl_ext.policy.evaluate import closing_scores
from rl_ext.recipes.lookup import IMPORTED
from rl_ext.recipes.plain import changed, nested
from rl_ext.recipes.recipe import Recipe
from rl_ext.recipes.toml import read_config
from rl_ext.runs.run_folder import RunFolder
from rl_ext.shipped import PRETRAINED
from rl_ext.sim.placement import Placement
from rl_ext.sim.protocol import Backend
from rl_ext.tasks.robots import robot_names
from rl_ext.training import train as training
from rl_ext.training.chain import Kind, Request, run_chain
from rl_ext.training.compose import RUN_OPTIONS, compose
from rl_ext.training.runner import Logger
from rl_ext.training.session import Session, place

_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """Where a run comes from and goes to, and the machine that it runs on."""

    out: Path | None = None
    """The run folder. By default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out. Limits given with it count from now."""
    config: Path | None = None
    """A TOML file that sets anything that a flag can. A flag beats it."""
    device: Literal["cpu", "cuda"] | None = None
    """By default a GPU where there is one."""
    backend: Backend | None = None
    """The physics. By default warp on a GPU and native on a CPU."""
    threads: int | None = None
    """CPU threads. By default one a core."""
    logger: Logger = "tensorboard"
    """wandb also logs to Weights & Biases, in the project WANDB_PROJECT. WANDB_MODE=offline needs no account."""


def list_recipes() -> None:
    """Show the recipes, the presets, the robots and the pretrained policies."""
    print("Recipes, for `rl-ext train RECIPE`. Each g1- name also stands without its prefix, for any --robot:")
    for name in recipe_names():
        print(plain(f"  {name:14}{_summary(name)}"))
    print("\nPresets, for --presets:")
    for name, preset in PRESETS.items():
        print(f"  {name:14}{(preset.__doc__ or '').splitlines()[0]}")
    print(plain(f"\nRobots, for --robot: {', '.join(robot_names())}, or a config from `rl-ext robot init`."))
    print("\nPretrained policies, for `play`, `eval`, `export` and `--init`:")
    for path in sorted(PRETRAINED.glob("*.pt")):
        print(f"  pretrained:{path.stem}")


def train(args: Sequence[str]) -> None:
    """Run `rl-ext train RECIPE FLAGS`."""
    if {"-h", "--help"} & set(args):
        _print_help([arg for arg in args if arg not in ("-h", "--help")])
        return
    session = open_session(args)
    with _stopping_on_signals() as stop, _quiet_log_thread():
        runner = training.train(session, stop, ["rl-ext", "train", *args])
    if not training.is_leader():
        return
    if runner.share_done < 1:
        _leave_early(session.folder, f"train {session.recipe.name} --out {_quoted(session.folder.path)}")
    _print_result(session.folder)


def open_session(args: Sequence[str]) -> Session:
    """Return the run that `RECIPE FLAGS` ask for."""
    recipe, options = _parse(args)
    placement = place(recipe, options.device, options.backend, options.threads)
    return replace(Session.open(recipe, options.out, options.resume, placement), logger=options.logger)


def chain(
    kind: Positional[Kind],
    motion: tuple[str, ...] = (),
    reading: OmitArgPrefixes[ReadOptions] = ReadOptions(),
    init: str | None = None,
    out: Path | None = None,
    minutes: float | None = None,
    resume: bool = False,
    seed: int | None = None,
    num_envs: int | None = None,
    device: Literal["cpu", "cuda"] | None = None,
) -> None:
    """Train a tracker, distil it into latents, and learn to steer with them. Each stage is a run inside --out.

    Args:
        kind: The latents.
        motion: Clips to learn from. By default the built-in gaits.
        init: A run of any stage but the last. The chain begins after it.
        out: The chain's folder. By default a new one under runs/.
        minutes: Learning time, shared among the stages that are left. By default 60.
        resume: Continue the chain in --out, at the stage where it stopped.
        seed: Of every stage. By default 0.
        num_envs: By default each stage's own.
        device: By default a GPU where there is one.
    """
    request = Request(motion=motion, reading=reading, init=init, seed=seed, num_envs=num_envs)
    with _stopping_on_signals() as stop:
        last = run_chain(kind, request, out, minutes, resume, Placement.choose(device), stop, _print_result)
    if not last.latest().is_finished:
        _leave_early(last, f"chain {kind} --out {_quoted(last.path.parent)}")


def _parse(args: Sequence[str]) -> tuple[Recipe, TrainOptions]:
    names, flags = split_flags(args)
    require(len(names) < 2, f"train takes one recipe and then flags, but got {' '.join(names)}.")
    settings = settings_of(flags)
    own = {field.name: settings.pop(field.name) for field in fields(TrainOptions) if field.name in settings}
    options = _with_file(changed(TrainOptions(), own), own)
    changes: dict[str, Any] = {}
    for path, value in settings.items():
        changes = nested(changes, path, value)

    def on_gpu() -> bool:
        return Placement.choose(options.device, options.backend).device.type == "cuda"

    folder = RunFolder(options.out) if options.resume and options.out else None
    resumed = folder.latest() if folder and folder.has_checkpoint else None
    return compose(names[0] if names else None, options.config, None, on_gpu, changes, resumed), options


def _with_file(options: TrainOptions, typed: dict[str, Any]) -> TrainOptions:
    """Return `options` with those that the config file sets and no flag does."""
    file = read_config(options.config) if options.config else {}
    return changed(options, {name: file[name] for name in RUN_OPTIONS if name in file and name not in typed})


def _print_help(args: Sequence[str]) -> None:
    print("usage: rl-ext train RECIPE [FLAGS]\n       rl-ext train --config FILE.toml [FLAGS]\n")
    if not args:
        list_recipes()
        return
    from rl_ext.cli.help import print_settings

    print_settings(TrainOptions(), _parse(args)[0])


def _summary(name: str) -> str:
    try:
        return next(iter((recipe_function(name).__doc__ or "").splitlines()), "")
    except Exception as error:  # One broken package must not hide the rest.
        if name in RECIPES:
            raise
        return f"(cannot be loaded: {error!r})"


def _print_saved(folder: RunFolder) -> None:
    progress = folder.latest().progress
    used = f"{progress.iterations} iterations, {progress.steps:,} steps, {progress.seconds / 60:.1f} minutes"
    print(plain(f"Saved {_quoted(folder.path)}: {used}."))


def _leave_early(folder: RunFolder, command: str) -> None:
    _print_saved(folder)
    print(plain(f"Stopped early. Continue with: {_program()} {command} --resume{_trust_flags(folder)}"))
    sys.exit(130)


def _print_result(folder: RunFolder) -> None:
    _print_saved(folder)
    scores = closing_scores(folder.latest())
    folder.note(scores=scores)
    note = " (on a sample of the motions; `eval` tries them all)" if scores["is_sample"] else ""
    print(plain(f"Result{note}: {one_line(scores)}"))
    print(plain(f"Watch it: {_program()} play {_quoted(folder.path)}{_trust_flags(folder)}"))


def _trust_flags(folder: RunFolder) -> str:
    """Return the flags by which the user let this run's code be imported."""
    flags = [f"--import={name}" for name in IMPORTED]
    if ":" in (env_id := folder.record()["config"].get("env_id", "")):
        flags.append(f"--env-id={env_id}")
    return "".join(f" {shlex.quote(flag)}" for flag in flags)


def _program() -> str:
    return os.getenv("RL_EXT_PROGRAM", "rl-ext")


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


@contextmanager
def _stopping_on_signals() -> Iterator[threading.Event]:
    """Let Ctrl-C, a kill and a closed terminal end the run after the present iteration."""
    stop = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()  # No other thread may set a handler.
    numbers = [getattr(signal, name) for name in _STOP_SIGNALS if is_main and hasattr(signal, name)]
    # Under nohup a hang-up is ignored, and stays so.
    heeded = [number for number in numbers if (number.name, signal.getsignal(number)) != ("SIGHUP", signal.SIG_IGN)]
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in heeded}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _quiet_log_thread() -> Iterator[None]:
    """TensorBoard's thread hands its error on to the next write, where it gets a message, and also prints it."""
    before = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        if not (isinstance(failure.exc_value, OSError) and "tensorboard" in type(failure.thread).__module__):
            before(failure)

    threading.excepthook = hook
    try:
        yield
    finally:
        threading.excepthook = before
