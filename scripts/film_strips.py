"""One row of pictures for each run, from its video. Usage: film_strips.py FILE.jpg LABEL=RUN ..."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import imageio_ffmpeg
from PIL import Image, ImageDraw

from rl_ext import api

START = 2.0  # s
SECONDS = 2.8
PICTURES = 7
CROP = (300, 50, 660, 500)  # Pixels about the robot.
SIZE = (160, 200)


def pictures(run: str) -> list[Image.Image]:
    with TemporaryDirectory() as folder:
        video = Path(folder) / "film.mp4"
        api.load(run).play(video=video, start=START, seconds=SECONDS, seed=0)
        reader = imageio_ffmpeg.read_frames(str(video))
        size = next(reader)["size"]
        frames = list(reader)
    return [Image.frombytes("RGB", size, frame).crop(CROP).resize(SIZE) for frame in frames[:: len(frames) // PICTURES]]


if __name__ == "__main__":
    rows = [argument.split("=", 1) for argument in sys.argv[2:]]
    width, height = SIZE
    sheet = Image.new("RGB", (PICTURES * width, len(rows) * height))
    for row, (label, run) in enumerate(rows):
        for column, picture in enumerate(pictures(run)):
            sheet.paste(picture, (column * width, row * height))
        ImageDraw.Draw(sheet).text((4, row * height + 2), label, font_size=15, stroke_width=1, stroke_fill="black")
    sheet.save(sys.argv[1], quality=85)
