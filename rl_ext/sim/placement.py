"""Where the physics runs."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Self

import psutil
import torch
from torch import Tensor

from rl_ext.errors import require
from rl_ext.sim.native import NativeSim
from rl_ext.sim.protocol import Backend, Contact, Sim, SimCfg
from rl_ext.sim.world import World


@dataclass(frozen=True)
class Placement:
    """A device, a back end and a CPU thread count."""

    device: torch.device
    backend: Backend
    threads: int
    notice: str | None = None
    """Why a GPU that this machine has goes unused, for the caller to print."""

    @classmethod
    def choose(cls, device: str | None = None, backend: Backend | None = None, threads: int | None = None) -> Self:
        """Fill in what is not given: a GPU with Warp if there is one, else every core with the native back end."""
        require(threads is None or threads >= 1, "--threads must be at least 1.")
        require((device, backend) != ("cuda", "native"), "The native back end runs on the CPU. Drop --device cuda.")
        # torchrun starts several ranks on a machine. Each takes one GPU and its share of the cores.
        rank = int(os.getenv("LOCAL_RANK", "0"))
        ranks = int(os.getenv("LOCAL_WORLD_SIZE", "1"))
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
        threads = threads or max(1, cores // ranks)
        notice = None
        if device != "cpu" and backend != "native":
            obstacle = _torch_obstacle() or _warp_obstacle(rank)
            if obstacle is None:
                return cls(torch.device("cuda", rank), "warp", threads)
            require(device is None, f"{obstacle} Or use --device cpu.")
            if card := _nvidia_card():
                notice = f"The GPU ({card}) goes unused. {obstacle}"
        return cls(torch.device("cpu"), backend or "native", threads, notice)

    def __str__(self) -> str:
        engine = "mujoco_warp" if self.backend == "warp" else "mujoco.batch"
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)} ({engine})"
        return f"the CPU ({engine}, {self.threads} thread{'s' * (self.threads > 1)})"

    @property
    def prefers_bfloat16(self) -> bool:
        """Whether this is a CPU with bfloat16 instructions. Any other CPU is many times slower in that type."""
        return self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()

    def make_sim(
        self,
        world: World,
        cfg: SimCfg,
        num_worlds: int,
        contacts: Sequence[Contact] = (),
        fields: Mapping[str, Tensor] = MappingProxyType({}),
    ) -> Sim:
        """Return a sim that measures the force of `contacts`, with values [N, ...] of the model's `fields`."""
        if self.backend == "native":
            return NativeSim(world, cfg, num_worlds, self.threads, contacts, fields)
        from rl_ext.sim.warp import WarpSim  # Importing Warp takes seconds.

        return WarpSim(world, cfg, num_worlds, self.device, contacts, fields)


def _torch_obstacle() -> str | None:
    """Return why PyTorch cannot use a GPU, and the fix."""
    if torch.cuda.is_available():
        return None
    if torch.version.cuda is None:
        return "PyTorch finds no CUDA device, as this build of it has no CUDA. Install a CUDA build."
    if (visible := os.getenv("CUDA_VISIBLE_DEVICES")) is not None:
        return f"PyTorch finds no CUDA device, with CUDA_VISIBLE_DEVICES={visible!r}. Unset it, or check the driver."
    return f"PyTorch finds no CUDA device. It needs an NVIDIA GPU, and a driver for CUDA {torch.version.cuda}."


def _warp_obstacle(rank: int) -> str | None:
    """Return why Warp cannot use the GPU that PyTorch sees, and the fix."""
    import warp as wp

    count = torch.cuda.device_count()
    require(rank < count, f"Rank {rank} has no GPU: this machine has {count}. Start one rank for each.")
    wp.config.log_level = wp.LOG_WARNING
    if not wp.is_cuda_available():
        needed, found = (
            "{}.{}".format(*version) if version else "none"
            for version in (wp.get_cuda_toolkit_version(), wp.get_cuda_driver_version())
        )
        return (
            f"Warp finds no CUDA device: it is built for CUDA {needed}, and the driver's CUDA is {found}. "
            "Update the NVIDIA driver (CUDA 13 needs R580), or install a build of warp-lang for the driver's CUDA."
        )
    major, minor = torch.cuda.get_device_capability(rank)
    oldest = min(wp.get_cuda_supported_archs())
    if 10 * major + minor < oldest:
        return (
            f"Warp needs compute capability {oldest / 10}, and this GPU has {major}.{minor}. "
            "Install a build of warp-lang for an older CUDA."
        )
    return None


def _nvidia_card() -> str | None:
    """Return the name and driver of this machine's first NVIDIA GPU, if it has one."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_name(0)
    if (program := shutil.which("nvidia-smi")) is None:
        return None
    try:
        query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
        cards = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return cards.partition("\n")[0].replace(", ", ", driver ") or None
