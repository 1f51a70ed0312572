"""The web viewer, clicked in headless Chromium."""

import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO

import numpy as np
import psutil
import pytest
from PIL import Image

from rl_ext.policy.controller import Controller
from rl_ext.runs.run_folder import RunFolder, open_run
from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.playback import CommandPlayback, TrackerPlayback
from rl_ext.viewer.player import Player
from rl_ext.viewer.web import serve

pytestmark = pytest.mark.slow
PATIENCE = 120  # s, before a wait counts as a hang.
MARKUP = "<img src=x> **bold**"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-swiftshader"])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def ctrl_c():
    raise KeyboardInterrupt


@contextmanager
def watching(browser, player):
    """Yield the viewer's page. It must listen on loopback alone, and ask for nothing from elsewhere."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listeners():
        return {c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN" and c.laddr.port == port}

    player.paused, requests, address = True, [], f"http://127.0.0.1:{port}/"
    # Few pixels, since they are drawn in software.
    page = browser.new_page(viewport={"width": 640, "height": 640}, device_scale_factor=0.5)
    page.set_default_timeout(1000 * PATIENCE)
    page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(serve, player, port)
        try:
            until(lambda: serving.done() or listeners())
            assert listeners() == {"127.0.0.1"}
            page.goto(f"{address}?fixedDpr=0.4")
            yield page
        finally:
            page.close()
            player.ask(ctrl_c)
            with pytest.raises(KeyboardInterrupt):
                serving.result()
    assert all(url.startswith((address, "data:")) for url in requests)


def click(page, role, name):
    # Without force, each click first waits for several frames.
    page.get_by_role(role, name=name, exact=True).click(force=True)


def choose(page, menu, option):
    click(page, "combobox", menu)
    click(page, "option", option)


def row(page, label):
    return page.get_by_text(label, exact=True).locator("xpath=ancestor::*[.//input or .//textarea][1]")


def slide(page, label, key):
    row(page, label).get_by_role("slider").press(key)


def test_a_tracker_is_driven_by_clicking(browser, tiny_run, tmp_path):
    folder = RunFolder(shutil.copytree(tiny_run("g1-track"), tmp_path / "run"))
    checkpoint, walk = folder.latest(), folder.clips()[0]
    playback = TrackerPlayback(Controller.load(checkpoint), [walk, replace(walk, name=MARKUP, qpos=walk.qpos[:40])])
    player = Player(playback, CheckpointChoice(checkpoint, follow=True))
    with watching(browser, player) as page:
        click(page, "button", "Step")
        until(lambda: row(page, "Frame").get_by_role("textbox").input_value() == "1")
        player.ask(lambda: [playback.step() for _ in range(39)])  # The untrained robot falls out of its ghost.
        until(lambda: row(page, "Frame").get_by_role("textbox").input_value() == "40")
        pixels = np.array(Image.open(BytesIO(page.screenshot())).convert("RGB"), int)[80:, :150]
        assert (pixels.min(-1) > 130).sum() > 50  # The pale shell.
        assert (pixels[..., 1] > pixels[..., ::2].max(-1)).sum() > 50  # The green ghost.

        speed = playback.driver.rollout.sim.qvel[0, :2].clone()
        click(page, "button", "Push")
        until(lambda: (playback.driver.rollout.sim.qvel[0, :2] - speed).norm() > 0.5)
        choose(page, "Clip", f"2. {MARKUP}")
        until(lambda: page.get_by_role("slider").get_attribute("aria-valuemax") == str(playback.last_frame) == "39")
        slide(page, "Frame", "End")
        until(lambda: playback.frame == 39)

        folder.save({**checkpoint.data, "iter": 6}, best=False)
        until(lambda: row(page, "Policy").get_by_role("textbox").input_value().startswith("iteration 7"))
        choose(page, "Checkpoint", checkpoint.path.stem)
        until(lambda: player.checkpoints.iteration == checkpoint.iteration)

        choose(page, "Speed", "0.1x")
        click(page, "button", "Play")
        until(lambda: player.speed == 0.1 and playback.curves)
        click(page, "button", "Pause")
        until(lambda: player.paused)
        plotted = "Object.values(window.__viserTestpoints.uplots)[0].chart.data[1].length"
        until(lambda: page.evaluate(plotted) == len(playback.curves))


def test_a_token_policy_is_steered_with_sliders(browser, tiny_run):
    playback = CommandPlayback(Controller.load(open_run(str(tiny_run("g1-steer")))))
    actor = playback.driver.controller.actor
    with watching(browser, Player(playback)) as page:
        slide(page, "vy (m/s)", "End")
        slide(page, "Temperature", "End")
        slide(page, "Top-p", "Home")
        until(lambda: (playback.command[1], actor.temperature, actor.top_p) == (playback.high[1], 2, 0))
        click(page, "button", "Step")
        shown = row(page, "Latent").get_by_role("textbox")
        until(shown.input_value)
        assert list(map(int, shown.input_value().split())) == playback.driver.rollout.latent[0].tolist()
