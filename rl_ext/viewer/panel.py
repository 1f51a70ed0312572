"""The web viewer's controls."""

import numpy as np
import viser
from viser import uplot

from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.driver import Driver
from rl_ext.viewer.playback import PLOTTED_STEPS, ClipPlayback, CommandPlayback, RobotPlayback, one_line
from rl_ext.viewer.player import Player
from rl_ext.viewer.widgets import Number, Widgets

_SPEEDS = {"0.1x": 0.1, "0.25x": 0.25, "0.5x": 0.5, "1x": 1.0, "2x": 2.0, "4x": 4.0}
_COMMANDS = ("vx (m/s)", "vy (m/s)", "Yaw rate (rad/s)")
_SAMPLING = {"temperature": ("Temperature", 0.0, 2.0), "top_p": ("Top-p", 0.0, 1.0)}
_CURVE_COLOURS = ("#4de6a6", "#f5a742")


class Panel:
    """Each control asks the player for a change. `update` then shows the player's state in every browser."""

    def __init__(self, gui: viser.GuiApi, player: Player) -> None:
        self._gui = gui
        self._player = player
        self._widgets = widgets = Widgets(gui, player)
        playback = player.playback
        driver = playback.driver if isinstance(playback, RobotPlayback) else None
        widgets.add_heading()
        widgets.add_line("status", player.status)
        widgets.add_line("caption", playback.caption)
        self._add_transport(driver)
        if isinstance(playback, ClipPlayback):
            self._add_clips(playback)
        elif isinstance(playback, CommandPlayback):
            self._add_commands(playback)
        if player.checkpoints:
            self._add_checkpoints(player.checkpoints)
        if driver and driver.controller.is_latent:
            self._add_latents(driver)
        widgets.add_line("notice", lambda: player.notice)
        self._plot = self._add_plot() if playback.curve_names else None

    def update(self) -> None:
        self._widgets.update()
        if self._plot:
            self._plot.data = self._curves()

    def _add_transport(self, driver: Driver | None) -> None:
        player = self._player
        widgets = self._widgets
        actions = {"Step": player.step_once, "Restart": player.playback.restart}
        if driver:
            actions["Push"] = driver.push
        pause = self._gui.add_button("Pause")
        widgets.on(pause.on_click, lambda _: player.toggle_pause())
        widgets.show(pause, "label", lambda: "Play" if player.paused else "Pause")
        widgets.on(self._gui.add_button_group("", list(actions)).on_click, lambda name: actions[name]())
        speed = self._gui.add_dropdown("Speed", list(_SPEEDS), initial_value="1x")
        widgets.on(speed.on_update, lambda name: setattr(player, "speed", _SPEEDS[name]))

    def _add_clips(self, playback: ClipPlayback) -> None:
        def names() -> list[str]:
            return [f"{number}. {one_line(clip.name)}" for number, clip in enumerate(playback.clips, 1)]

        def choose(name: str) -> None:
            if name in names():  # A new run may just have replaced the clips.
                playback.choose_clip(names().index(name))

        def scrub(frame: float) -> None:
            self._player.paused = True  # Or the slider would run away under the mouse.
            playback.seek(round(frame))

        menu = self._gui.add_dropdown("Clip", names())
        self._widgets.on(menu.on_update, choose)
        self._widgets.show(menu, "options", lambda: tuple(names()))
        self._widgets.show(menu, "value", lambda: names()[playback.clip_index])
        frame = Number(
            label="Frame",
            read=lambda: playback.frame,
            write=scrub,
            limits=lambda: (0, playback.last_frame),
            step=1,
            is_moving=lambda: not self._player.paused,
            marks=lambda: sorted(playback.failures),
        )
        self._widgets.add_number(frame)

    def _add_commands(self, playback: CommandPlayback) -> None:
        def add(axis: int, label: str) -> None:
            number = Number(
                label=label,
                read=lambda: playback.command[axis],
                write=lambda value: playback.command.put(axis, value),
                limits=lambda: (playback.low[axis], playback.high[axis]),
                step=0.05,
            )
            self._widgets.add_number(number)

        for axis, label in enumerate(_COMMANDS):
            add(axis, label)

    def _add_checkpoints(self, checkpoints: CheckpointChoice) -> None:
        menu = self._gui.add_dropdown("Checkpoint", checkpoints.names(), initial_value=checkpoints.name)
        self._widgets.on(menu.on_update, self._player.choose_checkpoint)
        self._widgets.show(menu, "options", lambda: tuple(checkpoints.names()))
        self._widgets.show(menu, "value", lambda: checkpoints.name)

    def _add_latents(self, driver: Driver) -> None:
        def add(name: str, trained: float) -> None:
            label, low, high = _SAMPLING[name]
            number = Number(
                label=label,
                read=lambda: driver.sampling[name],
                write=lambda value: setattr(driver.controller.actor, name, value),
                limits=lambda: (low, max(high, trained)),
                step=0.01,
            )
            self._widgets.add_number(number)

        for name, value in driver.sampling.items():
            add(name, value)
        latents = self._gui.add_text("Latent", "", multiline=True, disabled=True)
        self._widgets.show(latents, "value", lambda: _describe(list(driver.latents)))

    def _add_plot(self) -> viser.GuiUplotHandle:
        names = self._player.playback.curve_names
        lines = (uplot.Series(label=name, stroke=_CURVE_COLOURS[i], width=2) for i, name in enumerate(names))
        past = (-PLOTTED_STEPS * self._player.playback.dt, 0.0)  # viser loses track of a range that moves.
        with self._gui.add_folder("Error" if isinstance(self._player.playback, RobotPlayback) else "Reward"):
            return self._gui.add_uplot(
                self._curves(),
                (uplot.Series(label="time (s)"), *lines),
                scales={"x": uplot.Scale(time=False, range=past)},
                height=150,
                padding=(8, 16, 0, 0),
            )

    def _curves(self) -> tuple[np.ndarray, ...]:
        playback = self._player.playback
        values = np.array(playback.curves, float).reshape(-1, len(playback.curve_names))
        return np.arange(1 - len(values), 1) * playback.dt, *values.T.copy()


def _describe(latents: list[np.ndarray]) -> str:
    """Return a line of tokens for each step, or the newest sample alone, which is long."""
    if latents and latents[0].dtype.kind == "f":
        return " ".join(f"{value:+.1f}" for value in latents[0])
    return "\n".join("  ".join(f"{token:03d}" for token in tokens) for tokens in latents)
