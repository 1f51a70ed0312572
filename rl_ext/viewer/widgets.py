"""Controls that stay in step with a player, in every browser."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import Any

import viser

from rl_ext.viewer.player import Player

_STYLE = """<style>
.mantine-Slider-root + .mantine-NumberInput-root { display: none }
.mantine-Slider-root { margin: -0.4em 0 0.6em }
.mantine-Slider-markLabel { color: #ff6b6b }
.rl-ext { padding: 0 0.625rem 0.3rem; font-size: 0.8em; white-space: pre-wrap; overflow-wrap: anywhere }
.rl-ext.name { font-size: 1.1em; font-weight: 600 }
.rl-ext.caption { min-height: 3.6em; font-variant-numeric: tabular-nums }
.rl-ext.notice { color: #f5a742 }
</style>"""
_ICON = (
    "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16' fill='none' stroke='%2326a678' "
    "stroke-width='2' stroke-linecap='round'><path d='M8 2v0M3 4l5 2 5-2M8 6v3l-3 6M8 9l3 6'/></svg>"
)
# viser has no call that names the tab, and runs no script element. An image that fails to load does run its handler.
_NAME_THE_TAB = "document.title = this.alt; document.querySelector('link[rel=icon]').href = this.dataset.icon"
_MARK = "\N{BLACK UP-POINTING TRIANGLE}"
_UNFINISHED = re.compile(r"\s*[+-]?\.?\s*")


@dataclass(frozen=True, kw_only=True)
class Number:
    """A value that can be typed or slid."""

    label: str
    read: Callable[[], float]
    write: Callable[[float], object]
    limits: Callable[[], tuple[float, float]]
    step: float
    is_moving: Callable[[], bool] = lambda: False
    """While it changes by itself its box stays empty, since each change would undo what is being typed."""
    marks: Callable[[], Sequence[float]] = tuple


class Widgets:
    """Adds controls that ask the player for each change. `update` then shows its state."""

    def __init__(self, gui: viser.GuiApi, player: Player) -> None:
        self.gui = gui
        self.player = player
        self._updates: list[Callable[[], None]] = []

    def update(self) -> None:
        for update in self._updates:
            update()

    def show(self, handle: object, name: str, read: Callable[[], object]) -> None:
        """Keep an attribute of `handle` at what `read` returns."""

        def update() -> None:
            if getattr(handle, name) != (value := read()):
                setattr(handle, name, value)

        self._updates.append(update)

    def on(self, register: Callable[[Any], object], action: Callable[[Any], object]) -> None:
        """Have the player call `action` with each value that a person enters."""

        async def listener(event: viser.GuiEvent) -> None:  # Coroutines keep their order; threads would not.
            if event.client:  # Otherwise it is `update` that set the value.
                self.player.ask(partial(action, event.target.value))

        register(listener)

    def add_heading(self) -> None:
        """Name the run, on the page and on its tab."""
        names = f'alt="{escape(self.player.title)}" data-icon="{escape(_ICON)}"'
        self.gui.add_html(f'{_STYLE}<img hidden src="data:," {names} onerror="{_NAME_THE_TAB}">')
        self.add_line("name", lambda: self.player.name)

    def add_line(self, kind: str, read: Callable[[], str]) -> None:
        """Add text that wraps, and that is never read as markup."""
        line = self.gui.add_html("")
        self.show(line, "content", lambda: read() and f'<div class="rl-ext {kind}">{escape(read())}</div>')

    def add_number(self, number: Number) -> None:
        self._updates.append(_NumberInput(self, number).update)


class _NumberInput:
    """A text box over a slider. The slider's own box is hidden: it turns "-0" into "0" as "-0.3" is typed."""

    def __init__(self, widgets: Widgets, number: Number) -> None:
        self._widgets = widgets
        self._number = number
        low, high = number.limits()
        self._text = self._wanted_text()
        # viser's types call each `value` read-only, though its manual assigns them.
        self._box: Any = widgets.gui.add_text(number.label, self._text, disabled=bool(low == high))
        widgets.on(self._box.on_update, self._typed)
        self._slider: Any = self._add_slider(order=None)

    def update(self) -> None:
        if self._text != (text := self._wanted_text()):
            self._box.value = self._text = text
        if self._layout != (self._number.limits(), self._number.marks()):  # A slider's marks cannot change.
            self._slider.remove()
            self._slider = self._add_slider(self._slider.order)
        self._slider.value = float(self._number.read())

    def _add_slider(self, order: float | None) -> viser.GuiSliderHandle:
        number = self._number
        self._layout = (number.limits(), number.marks())
        low, high = map(float, number.limits())
        marks = tuple((float(value), _MARK) for value in number.marks())
        slider = self._widgets.gui.add_slider(
            "", low, high, number.step, float(number.read()), marks=marks, disabled=low == high, order=order
        )
        self._widgets.on(slider.on_update, self._enter)
        return slider

    def _wanted_text(self) -> str:
        return "" if self._number.is_moving() else f"{self._number.read():.10g}"

    def _typed(self, text: str) -> None:
        """Each key counts at once. Waiting for Enter would lose keys: viser sends only the last event of any 50 ms."""
        low, high = self._number.limits()
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isnan(value):
            self._enter(value)
        if not (low <= value <= high or _UNFINISHED.fullmatch(text)):
            takes = f"{self._number.label} takes a number from {low:g} to {high:.10g}"
            self._widgets.player.notice = f"{takes}. It is now {self._number.read():.10g}."
        self._text = self._wanted_text()  # So the box keeps what was typed, until the value changes otherwise.

    def _enter(self, value: float) -> None:
        low, high = self._number.limits()
        self._number.write(min(max(value, low), high))
