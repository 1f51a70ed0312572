"""The web viewer's server."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO

import viser

from rl_ext.console import notify
from rl_ext.errors import UsageError
from rl_ext.viewer.gym_playback import GymPlayback
from rl_ext.viewer.panel import Panel
from rl_ext.viewer.playback import RobotPlayback
from rl_ext.viewer.player import Player
from rl_ext.viewer.web_scene import PictureScene, RobotScene

_HOST = "127.0.0.1"
_USUAL_PORT = 8080
_BRAND = (38, 166, 120)


def serve(player: Player, port: int | None) -> None:
    """Play until Ctrl+C. With no browser open, nothing is simulated."""
    playback = player.playback
    assert isinstance(playback, GymPlayback | RobotPlayback)
    with _server(port) as server:
        # Sharing would open a tunnel to the internet.
        server.gui.configure_theme(
            control_width="large", dark_mode=True, show_logo=False, show_share_button=False, brand_color=_BRAND
        )
        server.gui.main_panel.dock_right()
        panel = Panel(server.gui, player)
        scene = PictureScene(server, playback) if isinstance(playback, GymPlayback) else RobotScene(server, player)
        print(f"Open http://{_HOST}:{server.get_port()} in a browser. Ctrl+C stops.", flush=True)
        for changed in player.ticks(watched=lambda: bool(server.get_clients())):
            if changed:
                with server.atomic():
                    scene.update()
                    panel.update()


@contextmanager
def _server(port: int | None) -> Iterator[viser.ViserServer]:
    if port:
        _require_free(port)
    with redirect_stdout(StringIO()):  # viser prints a banner whatever `verbose` says.
        server = viser.ViserServer(_HOST, _USUAL_PORT if port is None else port, label="rl-ext", verbose=False)
    if port is None and server.get_port() != _USUAL_PORT:
        notify(f"Port {_USUAL_PORT} is taken, so the viewer uses {server.get_port()}.")
    try:
        yield server
    finally:
        with redirect_stdout(StringIO()):
            server.stop()


def _require_free(port: int) -> None:
    """viser would move to another port without a word."""
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise UsageError(f"Port {port} is taken or forbidden ({cause}). Choose another --port, or drop it.") from None
