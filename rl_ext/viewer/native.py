"""MuJoCo's own window."""

import sys
import threading
from collections.abc import Callable
from functools import partial

import mujoco

from rl_ext.errors import UsageError
from rl_ext.viewer.gl import require_window
from rl_ext.viewer.playback import ClipPlayback, CommandPlayback, RobotPlayback
from rl_ext.viewer.player import Player
from rl_ext.viewer.stage import Stage

# GLFW's codes. The window keeps the letters and digits for MuJoCo's own switches.
SPACE = 32
PERIOD = 46
ENTER = 257
BACKSPACE = 259
RIGHT = 262
LEFT = 263
DOWN = 264
UP = 265


def show_window(player: Player) -> None:
    """Play until the window is closed."""
    if sys.platform != "darwin":  # There only mjpython's own thread may open windows.
        require_window()
    from mujoco.viewer import launch_passive

    assert isinstance(player.playback, RobotPlayback)
    stage = Stage(player.playback, player.title)
    keys, legend = key_bindings(player)
    threads = set(threading.enumerate())
    try:
        window = launch_passive(
            stage.model,
            stage.data,
            key_callback=lambda key: player.ask(keys[key]) if key in keys else None,
            show_left_ui=False,
            show_right_ui=False,
        )
    except RuntimeError as error:
        raise UsageError(f"Cannot open a window: {error}. Drop --viewer native to watch in a browser.") from None
    print(f"Playing in a window. {legend}", flush=True)
    try:
        with window:
            stage.aim(window.cam)
            window.opt.sitegroup[:] = 0
            for changed in player.ticks():
                if not window.is_running():
                    break
                if changed:
                    _draw(window, stage, [player.playback.caption(), player.status(), player.notice])
                window.sync()  # Also while paused, since it serves the mouse.
    finally:
        for thread in set(threading.enumerate()) - threads:  # Exiting while it still draws would crash.
            thread.join(timeout=10)


def key_bindings(player: Player) -> tuple[dict[int, Callable[[], object]], str]:
    """Return what each key does, and the same in words."""
    playback = player.playback
    keys: dict[int, Callable[[], object]] = {
        SPACE: player.toggle_pause,
        PERIOD: player.step_once,
        BACKSPACE: playback.restart,
    }
    legend = "Space pauses, period steps, Backspace restarts"
    if isinstance(playback, RobotPlayback) and playback.driver:
        keys[ENTER] = playback.driver.push
        legend += ", Enter pushes"
    if isinstance(playback, ClipPlayback):
        keys |= {RIGHT: partial(_skip, playback, 1), LEFT: partial(_skip, playback, -1)}
        keys |= {DOWN: partial(_change_clip, playback, 1), UP: partial(_change_clip, playback, -1)}
        legend += ", Left and Right skip a second, Up and Down change the clip"
    if isinstance(playback, CommandPlayback):
        keys |= {UP: partial(_steer, playback, 0.1, 0), DOWN: partial(_steer, playback, -0.1, 0)}
        keys |= {LEFT: partial(_steer, playback, 0, 0.2), RIGHT: partial(_steer, playback, 0, -0.2)}
        legend += ", the arrows steer"
    return keys, f"{legend}."


def _draw(window: "mujoco.viewer.Handle", stage: Stage, lines: list[str]) -> None:
    with window.lock():
        stage.pose(window.cam)
        window.user_scn.ngeom = 0
        stage.add_ghost(window.user_scn)
    window.set_texts((None, None, "\n".join(filter(None, lines)), ""))


def _skip(playback: ClipPlayback, seconds: float) -> None:
    playback.seek(playback.frame + round(seconds / playback.dt))


def _change_clip(playback: ClipPlayback, by: int) -> None:
    playback.choose_clip((playback.clip_index + by) % len(playback.clips))


def _steer(playback: CommandPlayback, vx: float, yaw_rate: float) -> None:
    playback.command = (playback.command + (vx, 0, yaw_rate)).clip(playback.low, playback.high)  # noqa: RUF005
