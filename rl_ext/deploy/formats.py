"""The formats that a policy is exported in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

import torch

from rl_ext.deploy.beyondmimic import export_beyondmimic
from rl_ext.deploy.export import Exported, export_onnx
from rl_ext.deploy.unitree import export_unitree
from rl_ext.errors import require, require_known
from rl_ext.motion.options import ReadOptions
from rl_ext.runs.checkpoint import Checkpoint
from rl_ext.runs.motions import clips_for
from rl_ext.threads import torch_threads

Format = Literal["onnx", "unitree", "beyondmimic"]


def export_as(
    format: str, checkpoint: Checkpoint, out: Path, overwrite: bool, motions: Sequence[str], reading: ReadOptions
) -> Exported:
    """Write a policy. A runtime's tracker carries the clip that `motions` names, or else its run's one."""
    require_known(format, get_args(Format), "format")
    if format == "onnx":
        require(
            not motions and reading == ReadOptions(),
            "Our own ONNX file holds no clip, and takes any as an input. "
            "Drop --motion and its like, or add --format unitree or --format beyondmimic.",
        )
        return export_onnx(checkpoint, out, overwrite)
    export = export_unitree if format == "unitree" else export_beyondmimic
    with torch_threads(1), torch.random.fork_rng([]):
        torch.manual_seed(0)
        return export(checkpoint, clips_for(checkpoint, motions, reading), out, overwrite)
