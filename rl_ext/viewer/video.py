"""Writes a playback as an mp4, with no display."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from itertools import chain, count, islice
from pathlib import Path

import imageio_ffmpeg
import mujoco
import numpy as np
from PIL import Image, ImageDraw
from rich.console import Console
from rich.progress import track

from rl_ext.console import notify, plain
from rl_ext.errors import require
from rl_ext.runs.checkpoint import replacing
from rl_ext.viewer.gl import GL_FIX, cannot_draw, choose_offscreen_gl
from rl_ext.viewer.gym_playback import GymPlayback
from rl_ext.viewer.playback import Playback, RobotPlayback
from rl_ext.viewer.stage import Stage

_WIDTH = 960
_HEIGHT = 540
_MOST_FPS = 30
_DEFAULT_SECONDS = 30

Camera = Callable[[], np.ndarray]


def record(playback: Playback, path: Path, seconds: float | None, start: float = 0.0, title: str = "rl-ext") -> None:
    """Film `seconds` of the playback's tour, which repeats. By default film it once, up to a limit.

    The first `start` seconds are played, so that all happens as it would, but not filmed.
    """
    fps = _even_rate(round(1 / playback.dt, 3))
    most = max(1, round((seconds or _DEFAULT_SECONDS) * fps))
    console = Console(stderr=True)
    with _camera(playback) as camera, replacing(path) as draft:
        draft.touch()  # Fails with a clearer reason than ffmpeg's.
        moments = _moments(playback, fps, repeat=seconds is not None)
        skipped = sum(1 for _ in islice(moments, round(start * fps)))
        first = list(islice(moments, 1))
        require(first, f"--start is {start:g} s, and there are only {skipped / fps:.2f} s to film. Lower it.")
        filmed = islice(chain(first, moments), most)
        total = most if seconds else None
        shown = track(filmed, "Filming", total, console=console, transient=True, disable=not console.is_terminal)
        frames = _encode(((camera(), playback.caption()) for _ in shown), draft, fps, title)
        require(not path.exists(), f"{path} appeared meanwhile. Choose another --video.")
    if seconds is None and frames == most:
        notify(f"The video stops at {_DEFAULT_SECONDS} s. --seconds makes a longer one.")
    falls = ""
    if isinstance(playback, RobotPlayback) and playback.driver and playback.driver.all_falls:
        falls = f" {playback.fall_name.capitalize()}: {playback.driver.all_falls}."
    print(f"Wrote {plain(path)} ({frames / fps:.1f} s).{falls}")


def _even_rate(steps_per_second: float) -> float:
    """Return a frame rate that shows every n-th step, or each step n times, so that motion does not judder."""
    if steps_per_second > _MOST_FPS:
        return steps_per_second / math.ceil(steps_per_second / _MOST_FPS)
    return steps_per_second * (_MOST_FPS // steps_per_second)


def _moments(playback: Playback, fps: float, repeat: bool) -> Iterator[None]:
    """Step the playback, and yield whenever a frame is due. Its own rate may change from clip to clip."""
    ahead = 0.0  # Of the playback over the video, in frames.
    for _ in count() if repeat else range(1):
        for _ in playback.tour():
            ahead += playback.dt * fps
            while ahead > 1e-3:
                ahead -= 1
                yield


def _encode(shots: Iterator[tuple[np.ndarray, str]], path: Path, fps: float, title: str) -> int:
    """Write captioned images, and return how many."""
    frames = 0
    lit = False
    with ExitStack() as stack:
        for frames, (image, caption) in enumerate(shots, 1):
            if frames == 1:
                options = ["-f", "mp4", "-crf", "20", "-preset", "veryfast", "-movflags", "+faststart"]
                writer = imageio_ffmpeg.write_frames(
                    str(path.absolute()),
                    image.shape[1::-1],
                    fps=fps,
                    quality=None,
                    macro_block_size=2,
                    ffmpeg_log_level="error",
                    output_params=options,
                )
                stack.callback(writer.close)
                writer.send(None)
            lit = lit or bool(image.any())
            if not lit and frames > 2 * fps:  # Some games do start black.
                break
            writer.send(_captioned(image, caption, title))
    require(lit, f"The renderer drew only black, so no video was written. {GL_FIX}")
    # The writer does not report a failure, such as a full disk, that comes after the last frame.
    try:
        whole = imageio_ffmpeg.count_frames_and_secs(path.absolute())[0] == frames
    except RuntimeError:
        whole = False
    require(whole, "ffmpeg could not finish the video. Check that the disk has room.")
    return frames


def _captioned(image: np.ndarray, caption: str, title: str) -> bytes:
    picture = Image.fromarray(image)
    size = max(10, picture.height // 30)
    write = partial(ImageDraw.Draw(picture).text, font_size=size, stroke_width=1, stroke_fill="#202630")
    write((size, size), caption, "white")
    write((size, picture.height - 2 * size), title, "#b4bfce")
    return picture.tobytes()


@contextmanager
def _camera(playback: Playback) -> Iterator[Camera]:
    assert isinstance(playback, GymPlayback | RobotPlayback)
    with nullcontext(playback.image) if isinstance(playback, GymPlayback) else _robot_camera(Stage(playback)) as camera:
        yield camera


@contextmanager
def _robot_camera(stage: Stage) -> Iterator[Camera]:
    """`mujoco.Renderer` cannot serve: it chose a back end that needs a display when mujoco was imported."""
    model = stage.model
    model.vis.global_.offwidth = _WIDTH
    model.vis.global_.offheight = _HEIGHT
    camera = mujoco.MjvCamera()
    view = mujoco.MjrRect(0, 0, _WIDTH, _HEIGHT)
    scene = mujoco.MjvScene(model, maxgeom=2 * model.ngeom + 1000)
    stage.aim(camera)

    def draw() -> np.ndarray:
        stage.pose(camera)
        mujoco.mjv_updateScene(model, stage.data, stage.options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
        stage.spare_the_ground(scene)
        stage.add_ghost(scene)
        image = np.zeros((_HEIGHT, _WIDTH, 3), np.uint8)
        mujoco.mjr_render(view, scene, context)
        mujoco.mjr_readPixels(image, None, view, context)
        return image[::-1]

    with ExitStack() as stack:
        try:
            gl = import_module(f"mujoco.{choose_offscreen_gl()}").GLContext(_WIDTH, _HEIGHT)
            stack.callback(gl.free)
            gl.make_current()
            context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
            stack.callback(context.free)
        except Exception as error:  # A missing GL library raises almost anything.
            raise cannot_draw(error) from None
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        yield draw
