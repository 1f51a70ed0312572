"""What any humanoid can imitate of a motion."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from rl_ext.motion.retarget.geometry import ANKLE, ELBOW, HIP, KNEE, PALM, SHOULDER, WRIST, interpolate

# How far each landmark is above the floor when that part rests on it, m.
_FLESH = {HIP: 0.09, KNEE: 0.05, ANKLE: 0.06, SHOULDER: 0.06, ELBOW: 0.03, WRIST: 0.03, PALM: 0.02}
_DOUBT = 0.04  # m. Captures place all but the feet this far under the floor.
_PLACES = ("points", "soles", "joints")
_DIRECTIONS = ("hinges", "feet", "hands")


@dataclass(frozen=True, eq=False)
class Performance:
    """T frames of a body, in metres with z up. The second axis of an array is the side: left, then right."""

    fps: float
    points: np.ndarray
    """[T, 2, 7, 3], the landmarks."""
    hinges: np.ndarray
    """[T, 2, 2, 3], the axes that knee and elbow bend about, shorter than 1 where they are in doubt."""
    feet: np.ndarray
    """[T, 2, 3, 3], whose columns are the sole's forward, left and up."""
    hands: np.ndarray
    """[T, 2, 2, 3], the directions of the fingers and of the thumb's edge."""
    soles: np.ndarray
    """[T, 2, 2, 3], the points under the heel and the ball of the foot."""
    joints: np.ndarray
    """[T, B, 3], all of the source's joints, to draw."""
    bones: np.ndarray
    """[bones, 2], indices into `joints`."""

    def __len__(self) -> int:
        return len(self.points)

    def clearance(self, landmark: int) -> np.ndarray:
        """Return the height [T, 2] of the skin around a landmark."""
        return self.points[:, :, landmark, 2] - _FLESH[landmark]

    def foot_clearance(self) -> np.ndarray:
        """Return the height [T, 2] of each foot, which may lie on its heel or its side."""
        return np.minimum(self.soles[..., 2].min(2), self.clearance(ANKLE))

    def lowest(self) -> np.ndarray:
        """Return the height [T] of what the body rests on. In doubt, that is the feet."""
        return np.min([self.foot_clearance(), *(self.clearance(part) + _DOUBT for part in _FLESH)], axis=(0, 2))

    def moved(self, shifts: np.ndarray) -> Self:
        """Move each frame by its row of `shifts` [T, 3]."""
        places = {name: getattr(self, name) for name in _PLACES}
        return replace(self, **{name: (p.swapaxes(0, -2) + shifts).swapaxes(0, -2) for name, p in places.items()})

    def resampled(self, count: int) -> Self:
        """Return the same span of time in `count` frames."""
        if count == len(self):
            return self
        frames = np.linspace(0, len(self) - 1, count)
        source = self.smoothed(frames[1] / 3) if frames[1] > 1.5 else self  # Noise between the kept frames would alias.
        return replace(source._mapped(lambda values: interpolate(values, frames)), fps=self.fps / frames[1])

    def smoothed(self, frames: float) -> Self:
        """Filter by a Gaussian that is this many frames wide. A steady motion stays steady up to both ends."""
        reach = int(4 * frames) + 1

        def smooth(values: np.ndarray) -> np.ndarray:
            widths = [(reach, reach), *[(0, 0)] * (values.ndim - 1)]
            padded = np.pad(values, widths, mode="reflect", reflect_type="odd")
            return gaussian_filter1d(padded, frames, axis=0)[reach:-reach]

        return self._mapped(smooth)

    def _mapped(self, function: Callable[[np.ndarray], Any]) -> Self:
        return replace(self, **{name: function(getattr(self, name)) for name in (*_PLACES, *_DIRECTIONS)})
