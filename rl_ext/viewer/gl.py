"""Getting OpenGL, and saying what to do where there is none."""

import os
import sys
import warnings

from rl_ext.errors import UsageError, require

GL_FIX = (
    "On Debian or Ubuntu, run `apt install libegl1 libgl1-mesa-dri`. With a broken GPU driver, as under WSL, "
    "run `apt install libosmesa6` and set MUJOCO_GL=osmesa."
)


def choose_offscreen_gl() -> str:
    """Return the back end that draws with no display, and leave it in MUJOCO_GL, where Gymnasium looks."""
    default = {"linux": "egl", "darwin": "cgl"}.get(sys.platform, "glfw")
    if sys.platform == "linux" and not os.getenv("MUJOCO_GL"):
        os.environ["MUJOCO_GL"] = default
    return os.getenv("MUJOCO_GL", "").lower().strip() or default


def cannot_draw(error: Exception) -> UsageError:
    cause = str(error).strip().partition("\n")[0][:200]
    return UsageError(f"Cannot draw with OpenGL (MUJOCO_GL={choose_offscreen_gl()}): {cause}. {GL_FIX}")


def require_window() -> None:
    """Open a hidden window first: where none opens, MuJoCo's viewer hangs and pygame draws to nowhere."""
    advice = "Drop --viewer native to watch in a browser, or use --video FILE.mp4."
    try:
        import glfw
    except ImportError as error:
        raise UsageError(f"Cannot open a window: {error} {advice}") from None
    with warnings.catch_warnings(action="ignore"):  # GLFW reports its failures as warnings.
        require(glfw.init(), f"There is no display to open a window on. {advice}")
        glfw.window_hint(glfw.VISIBLE, False)
        window = glfw.create_window(1, 1, "", None, None)
        glfw.terminate()
    require(window, f"The display has no OpenGL. {advice}")
