"""The web viewer's controls. Names go only into text fields and drop-downs, which render no markup."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import viser
from viser import uplot

from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.driver import Driver
from rl_ext.viewer.playback import PLOTTED_STEPS, ClipPlayback, CommandPlayback, RobotPlayback, one_line
from rl_ext.viewer.player import Player

_SPEEDS = {"0.1x": 0.1, "0.25x": 0.25, "0.5x": 0.5, "1x": 1.0, "2x": 2.0, "4x": 4.0}
_COMMANDS = ("vx (m/s)", "vy (m/s)", "Yaw rate (rad/s)")
_SAMPLING = {"temperature": ("Temperature", 0.0, 2.0), "top_p": ("Top-p", 0.0, 1.0)}
_CURVE_COLOURS = ("#4de6a6", "#f5a742")


class Panel:
    """Each control asks the player for a change. `update` then shows the player's state in every browser."""

    def __init__(self, gui: viser.GuiApi, player: Player) -> None:
        self._gui, self._player = gui, player
        self._shown: list[tuple[Any, str, Callable[[], object]]] = []
        playback = player.playback
        driver = playback.driver if isinstance(playback, RobotPlayback) else None
        self._add_transport(driver)
        if isinstance(playback, ClipPlayback):
            self._add_clips(playback)
        elif isinstance(playback, CommandPlayback):
            self._add_commands(playback)
        else:
            self._add_text("Episode", lambda: playback.caption().removeprefix("episode "))
        if player.checkpoints:
            self._add_checkpoints(player.checkpoints)
        if driver and driver.controller.is_latent:
            self._add_latents(driver)
        problem = self._add_text("Problem", lambda: player.problem, multiline=True)
        self._show(problem, "visible", lambda: bool(player.problem))
        self._plot = self._add_plot() if playback.curve_names else None

    def update(self) -> None:
        for handle, name, read in self._shown:
            if getattr(handle, name) != (value := read()):
                setattr(handle, name, value)
        if self._plot:
            self._plot.data = self._curves()

    def _add_transport(self, driver: Driver | None) -> None:
        player = self._player
        actions = {"Step": player.step_once, "Restart": player.playback.restart}
        if driver:
            actions["Push"] = driver.push
        pause = self._gui.add_button("Pause")
        self._on(pause.on_click, lambda _: player.toggle_pause())
        self._show(pause, "label", lambda: "Play" if player.paused else "Pause")
        self._on(self._gui.add_button_group("", list(actions)).on_click, lambda name: actions[name]())
        speed = self._gui.add_dropdown("Speed", list(_SPEEDS), initial_value="1x")
        self._on(speed.on_update, lambda name: setattr(player, "speed", _SPEEDS[name]))

    def _add_clips(self, playback: ClipPlayback) -> None:
        def scrub(frame: float) -> None:
            self._player.paused = True  # Or the slider would run away under the mouse.
            playback.seek(int(frame))

        names = [f"{number}. {one_line(clip.name)}" for number, clip in enumerate(playback.clips, 1)]
        clip = self._gui.add_dropdown("Clip", names)
        self._on(clip.on_update, lambda name: playback.choose_clip(names.index(name)))
        self._show(clip, "value", lambda: names[playback.clip_index])
        frame = self._gui.add_slider("Frame", 0, playback.last_frame, 1, 0, marks=())
        self._on(frame.on_update, scrub)
        self._show(frame, "max", lambda: playback.last_frame)
        self._show(frame, "value", lambda: playback.frame)

    def _add_commands(self, playback: CommandPlayback) -> None:
        def steer(axis: int, value: float) -> None:
            playback.command[axis] = np.clip(value, playback.low[axis], playback.high[axis])

        for axis, label in enumerate(_COMMANDS):
            low, high, value = (float(values[axis]) for values in (playback.low, playback.high, playback.command))
            slider = self._gui.add_slider(label, low, high, 0.05, value, disabled=low == high)
            self._on(slider.on_update, partial(steer, axis))

    def _add_checkpoints(self, checkpoints: CheckpointChoice) -> None:
        menu = self._gui.add_dropdown("Checkpoint", checkpoints.names(), initial_value=checkpoints.name)
        self._on(menu.on_update, self._player.choose_checkpoint)
        self._show(menu, "options", lambda: tuple(checkpoints.names()))
        self._show(menu, "value", lambda: checkpoints.name)
        self._add_text("Policy", self._player.status)

    def _add_latents(self, driver: Driver) -> None:
        def change(name: str, low: float, high: float, value: float) -> None:
            setattr(driver.controller.actor, name, min(max(value, low), high))

        for name, value in driver.sampling.items():
            label, low, high = _SAMPLING[name]
            slider = self._gui.add_slider(label, low, max(high, value), 0.01, float(value))
            self._on(slider.on_update, partial(change, name, low, slider.max))
        self._add_text("Latent", lambda: _describe(list(driver.latents)), multiline=True)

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

    def _add_text(self, label: str, read: Callable[[], str], multiline: bool = False) -> viser.GuiTextHandle:
        field = self._gui.add_text(label, read(), multiline=multiline, disabled=True)
        self._show(field, "value", read)
        return field

    def _show(self, handle: object, name: str, read: Callable[[], object]) -> None:
        self._shown.append((handle, name, read))

    def _on(self, register: Callable[[Any], object], action: Callable[[Any], object]) -> None:
        async def listener(event: viser.GuiEvent) -> None:  # Coroutines keep their order; threads would not.
            if event.client:  # Otherwise it is `update` that set the value.
                self._player.ask(partial(action, event.target.value))

        register(listener)


def _describe(latents: list[np.ndarray]) -> str:
    """Return a line of tokens for each step, or the newest sample alone, which is long."""
    if latents and latents[0].dtype.kind == "f":
        return " ".join(f"{value:+.1f}" for value in latents[0])
    return "\n".join("  ".join(f"{token:03d}" for token in tokens) for tokens in latents)
