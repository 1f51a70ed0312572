"""Where the physics runs."""

import os
from dataclasses import dataclass
from typing import Self

import psutil
import torch

from rl_ext.errors import require
from rl_ext.sim.native import NativeSim
from rl_ext.sim.protocol import Backend, Sim, SimCfg
from rl_ext.sim.robot import Robot


@dataclass(frozen=True)
class Placement:
    """A device, a back end and a CPU thread count."""

    device: torch.device
    backend: Backend
    threads: int

    @classmethod
    def choose(cls, device: str | None = None, backend: Backend | None = None, threads: int | None = None) -> Self:
        """Fill in what is not given: a GPU with Warp if there is one, else every core with the native back end."""
        has_gpu = torch.cuda.is_available()
        device = device or ("cuda" if has_gpu and backend != "native" else "cpu")
        backend = backend or ("warp" if device == "cuda" else "native")
        require(device == "cpu" or has_gpu, "PyTorch finds no CUDA device. Use --device cpu, or install a CUDA build.")
        require(device == "cpu" or backend == "warp", "The native back end runs on the CPU. Drop --device cuda.")
        require(threads is None or threads >= 1, "--threads must be at least 1.")
        # torchrun starts several ranks on a machine. Each takes one GPU and its share of the cores.
        rank, ranks = int(os.getenv("LOCAL_RANK", "0")), int(os.getenv("LOCAL_WORLD_SIZE", "1"))
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
        chosen = torch.device("cuda", rank) if device == "cuda" else torch.device("cpu")
        return cls(chosen, backend, threads or max(1, cores // ranks))

    def __str__(self) -> str:
        engine = "mujoco_warp" if self.backend == "warp" else "mujoco.batch"
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)} ({engine})"
        return f"the CPU ({engine}, {self.threads} thread{'s' * (self.threads > 1)})"

    @property
    def prefers_bfloat16(self) -> bool:
        """Whether this is a CPU with bfloat16 instructions. Any other CPU is many times slower in that type."""
        return self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()

    def make_sim(self, robot: Robot, cfg: SimCfg, num_worlds: int) -> Sim:
        if self.backend == "native":
            return NativeSim(robot, cfg, num_worlds, self.threads)
        from rl_ext.sim.warp import WarpSim  # Importing Warp takes seconds.

        return WarpSim(robot, cfg, num_worlds, self.device)
