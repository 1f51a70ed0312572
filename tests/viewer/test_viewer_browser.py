"""The web viewer, clicked in headless Chromium."""

import re
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from io import BytesIO

import numpy as np
import psutil
import pytest
from PIL import Image

from rl_ext.motion.clip import Clip
from rl_ext.policy.controller import Controller
from rl_ext.runs.run_folder import RunFolder, open_run
from rl_ext.viewer.checkpoints import CheckpointChoice
from rl_ext.viewer.follower import Follower
from rl_ext.viewer.playback import ClipPlayback, CommandPlayback, TrackerPlayback
from rl_ext.viewer.player import Player
from rl_ext.viewer.skills import TouchPlayback
from rl_ext.viewer.web import serve

pytestmark = pytest.mark.slow
PATIENCE = 120  # s, before a wait counts as a hang.
MARKUP = '"><img src=x> **bold** in a name that is far longer than any menu is wide'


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
    page = browser.new_page(viewport={"width": 700, "height": 640}, device_scale_factor=0.5)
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


def box(page, label):
    return page.get_by_text(label, exact=True).locator("xpath=following::*[self::input or self::textarea][1]")


def slider(page, label):
    return box(page, label).locator("xpath=following::*[@role='slider'][1]")


def type_into(page, label, text, after_each_key=lambda: None):
    box(page, label).clear(force=True)
    for key in text:
        page.keyboard.press(key)
        after_each_key()
    page.keyboard.press("Enter")
    page.wait_for_timeout(200)  # viser sends only the last event of any 50 ms, and no hand reaches a control so soon.


def a_round_trip(page, player):
    """Wait until the page shows what the player has done since now."""
    name = str(time.monotonic())
    player.ask(partial(setattr, player, "name", name))
    until(lambda: page.get_by_text(name).count())


def line(page, kind):
    return page.locator(f".rl-ext.{kind}").text_content()


def picture(page):
    """Return the 3D view, left of the panel and below viser's notice about software rendering."""
    return np.array(Image.open(BytesIO(page.screenshot())).convert("RGB"), int)[80:, :150]


def test_a_tracker_is_driven_by_clicking(browser, tiny_run, tmp_path):
    folder = RunFolder(shutil.copytree(tiny_run("g1-track"), tmp_path / "run"))
    checkpoint, walk = folder.latest(), folder.clips()[0]
    playback = TrackerPlayback(Controller.load(checkpoint), [walk, replace(walk, name=MARKUP, qpos=walk.qpos[:40])])
    player = Player(playback, CheckpointChoice(checkpoint, follow=True), MARKUP)
    with watching(browser, player) as page:
        click(page, "button", "Step")
        until(lambda: box(page, "Frame").input_value() == "1")
        until(lambda: page.title() == f"{MARKUP} - rl-ext")
        assert line(page, "name") == MARKUP
        player.ask(lambda: [playback.step() for _ in range(39)])  # The untrained robot falls out of its ghost.
        until(lambda: box(page, "Frame").input_value() == "40")
        pixels = picture(page)
        assert (pixels.min(-1) > 130).sum() > 50  # The pale shell.
        assert (pixels[..., 1] > pixels[..., ::2].max(-1)).sum() > 50  # The green ghost.

        player.ask(lambda: [playback.step() for _ in range(40)])
        mark = page.locator(".mantine-Slider-markWrapper").first.get_attribute("style")
        assert float(re.search(r"([\d.]+)%", mark)[1]) == pytest.approx(
            100 * min(playback.failures) / playback.last_frame
        )

        speed = playback.driver.rollout.sim.qvel[0, :2].clone()
        click(page, "button", "Push")
        until(lambda: (playback.driver.rollout.sim.qvel[0, :2] - speed).norm() > 0.5)
        choose(page, "Clip", f"2. {MARKUP}")
        until(lambda: page.get_by_role("slider").get_attribute("aria-valuemax") == str(playback.last_frame) == "39")
        assert line(page, "caption").startswith(MARKUP)
        slider(page, "Frame").press("End")
        until(lambda: playback.frame == 39)

        folder.save({**checkpoint.data, "iter": 6}, best=False)
        until(lambda: line(page, "status").startswith("iteration 7"))
        choose(page, "Checkpoint", checkpoint.path.stem)
        until(lambda: player.checkpoints.iteration == checkpoint.iteration)

        choose(page, "Speed", "0.1x")
        click(page, "button", "Play")
        until(lambda: player.speed == 0.1 and playback.curves)
        click(page, "button", "Pause")
        until(lambda: player.paused)
        plotted = "Object.values(window.__viserTestpoints.uplots)[0].chart.data[1].length"
        until(lambda: page.evaluate(plotted) == len(playback.curves))


def test_the_point_to_touch_is_dragged(browser, tiny_run):
    playback = TouchPlayback(Controller.load(open_run(str(tiny_run("g1-touch")))))
    centre = Follower(playback).update()
    playback.move_point(centre)
    player = Player(playback)
    with watching(browser, player) as page:
        a_round_trip(page, player)
        view = page.locator("canvas").first.bounding_box()
        x, y = view["x"] + view["width"] / 2, view["y"] + view["height"] / 2

        def drag_the_up_arrow():
            page.mouse.move(x, y - 35)
            page.mouse.down()
            page.mouse.move(x, y - 95, steps=3)
            page.wait_for_timeout(200)
            page.mouse.up()
            return playback.point[2] > centre[2] + 0.05

        until(drag_the_up_arrow)
        np.testing.assert_allclose(playback.point[:2], centre[:2], atol=1e-3)


def test_a_token_policy_is_steered_by_typing_and_sliding(browser, tiny_run):
    playback = CommandPlayback(Controller.load(open_run(str(tiny_run("g1-steer")))))
    actor = playback.driver.controller.actor
    player = Player(playback)
    with watching(browser, player) as page:
        type_into(page, "vx (m/s)", "-0.3")
        type_into(page, "vy (m/s)", "-0.05", after_each_key=lambda: a_round_trip(page, player))
        type_into(page, "Yaw rate (rad/s)", "-7")
        until(lambda: playback.command.tolist() == [-0.3, -0.05, playback.low[2]])
        assert [box(page, label).input_value() for label in ("vx (m/s)", "vy (m/s)")] == ["-0.3", "-0.05"]
        assert "from -1 to 1" in line(page, "notice")

        slider(page, "vy (m/s)").press("End")
        until(lambda: box(page, "vy (m/s)").input_value() == f"{playback.high[1]:g}")
        type_into(page, "Temperature", "1.5")
        until(lambda: actor.temperature == 1.5)
        slider(page, "Top-p").press("Home")
        until(lambda: (playback.command[1], actor.temperature, actor.top_p) == (playback.high[1], 1.5, 0))
        click(page, "button", "Step")
        until(box(page, "Latent").input_value)
        assert list(map(int, box(page, "Latent").input_value().split())) == playback.driver.rollout.latent[0].tolist()


def test_a_frame_is_typed_during_play_and_the_camera_finds_the_robot_while_paused(browser, g1):
    poses = np.tile(g1.standing, (5000, 1))
    poses[:, 0] = 20 * (np.arange(5000) >= 4000)
    playback = ClipPlayback(g1, [Clip("far", poses, 10.0, tuple(g1.joint_names))])
    player = Player(playback)

    def sees_robot():
        return (picture(page).min(-1) > 130).sum() > 50

    with watching(browser, player) as page:
        click(page, "button", "Play")
        until(lambda: playback.frame > 1)
        type_into(page, "Frame", "1000", after_each_key=lambda: a_round_trip(page, player))
        until(lambda: playback.frame == 1000 and player.paused)
        assert box(page, "Frame").input_value() == "1000"

        click(page, "checkbox", "Follow camera")
        a_round_trip(page, player)
        type_into(page, "Frame", "4500")
        until(lambda: playback.frame == 4500)
        a_round_trip(page, player)
        assert not sees_robot()
        click(page, "checkbox", "Follow camera")
        until(sees_robot)
