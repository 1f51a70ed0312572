"""`rl-ext play` and `rl-ext motion play`."""

from pathlib import Path
from typing import Annotated

from tyro.conf import OmitArgPrefixes, Positional, arg

from rl_ext.motion.options import ReadOptions
from rl_ext.policy.gym_policy import require_trusted
from rl_ext.runs.motions import clips_for, load_motions
from rl_ext.runs.run_folder import open_run
from rl_ext.tasks.robots import load_robot
from rl_ext.viewer import show
from rl_ext.viewer.playback import ClipPlayback
from rl_ext.viewer.player import Player
from rl_ext.viewer.show import Screen


def play(
    run: Positional[str],
    motion: tuple[str, ...] = (),
    reading: OmitArgPrefixes[ReadOptions] = ReadOptions(),
    screen: OmitArgPrefixes[Screen] = Screen(),
    seed: int | None = None,
    env_id: str | None = None,
) -> None:
    """Watch a policy in a browser, a window or a video. --import MODULE|FILE brings a run's own terms.

    Args:
        run: A run folder, a checkpoint file or pretrained:NAME.
        motion: Clips for a tracker to follow. By default the run's own.
        seed: Draws the episodes and a policy's samples, and disturbs the start as `eval` does.
        env_id: Confirms a gym run's MODULE:ID, which imports that module.
    """
    screen.check()
    checkpoint = open_run(run)
    require_trusted(checkpoint.recipe, env_id)
    clips = clips_for(checkpoint, motion, reading)
    show.play(checkpoint, clips, screen, follow=Path(run).is_dir(), own_clips=not motion, seed=seed)


def play_motion(
    motions: Annotated[Positional[list[str]], arg(metavar="MOTION [MOTION ...]")],
    robot: str = "g1",
    reading: OmitArgPrefixes[ReadOptions] = ReadOptions(),
    screen: OmitArgPrefixes[Screen] = Screen(),
) -> None:
    """Watch clips as they are, with no physics.

    Args:
        motions: Files, folders, globs or builtin:NAME.
        robot: A built-in robot, or the path of a robot config.
    """
    screen.check()
    model = load_robot(robot)
    clips = load_motions(motions, model, reading)
    name = clips[0].name if len(clips) == 1 else f"{len(clips)} clips"
    show.show(Player(ClipPlayback(model, clips), name=name), screen)
