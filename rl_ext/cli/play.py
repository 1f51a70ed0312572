"""`rl-ext play` and `rl-ext motion play`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import torch
from tyro.conf import OmitArgPrefixes, Positional, arg

from rl_ext.configs.gym import GymRecipe
from rl_ext.console import notify
from rl_ext.errors import require
from rl_ext.motion.sources import ReadOptions, load_clips
from rl_ext.policy.controller import Controller
from rl_ext.policy.gym_policy import require_trusted
from rl_ext.runs.run_folder import clips_for, open_run
from rl_ext.tasks.robots import load_robot
from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.gym_playback import GymPlayback, show_gym_window
from rl_ext.viewer.playback import ClipPlayback, CommandPlayback, Playback, TrackerPlayback
from rl_ext.viewer.player import Player

_LONGEST_VIDEO = 3600  # s
_DETECT = ReadOptions()


@dataclass(frozen=True, kw_only=True)
class Screen:
    """Where to watch."""

    viewer: Literal["web", "native"] | None = None
    """A page for a browser, which is the default, or a window on this machine's display."""
    port: int | None = None
    """Of the web viewer, on 127.0.0.1. By default the first free one from 8080; 0 takes any free one."""
    video: Path | None = None
    """Write this new .mp4 file instead. It needs no display."""
    seconds: float | None = None
    """Length of the video. By default every clip, the script of commands or one episode, up to 30 s."""

    def check(self) -> None:
        if self.port is not None:
            require(0 <= self.port < 2**16, "--port must be from 0 to 65535.")
            require(self.viewer != "native" and not self.video, "Only the web viewer has a port. Drop --port.")
        if self.seconds is not None:
            require(self.video, "--seconds is the length of a video. Add --video FILE.mp4, or drop it.")
            require(0 < self.seconds <= _LONGEST_VIDEO, f"--seconds must be above 0 and at most {_LONGEST_VIDEO}.")
        if self.video:
            require(not self.viewer, "--video opens no viewer. Drop --viewer or --video.")
            require(self.video.suffix.lower() == ".mp4", "--video takes a file that ends in .mp4.")
            require(not self.video.exists(), f"{self.video} exists. Remove it, or choose another --video.")
            require(self.video.parent.is_dir(), f"There is no folder {self.video.parent}. Make it, or change --video.")


def play(
    run: Positional[str],
    motion: tuple[str, ...] = (),
    reading: OmitArgPrefixes[ReadOptions] = _DETECT,
    screen: OmitArgPrefixes[Screen] = Screen(),
    env_id: str | None = None,
) -> None:
    """Watch a policy in a browser, a window or a video.

    Args:
        run: A run folder, a checkpoint file or pretrained:NAME.
        motion: Clips for a tracker to follow. By default the run's own.
        env_id: Confirms a gym run's MODULE:ID, which imports that module.
    """
    screen.check()
    checkpoint = open_run(run)
    require_trusted(checkpoint.recipe, env_id)
    clips = clips_for(checkpoint, motion, reading)
    torch.set_num_threads(1)
    playback: Playback
    if isinstance(checkpoint.recipe, GymRecipe):
        if screen.viewer == "native":
            return show_gym_window(checkpoint)
        playback = GymPlayback(checkpoint)
    elif clips:
        playback = TrackerPlayback(Controller.load(checkpoint), clips)
    else:
        playback = CommandPlayback(Controller.load(checkpoint), getattr(checkpoint.recipe, "task", None))
    _show(Player(playback, CheckpointChoice(checkpoint, follow=Path(run).is_dir())), screen)


def play_motion(
    motions: Annotated[Positional[list[str]], arg(metavar="MOTION [MOTION ...]")],
    robot: str = "g1",
    reading: OmitArgPrefixes[ReadOptions] = _DETECT,
    screen: OmitArgPrefixes[Screen] = Screen(),
) -> None:
    """Watch clips as they are, with no physics.

    Args:
        motions: Files, folders, globs or builtin:NAME.
        robot: A built-in robot, or the path of a robot config.
    """
    screen.check()
    model = load_robot(robot)
    _show(Player(ClipPlayback(model, load_clips(motions, model, reading, notify))), screen)


def _show(player: Player, screen: Screen) -> None:
    # Each is imported when chosen, so that one screen works where another's libraries cannot load.
    if screen.video:
        from rl_ext.viewer.video import record

        record(player.playback, screen.video, screen.seconds)
    elif screen.viewer == "native":
        from rl_ext.viewer.native import show_window

        show_window(player)
    else:
        from rl_ext.viewer.web import serve

        serve(player, screen.port)
