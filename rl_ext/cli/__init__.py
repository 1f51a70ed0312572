"""The `rl-ext` command. Each subcommand is imported when it is chosen, so that help comes at once."""

import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name

from rl_ext.cli.flags import gathered, taken_out
from rl_ext.console import notify
from rl_ext.errors import UsageError

_COMMANDS = {
    "list": ("cli.train:list_recipes", "show the recipes and the pretrained policies"),
    "train": ("cli.train:train", "train a recipe"),
    "chain": ("cli.train:chain", "train every stage from clips to a steerable policy"),
    "eval": ("cli.evaluate:evaluate", "score a policy"),
    "play": ("cli.play:play", "watch a policy in a browser, a window or a video"),
    "export": ("cli.export:export", "write a policy as ONNX"),
    "motion": ("", "inspect, convert, retarget, watch or download clips"),
    "tokens": ("", "turn a clip into tokens, and watch them"),
    "robot": ("", "write a config for your own robot"),
    "bench": ("cli.bench:bench", "measure this machine's speed"),
}
_MOTION_COMMANDS = {
    "info": ("cli.motion:info", "show each clip's layout, rate, length and problems"),
    "convert": ("cli.motion:convert", "write a clip in our own layout"),
    "retarget": ("cli.retarget:retarget", "turn human motion (BVH, SMPL) into a robot's clips"),
    "play": ("cli.play:play_motion", "watch clips"),
    "fetch": ("cli.motion:fetch", "download public clips"),
}
_RUN_COMMANDS = ("train", "chain", "eval", "play", "export", "bench")  # These take --import.
_ROBOT_COMMANDS = {"init": ("cli.robot:init", "guess a config for an MJCF or URDF model, and check that it stands")}
_TOKEN_COMMANDS = {
    "encode": ("cli.tokens:encode", "write the tokens by which a tracker performs a clip"),
    "play": ("cli.tokens:play", "watch what the decoder makes of them"),
}
_GROUPS = {"motion": _MOTION_COMMANDS, "tokens": _TOKEN_COMMANDS, "robot": _ROBOT_COMMANDS}


def main(argv: Sequence[str] | None = None) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: The commands need Python 3.11 or newer. On 3.10 only the algorithms work, through class_name.")
    try:
        _dispatch("rl-ext", _COMMANDS, list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ModuleNotFoundError as error:
        if not _imported_by_us(error):
            raise
        notify(
            f'error: {error}. The commands need the simulator: run `pip install ".[sim]"` in the checkout. '
            "Give it an environment of its own, since it would replace the versions that mjlab or Isaac Lab pin."
        )
        sys.exit(1)
    except (UsageError, OSError) as error:
        notify(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _dispatch(program: str, commands: Mapping[str, tuple[str, str]], args: list[str]) -> None:
    if not args or args[0] in ("-h", "--help"):
        print(f"usage: {program} COMMAND [--help]\n")
        print("\n".join(f"  {name:8} {summary}" for name, (_, summary) in commands.items()))
        return
    name, *rest = args
    if name not in commands:
        raise UsageError(f"{program} has no command {name!r}. Choose from: {', '.join(commands)}.")
    if name in _GROUPS:
        _dispatch(f"{program} {name}", _GROUPS[name], rest)
        return
    command = resolve_name(f"rl_ext.{commands[name][0]}")
    if name in _RUN_COMMANDS and program == "rl-ext":
        rest = _with_imports_done(rest)
    if name == "train":  # Its flags depend on the recipe.
        command(rest)
    else:
        import tyro

        tyro.cli(
            command, args=gathered(rest, "motion"), prog=f"{program} {name}", config=(tyro.conf.FlagCreatePairsOff,)
        )


def _with_imports_done(args: list[str]) -> list[str]:
    from rl_ext.recipes.lookup import import_code

    args, names = taken_out(args, "import")
    for name in names:
        import_code(name)
    return args


def _imported_by_us(error: ModuleNotFoundError) -> bool:
    """Whether the import that failed is a line of ours, and not of a user's code."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").partition(".")[0] == "rl_ext"
