"""What plays a run, and on which screen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rl_ext.envs.term import Command
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.policy.controller import Controller
from rl_ext.policy.evaluate import command_in
from rl_ext.recipes.gym import GymRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.terms import MotionReference, ReferenceFromStanding, VelocityCommand
from rl_ext.threads import torch_threads
from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.gym_playback import GymPlayback, show_gym_window
from rl_ext.viewer.playback import CommandPlayback, EpisodePlayback, Playback, TrackerPlayback
from rl_ext.viewer.player import Player

_CONTROLS: dict[type[Command], Callable[[Controller, str, Sequence[Clip]], Playback]] = {
    MotionReference: lambda controller, name, clips: TrackerPlayback(controller, clips),
    ReferenceFromStanding: lambda controller, name, clips: TrackerPlayback(controller, clips),
    VelocityCommand: lambda controller, name, clips: CommandPlayback(controller, name),
}
_LONGEST_VIDEO = 3600  # s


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


def play(checkpoint: Checkpoint, clips: Sequence[Clip], screen: Screen, follow: bool) -> None:
    """Show a policy. With `follow`, keep up with the checkpoints that training adds."""
    with torch_threads(1):
        playback: Playback
        if isinstance(checkpoint.recipe, GymRecipe):
            if screen.viewer == "native":
                return show_gym_window(checkpoint)
            playback = GymPlayback(checkpoint)
        else:
            playback = robot_playback(Controller.load(checkpoint), clips)
        show(Player(playback, CheckpointChoice(checkpoint, follow)), screen)


def robot_playback(controller: Controller, clips: Sequence[Clip] = ()) -> Playback:
    """Return controls for a command that has some, or else the task's own episodes."""
    if found := command_in(_CONTROLS, controller):
        name, playback = found
        return playback(controller, name, clips)
    return EpisodePlayback(controller)


def show(player: Player, screen: Screen) -> None:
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
