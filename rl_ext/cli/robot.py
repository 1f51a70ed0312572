"""`rl-ext robot init`."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path

import tyro

from rl_ext.console import notify, plain
from rl_ext.errors import UsageError, require
from rl_ext.sim.guessing import Guess, config_text, guess_config
from rl_ext.sim.guessing.guess import STANDING_SECONDS
from rl_ext.sim.names import listed
from rl_ext.sim.reading import read_model
from rl_ext.sim.reading.model_file import MENAGERIE


def init(model: tyro.conf.Positional[str], out: Path, overwrite: bool = False) -> None:
    """Guess a config for a robot's model, and check that it stands.

    Args:
        model: An MJCF or URDF file, or menagerie:NAME.
        out: The config to write, a .toml file.
        overwrite: Replace a config that is there.
    """
    require(out.suffix == ".toml", f"--out must be a .toml file, which {out} is not.")
    require(overwrite or not out.exists(), f"{out} exists. Give another --out, or add --overwrite.")
    source = read_model(model, Path())
    try:
        guess = guess_config(_as_seen_from(out, model), source)
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"Cannot make a robot of {model}: {error}") from None
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(config_text(guess.robot.cfg, guess.reasons), encoding="utf-8")
    print(plain("\n".join(_report(guess))))
    for notice in guess.robot.notices:
        notify(f"notice: {notice}")
    print(plain(f"Wrote {out}. Train it with `rl-ext train velocity --robot {shlex.quote(str(out))}`."))


def _as_seen_from(config: Path, model: str) -> str:
    """A model near its config goes by a relative path, so that the two can move together."""
    if model.startswith(MENAGERIE):
        return model
    path = Path(model).parent.resolve() / Path(model).name
    folder = config.parent.resolve()
    return Path(os.path.relpath(path, folder) if folder.parent in path.parents else path).as_posix()


def _report(guess: Guess) -> list[str]:
    robot = guess.robot
    lines = [f"The robot weighs {robot.model.body_subtreemass[1]:.3g} kg, and has {len(robot.kp)} joints with a servo."]
    lines.append("Guessed:")
    for key, value in asdict(robot.cfg).items():
        if key in guess.reasons and (value or value is False):
            shown = (
                listed(map(str, value), 4) if isinstance(value, tuple) and isinstance(value[0], str | tuple) else value
            )
            lines.append(f"  {key}{'' if isinstance(value, dict) else f' = {shown}'}: {guess.reasons[key]}")
    held = guess.held
    trial = f"holding its pose for {STANDING_SECONDS:.0f} s in the training physics"
    if held.stands:
        return [*lines, f"It stands: after {trial}, it is at {held.height:.0%} of its height."]
    if guess.balanced and not held.diverged:
        softness = "On the config's softer servos, which suit learning, it does not stand unaided."
        return [*lines, f"Its pose is balanced: it stands for {STANDING_SECONDS:.0f} s on stiff servos. {softness}"]
    outcome = "diverges" if held.diverged else "falls"
    advice = "Training starts all the same, and must learn to balance. Check `feet` and [standing] first."
    return [*lines, f"It does not stand unaided: it {outcome} while {trial}. {advice}"]
