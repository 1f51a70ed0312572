"""The native window on a virtual display, with real key presses."""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from ctypes.util import find_library

import numpy as np
import pytest
from PIL import ImageGrab

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (shutil.which("Xvfb") and find_library("Xtst")), reason="needs Xvfb and libXtst"),
]
PATIENCE = 120  # s, before a wait counts as a hang.
# The command line, but each single step prints its frame.
SPY = """
from rl_ext.cli import main
from rl_ext.viewer.player import Player

def step_once(self, real=Player.step_once):
    was_paused = self.paused
    real(self)
    print(was_paused, self.playback.frame, flush=True)

Player.step_once = step_once
main()
"""


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def display():
    with running(["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "480x360x24"]) as server:
        yield f":{server.stdout.readline().strip()}"


def press(display, *keys):
    """With no window manager, keys go to the window under the pointer, which is in the middle of the screen."""
    x11 = ctypes.CDLL(find_library("X11"))
    xtest = ctypes.CDLL(find_library("Xtst"))
    x11.XOpenDisplay.restype = ctypes.c_void_p
    connection = ctypes.c_void_p(x11.XOpenDisplay(display.encode()))
    for key in keys:
        code = x11.XKeysymToKeycode(connection, x11.XStringToKeysym(key.encode())) & 0xFF
        for is_down in (True, False):
            xtest.XTestFakeKeyEvent(connection, code, is_down, 0)
    x11.XCloseDisplay(connection)


def wait_for_picture(display, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition(np.array(ImageGrab.grab(xdisplay=display), int)):
        assert time.monotonic() < deadline
        time.sleep(0.2)


def green(pixels):
    return (pixels[..., 1] > pixels[..., ::2].max(-1) + 10).sum()


def test_the_window_shows_the_robot_obeys_keys_and_ends_cleanly_on_ctrl_c(display, tiny_run):
    command = [sys.executable, "-c", SPY, "play", tiny_run("g1-track"), "--viewer", "native"]
    with running(command, env=os.environ | {"DISPLAY": display}) as viewer:
        assert "Enter pushes" in viewer.stdout.readline()
        wait_for_picture(display, lambda pixels: green(pixels) > 100 and (pixels[60:].min(-1) > 150).sum() > 100)
        press(display, "space", "BackSpace", "Right", "period")
        assert select.select([viewer.stdout], [], [], PATIENCE)[0]
        assert viewer.stdout.readline() == "True 51\n"
        viewer.send_signal(signal.SIGINT)
        assert viewer.wait(PATIENCE) == 130
