"""`rl-ext chain`: every stage from clips to a steerable policy."""

import json
import sys
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from tyro.conf import OmitArgPrefixes, Positional

from rl_ext.cli.commands import parse_train
from rl_ext.configs import RECIPES
from rl_ext.errors import UsageError, require
from rl_ext.motion.sources import ReadOptions
from rl_ext.runs.checkpoint import replacing
from rl_ext.runs.run_folder import RunFolder, open_run
from rl_ext.schema import Checked, parse_config
from rl_ext.training.train import train

Kind = Literal["tokens", "vae"]
_STAGES = {"tokens": ("g1-track", "g1-tokens", "g1-prior", "g1-steer"), "vae": ("g1-track", "g1-vae", "g1-vae-steer")}
_SHARES = {"g1-track": 4.0, "g1-steer": 2.0, "g1-vae-steer": 2.0}  # Of the time, against 1 for the others.
_DEFAULT_MINUTES = 60.0


@dataclass(frozen=True)
class _Plan(Checked):
    """What chain.json holds."""

    kind: Kind
    init: str | None
    minutes: dict[str, float]  # Of each stage to run, in order.
    flags: tuple[str, ...]
    format: Literal[1] = 1


def chain(
    kind: Positional[Kind],
    motion: tuple[str, ...] = (),
    reading: OmitArgPrefixes[ReadOptions] = ReadOptions(),
    init: str | None = None,
    out: Path | None = None,
    minutes: float | None = None,
    resume: bool = False,
    seed: int = 0,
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
        seed: Of every stage.
        num_envs: By default each stage's own.
        device: By default a GPU where there is one.
    """
    require(minutes is None or 0 < minutes < 1e9, f"--minutes must be above 0, got {minutes}.")
    require(out or not resume, "--resume needs --out, the chain's folder.")
    out = out or Path("runs") / f"chain-{kind}-{time.strftime('%Y%m%d-%H%M%S')}"
    if resume:
        plan = _stored_plan(out, kind)
    else:
        require(not (out / "chain.json").exists(), f"{out} already holds a chain. Add --resume, or change --out.")
        flags = (f"--seed={seed}", *([f"--num-envs={num_envs}"] if num_envs is not None else []))
        plan = _Plan(kind, init, _shared(_DEFAULT_MINUTES, _stages_after(init, kind)), flags)
    stages = list(plan.minutes)
    left = [stage for stage in stages if not _finished(RunFolder(out / stage))]
    require(left, f"The chain in {out} is complete. To go on: rl-ext train {stages[-1]} --resume --out ... --minutes M")
    plan = replace(plan, minutes=plan.minutes | _shared(minutes, left)) if minutes else plan

    for stage in left:
        args, limit = [stage, f"--out={out / stage}", *([f"--device={device}"] if device else [])], plan.minutes[stage]
        if RunFolder(out / stage).exists:
            args += ["--resume", *([f"--minutes={limit}"] if minutes else [])]
        else:
            source = plan.init if stage == stages[0] else out / stages[stages.index(stage) - 1]
            args += [f"--minutes={limit}", *plan.flags, *([f"--init={source}"] if source else [])]
            if getattr(RECIPES[stage], "default_motion", None) and stage == stages[0]:
                args += [f"--{name.replace('_', '-')}={value}" for name, value in asdict(reading).items() if value]
                args += ["--motion", *(motion or ["builtin:gaits"])]
        session, recipe = parse_train(args)
        if session.clips and stage != stages[0]:  # The first stage's copies, since the user's files may be gone.
            session = replace(session, clips=RunFolder(out / stages[0]).clips())
        out.mkdir(parents=True, exist_ok=True)
        with replacing(out / "chain.json") as draft:
            draft.write_text(json.dumps(asdict(plan), indent=1))
        if not train(session, recipe):
            print(f"To continue the whole chain: rl-ext chain {kind} --resume, with the same --out")
            sys.exit(130)


def _stages_after(init: str | None, kind: Kind) -> list[str]:
    stages = list(_STAGES[kind])
    if init is None:
        return stages
    name = open_run(init).recipe.name
    require(name in stages[:-1], f"chain {kind} starts from a {' or '.join(stages[:-1])} run, but {init} is {name}.")
    return stages[stages.index(name) + 1 :]


def _shared(minutes: float, stages: list[str]) -> dict[str, float]:
    total = sum(_SHARES.get(stage, 1.0) for stage in stages)
    return {stage: minutes * _SHARES.get(stage, 1.0) / total for stage in stages}


def _stored_plan(out: Path, kind: Kind) -> _Plan:
    try:
        stored = json.loads((out / "chain.json").read_bytes())
    except (OSError, ValueError):
        raise UsageError(f"{out} holds no readable chain.json. Drop --resume to start a chain.") from None
    plan = parse_config(_Plan, stored, out / "chain.json")
    require(plan.kind == kind, f"{out} holds a {plan.kind} chain, not a {kind} chain.")
    require(plan.minutes.keys() <= set(_STAGES[kind]), f"{out / 'chain.json'} names a stage that is not in this chain.")
    return plan


def _finished(folder: RunFolder) -> bool:
    if not folder.exists:
        return False
    checkpoint = folder.latest()
    return checkpoint.recipe.progress(checkpoint.data["spent"]["seconds"], checkpoint.iteration) >= 1
