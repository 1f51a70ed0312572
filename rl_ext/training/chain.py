"""Every stage from clips to a steerable policy."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rl_ext.configs import canonical, recipe_named
from rl_ext.console import notify
from rl_ext.errors import UsageError, require
from rl_ext.motion.options import ReadOptions
from rl_ext.recipes.recipe import Recipe
from rl_ext.runs.checkpoint import replacing
from rl_ext.runs.run_folder import RunFolder, open_run
from rl_ext.schema import Checked, parse_config
from rl_ext.sim.placement import Placement
from rl_ext.training.compose import compose
from rl_ext.training.session import Session
from rl_ext.training.train import train

Kind = Literal["tokens", "vae"]
_STAGES = {"tokens": ("g1-track", "g1-tokens", "g1-prior", "g1-steer"), "vae": ("g1-track", "g1-vae", "g1-vae-steer")}
_SHARES = {"g1-track": 4.0, "g1-steer": 2.0, "g1-vae-steer": 2.0}  # Of the time, against 1 for the others.
_DEFAULT_MINUTES = 60.0


@dataclass(frozen=True, kw_only=True)
class Request(Checked):
    """What a chain learns from. None and () stand for what was not given."""

    motion: tuple[str, ...] = ()
    reading: ReadOptions = field(default_factory=ReadOptions)
    init: str | None = None
    seed: int | None = None
    num_envs: int | None = None


@dataclass(frozen=True, kw_only=True)
class _Plan(Checked):
    """What chain.json holds."""

    format: Literal[2] = 2
    kind: Kind
    request: Request
    minutes: dict[str, float]  # Of each stage to run, in order.


def run_chain(
    kind: Kind,
    request: Request,
    out: Path | None,
    minutes: float | None,
    resume: bool,
    placement: Placement,
    stop: threading.Event | None = None,
    after_stage: Callable[[RunFolder], None] = lambda folder: None,
) -> RunFolder:
    """Run the stages that are left, until `stop` is set. Return the folder of the last that ran."""
    require(kind in _STAGES, f"A chain is of {' or '.join(_STAGES)}, not of {kind!r}.")
    require(minutes is None or 0 < minutes < 1e9, f"--minutes must be above 0, got {minutes}.")
    require(out or not resume, "--resume needs --out, the chain's folder.")
    out = out or Path("runs") / f"chain-{kind}-{time.strftime('%Y%m%d-%H%M%S')}"
    plan = _plan(kind, request, out, minutes, resume)
    stages = list(plan.minutes)
    left = [stage for stage in stages if not _is_finished(RunFolder(out / stage))]
    require(left, f"The chain in {out} is complete. To go on: rl-ext train {stages[-1]} --resume --out ... --minutes M")
    new_limits = bool(resume and minutes)
    if minutes and resume:
        plan = replace(plan, minutes=plan.minutes | _shared(minutes, left))

    for stage in left:
        folder = RunFolder(out / stage)
        recipe = _recipe(plan, stage, out, placement, new_limits)
        session = Session.open(recipe, folder.path, folder.has_checkpoint, placement)
        out.mkdir(parents=True, exist_ok=True)
        with replacing(out / "chain.json") as draft:
            draft.write_text(json.dumps(asdict(plan), indent=1))
        if train(session, stop).share_done < 1:
            break
        after_stage(folder)
    return folder


def _plan(kind: Kind, request: Request, out: Path, minutes: float | None, resume: bool) -> _Plan:
    has_begun = any(RunFolder(out / stage).has_checkpoint for stages in _STAGES.values() for stage in stages)
    if (out / "chain.json").exists() and (has_begun or resume):
        plan = _stored_plan(out, kind)
        if not resume:
            is_complete = all(_is_finished(RunFolder(out / stage)) for stage in plan.minutes)
            require(
                plan.request == request and not is_complete,
                f"{out} already holds a chain. Add --resume, or change --out.",
            )
            notify(f"{out} holds this very chain, unfinished, so it goes on.")
        for name, given in vars(request).items():
            stored = getattr(plan.request, name)
            flag = "--fps or its like" if name == "reading" else f"--{name.replace('_', '-')}"
            fits = given in (stored, getattr(Request(), name)) or (name == "seed" and given == (stored or 0))
            require(fits, f"The chain in {out} began with another {flag}, and --resume keeps that. Drop it.")
        return plan
    # A job that a scheduler restarts gives the same command each time, the first included.
    require(not resume or minutes, f"{out} holds no chain.json. Drop --resume to start a chain.")
    stages = _stages_after(request.init, kind)
    if not getattr(recipe_named(stages[0]), "motion", ()):
        unread = request.motion or request.reading != ReadOptions()
        require(not unread, f"Only {stages[0]} is left, which learns from no clips. Drop --motion.")
    return _Plan(kind=kind, request=request, minutes=_shared(minutes or _DEFAULT_MINUTES, stages))


def _recipe(plan: _Plan, stage: str, out: Path, placement: Placement, new_limits: bool) -> Recipe:
    def composed(changes: dict[str, Any], **more: Any) -> Recipe:
        return compose(stage, None, None, lambda: placement.device.type == "cuda", changes, **more)

    folder = RunFolder(out / stage)
    if folder.has_checkpoint:
        return composed({"minutes": plan.minutes[stage]} if new_limits else {}, resumed=folder.latest())
    request = plan.request
    stages = list(plan.minutes)
    position = stages.index(stage)
    changes: dict[str, Any] = {"minutes": plan.minutes[stage], "seed": request.seed or 0}
    if stage == "g1-track":  # The students are tuned on PPO's tracker.
        changes["learner"] = "ppo"
    changes["init"] = str(out / stages[position - 1]) if position else request.init
    if request.num_envs is not None:
        changes["num_envs"] = request.num_envs
    if getattr(recipe_named(stage), "motion", ()):
        if position:  # The first stage's copies, since the user's files may be gone.
            changes["motion"] = str(out / stages[0])
        else:
            changes |= {"motion": request.motion or "builtin:gaits", "reading": request.reading}
    return composed(changes)


def _stages_after(init: str | None, kind: Kind) -> list[str]:
    stages = list(_STAGES[kind])
    if init is None:
        return stages
    name = canonical(open_run(init).recipe.name)
    require(name in stages[:-1], f"chain {kind} starts from a {' or '.join(stages[:-1])} run, but {init} is {name}.")
    return stages[stages.index(name) + 1 :]


def _shared(minutes: float, stages: Sequence[str]) -> dict[str, float]:
    total = sum(_SHARES.get(stage, 1.0) for stage in stages)
    return {stage: minutes * _SHARES.get(stage, 1.0) / total for stage in stages}


def _stored_plan(out: Path, kind: Kind) -> _Plan:
    try:
        stored = json.loads((out / "chain.json").read_bytes())
        stored = _from_format_1(stored) if stored["format"] == 1 else stored
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(f"{out} holds no readable chain.json. Remove it to start a chain there.") from None
    plan = parse_config(_Plan, stored, out / "chain.json")
    require(plan.kind == kind, f"{out} holds a {plan.kind} chain, not a {kind} chain.")
    require(plan.minutes.keys() <= set(_STAGES[kind]), f"{out / 'chain.json'} names a stage that is not in this chain.")
    return plan


def _from_format_1(plan: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held flags, such as "--num-envs=8", and no clips."""
    flags = dict(flag.removeprefix("--").replace("num-envs", "num_envs").split("=") for flag in plan["flags"])
    return {"format": 2, "kind": plan["kind"], "minutes": plan["minutes"], "request": {"init": plan["init"], **flags}}


def _is_finished(folder: RunFolder) -> bool:
    return folder.has_checkpoint and folder.latest().is_finished
