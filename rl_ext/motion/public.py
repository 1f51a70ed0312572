"""Public G1 clips whose licences allow reuse, and their download."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pooch

from rl_ext.errors import UsageError
from rl_ext.motion.clip import Clip
from rl_ext.motion.options import Layout, ReadOptions
from rl_ext.motion.readers.detect import read_path
from rl_ext.sim.robot import Robot

GITHUB = "https://raw.githubusercontent.com"


class Publisher(NamedTuple):
    layout: Layout
    licence: str
    credit: str


PUBLISHERS = {
    "amazon-far/TWIST2": Publisher("gmr_pkl", "MIT", "Copyright (c) 2025 Yanjie Ze (TWIST2)"),
    "NVlabs/ProtoMotions": Publisher("kimodo_csv", "Apache-2.0", "NVIDIA, ProtoMotions; generated with Kimodo"),
    "nv-tlabs/kimodo": Publisher("kimodo_npz", "Apache-2.0", "NVIDIA, Kimodo; generated with Kimodo-G1-RP"),
    "experientialtech/g1-moves": Publisher(
        "unitree_csv",
        "CC-BY-4.0",
        '"G1 Moves", Mitch Chaiet / Experiential Technologies, 2026; dance Jasmine Coro, karate Mike Gassaway',
    ),
}


@dataclass(frozen=True)
class PublicClip:
    """One file at one commit of a repository on GitHub."""

    name: str
    fps: float
    skip: int
    """Frames to drop at the start, where the retargeter had not yet settled."""
    repository: str
    commit: str
    path: str
    sha256: str

    @property
    def terms(self) -> str:
        publisher = PUBLISHERS[self.repository]
        return f"{publisher.licence}. {publisher.credit}. https://github.com/{self.repository}"

    def download(self, robot: Robot, cache: Path, base_url: str) -> Clip:
        """Fetch the original into `cache` unless it is there, verify it, and read it."""
        url = f"{base_url.rstrip('/')}/{self.repository}/{self.commit}/{self.path}"
        pooch.get_logger().setLevel("WARNING")
        try:
            file = pooch.retrieve(url, f"sha256:{self.sha256}", self.name + Path(self.path).suffix, cache)
        except OSError as error:
            raise UsageError(f"Cannot download {url}: {error}. Check the network, or give --base-url.") from None
        except ValueError as error:
            raise UsageError(f"Refused {url}: {error}") from None
        options = ReadOptions(fps=self.fps, layout=PUBLISHERS[self.repository].layout)
        clip = read_path(Path(file), robot, options)[0].clip
        return replace(clip, name=self.name, qpos=clip.qpos[self.skip :])


def catalogue() -> list[PublicClip]:
    """Return every clip that `rl-ext motion fetch` knows."""
    with Path(__file__).with_name("public.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    return [PublicClip(name, float(fps), int(skip), *address) for name, fps, skip, *address in rows]
