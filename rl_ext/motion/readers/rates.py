"""A clip's frame rate: from its fields, from --fps, from its name, or else its layout's usual."""

import re

import numpy as np

from rl_ext.errors import UsageError, require
from rl_ext.motion.options import check_rate
from rl_ext.motion.readers.source import Source, Stored

_RATES = ("fps", "framerate", "frame_rate", "motion_fps", "mocap_framerate", "mocap_frame_rate", "frequency", "hz")
_PERIODS = ("dt", "motion_dt", "frame_time", "frame_duration", "frame_dt")
_CLOCKS = ("time", "times", "timestamp", "timestamps")
RATE_KEYS = (*_RATES, *_PERIODS, *_CLOCKS)
_NUMBER = r"(\d+\.9\d+|\d+)"  # In "take1.60fps" the point is no decimal mark, as it is in 29.97.
_SPELLINGS = [  # The closest bond first: "take_12_fps_60" is at 60.
    rf"{_NUMBER}(?:\.0+)?(?:fps|hz)(?![a-z])",
    rf"(?<![a-z])(?:fps|hz|frame[ _]?rate)[ _:=,;\t-]*{_NUMBER}",
    rf"{_NUMBER}(?:\.0+)?[ _-](?:fps|hz)(?![a-z])",
]


def find_rate(source: Source, stored: Stored, name: str) -> tuple[float, bool]:
    """Return the rate, and whether it is only assumed."""
    asked = source.options.fps
    if held := _held(source, stored):
        if asked and asked != held:
            source.notes.append("holds its own frame rate, so --fps is not used")
        return held, False
    if asked:
        return float(asked), False
    for place, text in (("title", source.fields.get("title")), ("name", name)):
        if isinstance(text, str) and (rates := _spelt(text)):
            require(len(rates) == 1, f"Its {place} gives more than one frame rate. Give --fps.")
            source.notes.append(f"its {place} gives the rate, {rates[0]:g} fps (--fps overrides)")
            return rates[0], False
    if stored.usual_fps is None:
        raise UsageError("It holds no frame rate. Give --fps.")
    source.notes.append(f"holds no frame rate, so the usual {stored.usual_fps:g} fps is assumed (--fps overrides)")
    return float(stored.usual_fps), True


def _spelt(text: str) -> list[float]:
    for spelling in _SPELLINGS:
        if rates := {float(number) for number in re.findall(spelling, text.lower()) if 10 <= float(number) <= 1000}:
            return sorted(rates)
    return []


def _held(source: Source, stored: Stored) -> float | None:
    key = source.find(*RATE_KEYS)
    if key is None:
        return None
    if key in _CLOCKS:
        return _from_clock(source, key) if source.raw(key).size > 1 else None
    values = source.raw(key)
    require(
        values.size and values.dtype.kind in "fiu" and (values == values.flat[0]).all(),
        f"Its {key!r} is not one number.",
    )
    fps = float(values.flat[0])
    inverted = 0 < fps < 1 and stored.layout in ("retargeter_npz", "omniretarget_npz")
    if key in _PERIODS or inverted:
        require(1e-3 <= fps <= 1, f"Its {key!r} must be from 0.001 to 1 s, not {fps:g}.")
        fps = _rounded(1 / fps, slack=5e-5 / fps if round(fps, 4) == fps else 1e-6)  # 0.0333 stands for 1 / 30.
        if key not in _PERIODS:
            source.notes.append(f"its {key!r} is a period, so the rate is {fps:g} fps")
    check_rate(fps, f"Its {key!r}")
    return fps


def _from_clock(source: Source, key: str) -> float:
    times = source.array(key)
    steps = np.diff(times)
    usual = np.median(steps)
    for frame in np.flatnonzero((np.abs(steps - usual) > usual / 2) | (steps <= 0))[:1]:
        raise UsageError(
            f"Its time goes from {times[frame]:g} to {times[frame + 1]:g} after frame {frame}, where the usual step is "
            f"{usual:.3g}. Frames are missing, repeated or out of order."
        )
    if usual == 1 and source.options.fps:  # It counts frames.
        return source.options.fps
    require(usual != 1, f"Its {key!r} counts frames, so it holds no frame rate. Give --fps.")
    unit = 1.0
    if usual > 1:
        unit = 1e-3
        source.notes.append("its time is in milliseconds")
    span = unit * (times[-1] - times[0])
    fps = _rounded(len(steps) / span, slack=max(unit * np.ptp(steps) / span, 1e-6))
    check_rate(fps, f"The rate of its {key!r}")
    return fps


def _rounded(fps: float, slack: float) -> float:
    """Return the nearest whole rate, if the rounding of the stored numbers explains the difference."""
    return float(round(fps) if abs(round(fps) / fps - 1) <= slack else fps)
