"""Where a biped's feet and centre of mass go to follow a velocity command.

A placement is (x, y, yaw) on the floor. Foot 0 is the left one.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_banded

FPS = 50
_DOUBLE_SUPPORT = 3  # Frames with both feet down, between two swings.
_WEIGHT_SHIFT = 10  # Frames to move the pressure between both feet and one, at a start or a stop.
_LIFT = 0.065  # m
_GRAVITY = 9.81


class Step(NamedTuple):
    """One swing of one foot."""

    foot: int
    lift: int  # Frame.
    land: int
    before: np.ndarray  # [2, 3], placements of both feet
    after: np.ndarray


def rotate(xy: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """Turn the vectors `xy` [..., 2] by `yaw` [...]."""
    turned = (xy[..., 0] + 1j * xy[..., 1]) * np.exp(1j * yaw)
    return np.stack([turned.real, turned.imag], -1)


def smoothstep(x: np.ndarray) -> np.ndarray:
    """Rise from 0 to 1 as `x` does, with no velocity or acceleration at either end."""
    x = np.clip(x, 0, 1)
    return x**3 * (10 - 15 * x + 6 * x**2)


def integrate(command: np.ndarray) -> np.ndarray:
    """Return the placements [T, 3] of a point that obeys `command` [T, 3]: vx, vy, yaw rate."""
    yaw = np.cumsum(command[:, 2]) / FPS
    return np.column_stack([np.cumsum(rotate(command[:, :2], yaw), axis=0) / FPS, yaw])


def plan_steps(command: np.ndarray, stance: np.ndarray) -> list[Step]:
    """Step along the commanded path. `stance` [2, 3] holds the feet's placements when standing at the origin."""
    path = integrate(command)
    # Walking narrows the stance, which lessens the sway. Side steps widen it, so that the feet never meet.
    moving = np.minimum(np.abs(command[:, 0]) / 0.4, 1)
    width = 1 - 0.2 * moving + 0.3 * np.abs(command[:, 1])
    offsets = stance[:, :2] * np.column_stack([np.ones_like(width), width])[:, None]  # [T, 2, 2]
    wanted = np.repeat(path[:, None], 2, axis=1)
    wanted[..., :2] += rotate(offsets, path[:, None, 2])

    steps: list[Step] = []
    feet, frame = stance, _WEIGHT_SHIFT
    while frame < len(path) - FPS:
        period = round(FPS * np.interp(abs(command[frame, 0]), [0.4, 1.0], [0.4, 0.36]))
        middle = frame + period * 3 // 2  # The foot is put where the path will be halfway through its stance.
        if np.abs(wanted[middle] - feet).max() < 0.01:
            frame += 1
            continue
        walking = steps and steps[-1].land == frame
        foot = 1 - steps[-1].foot if walking else int(command[middle, 1] + 0.1 * command[middle, 2] < 0)
        after = feet.copy()
        after[foot] = wanted[middle, foot]
        steps.append(Step(foot, frame + _DOUBLE_SUPPORT, frame + period, feet, after))
        feet, frame = after, frame + period
    return steps


def foot_paths(steps: list[Step], stance: np.ndarray, frames: int) -> np.ndarray:
    """Return [T, 2, 5]: x, y, yaw, lift and pitch of each foot."""
    paths = np.zeros((frames, 2, 5))
    paths[..., :3] = stance
    for foot, lift, land, before, after in steps:
        phase = np.linspace(0, 1, land - lift + 1)
        move = after[foot] - before[foot]
        # A cycloid starts and ends at rest, and peaks at only twice its mean speed.
        progress = phase - np.sin(2 * np.pi * phase) / (2 * np.pi)
        arch = np.sin(np.pi * phase) ** 2
        forward = rotate(move[:2], -after[foot, 2])[0]
        paths[land:, foot, :3] = after[foot]
        paths[lift : land + 1, foot, :3] = before[foot] + progress[:, None] * move
        paths[lift : land + 1, foot, 3] = _LIFT * arch
        paths[lift : land + 1, foot, 4] = 0.6 * forward * arch * np.cos(np.pi * phase)  # Toes trail, then lead.
    return paths


def pressure_path(steps: list[Step], stance: np.ndarray, centre: np.ndarray, frames: int) -> np.ndarray:
    """Return the zero-moment point [T, 2]. `centre` [2] is where it lies under a foot, from the ankle."""

    def under(feet: np.ndarray, ahead: float = 0.0) -> np.ndarray:
        return feet[..., :2] + rotate(centre + np.array([ahead, 0]), feet[..., 2])

    knots = {0: under(stance).mean(0)}
    for i, (foot, lift, land, before, after) in enumerate(steps):
        roll = 0.03 * rotate(after[foot, :2] - before[foot, :2], -after[foot, 2])[0]  # From heel to toe.
        inward = 0.04 * (under(before)[foot] - under(before)[1 - foot])
        if i == 0 or lift - steps[i - 1].land > 2 * _WEIGHT_SHIFT:
            knots[lift - _WEIGHT_SHIFT] = under(before).mean(0)
        knots[lift] = under(before[1 - foot], -roll) + inward
        knots[land] = under(after[1 - foot], roll) + 0.04 * (under(after)[foot] - under(after)[1 - foot])
        if i == len(steps) - 1 or steps[i + 1].lift - land > 2 * _WEIGHT_SHIFT:
            knots[land + _WEIGHT_SHIFT] = under(after).mean(0)
    points = np.array(list(knots.values()))
    return np.column_stack([np.interp(np.arange(frames), list(knots), column) for column in points.T])


def pendulum_path(pressure: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Return the bounded centre of mass c [T, 2] at `height` z [T], from c - z / (g + z'') c'' = pressure."""
    rising = np.pad(np.diff(height, 2), 1, mode="edge") * FPS**2
    stiffness = height / (_GRAVITY + rising) * FPS**2
    bands = np.stack([-np.roll(stiffness, 1), 1 + 2 * stiffness, -np.roll(stiffness, -1)])
    bands[1, [0, -1]] -= stiffness[[0, -1]]  # At rest at both ends.
    return solve_banded((1, 1), bands, pressure)
