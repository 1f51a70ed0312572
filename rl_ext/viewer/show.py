"""What plays a run, and on which screen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from rl_ext.envs.term import Command
from rl_ext.errors import require
from rl_ext.motion.clip import Clip
from rl_ext.policy.controller import Controller
from rl_ext.policy.evaluate import command_in
from rl_ext.recipes.gym import GymRecipe
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.run_folder import folder_of
from rl_ext.tasks.touch import PointToTouch
from rl_ext.terms import Fallen, MotionReference, ReferenceFromStanding, VelocityCommand
from rl_ext.threads import torch_threads
from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.episodes import EpisodePlayback
from rl_ext.viewer.gym_playback import GymPlayback, show_gym_window
from rl_ext.viewer.meshes import g1_meshes
from rl_ext.viewer.playback import CommandPlayback, Playback, RobotPlayback, TrackerPlayback
from rl_ext.viewer.player import Player
from rl_ext.viewer.skills import RisePlayback, TouchPlayback

_CONTROLS: dict[type[Command], Callable[[Controller, str, Sequence[Clip], int | None], Playback]] = {
    MotionReference: lambda controller, name, clips, seed: TrackerPlayback(controller, clips, name, seed),
    ReferenceFromStanding: lambda controller, name, clips, seed: TrackerPlayback(controller, clips, name, seed),
    VelocityCommand: lambda controller, name, clips, seed: CommandPlayback(controller, name, seed),
    PointToTouch: lambda controller, name, clips, seed: TouchPlayback(controller),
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
    start: float = 0.0
    """Seconds that pass unfilmed before the video begins."""
    meshes: bool = False
    """Draw the G1 with Unitree's meshes, which MuJoCo Menagerie downloads once (10 MB)."""

    def check(self) -> None:
        if self.port is not None:
            require(0 <= self.port < 2**16, "--port must be from 0 to 65535.")
            require(self.viewer != "native" and not self.video, "Only the web viewer has a port. Drop --port.")
        if self.seconds is not None:
            require(self.video, "--seconds is the length of a video. Add --video FILE.mp4, or drop it.")
            require(0 < self.seconds <= _LONGEST_VIDEO, f"--seconds must be above 0 and at most {_LONGEST_VIDEO}.")
        if self.start:
            require(self.video, "--start is where a video begins. Add --video FILE.mp4, or drop it.")
            require(0 < self.start <= _LONGEST_VIDEO, f"--start must be from 0 to {_LONGEST_VIDEO} s.")
        if self.video:
            require(not self.viewer, "--video opens no viewer. Drop --viewer or --video.")
            require(self.video.suffix.lower() == ".mp4", "--video takes a file that ends in .mp4.")
            require(not self.video.exists(), f"{self.video} exists. Remove it, or choose another --video.")
            require(self.video.parent.is_dir(), f"There is no folder {self.video.parent}. Make it, or change --video.")


def play(
    checkpoint: Checkpoint,
    clips: Sequence[Clip],
    screen: Screen,
    follow: bool,
    own_clips: bool = False,
    seed: int | None = None,
) -> None:
    """Show a policy. With `follow`, keep up with the checkpoints that training adds. `own_clips` are the run's."""
    require(seed is None or (isinstance(seed, int) and 0 <= seed < 2**31), "--seed must be from 0 to 2147483647.")
    with torch_threads(1), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed or 0)
        playback: Playback
        if isinstance(checkpoint.recipe, GymRecipe):
            require(not screen.meshes, "A gym environment draws itself. Drop --meshes.")
            if screen.viewer == "native":
                return show_gym_window(checkpoint, seed or 0)
            playback = GymPlayback(checkpoint, seed or 0)
        else:
            playback = robot_playback(Controller.load(checkpoint), clips, seed)
        folder = folder_of(checkpoint)
        name = folder.path.name if folder else checkpoint.path.stem
        show(Player(playback, CheckpointChoice(checkpoint, follow, own_clips), name), screen)


def robot_playback(controller: Controller, clips: Sequence[Clip] = (), seed: int | None = None) -> Playback:
    """Return controls for a command that has some, or else the task's own episodes."""
    if found := command_in(_CONTROLS, controller):
        name, playback = found
        return playback(controller, name, clips, seed)
    if any(isinstance(start, Fallen) for start in controller.recipe.play_task.starts.values()):
        return RisePlayback(controller)
    return EpisodePlayback(controller, clips)


def show(player: Player, screen: Screen) -> None:
    if screen.meshes:
        assert isinstance(player.playback, RobotPlayback)
        player.playback.reshape = g1_meshes(player.playback.robot)
    # Each is imported when chosen, so that one screen works where another's libraries cannot load.
    if screen.video:
        from rl_ext.viewer.video import record

        record(player.playback, screen.video, screen.seconds, screen.start, player.title)
    elif screen.viewer == "native":
        from rl_ext.viewer.native import show_window

        show_window(player)
    else:
        from rl_ext.viewer.web import serve

        serve(player, screen.port)
