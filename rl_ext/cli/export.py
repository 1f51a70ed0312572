"""`rl-ext export`."""

from pathlib import Path

from tyro.conf import Positional

from rl_ext.console import plain
from rl_ext.deploy.export import export_onnx
from rl_ext.policy.gym_policy import require_trusted
from rl_ext.runs.run_folder import open_run


def export(run: Positional[str], out: Path, overwrite: bool = False, env_id: str | None = None) -> None:
    """Write a policy as one self-contained ONNX file. --import MODULE|FILE brings a run's own terms.

    Args:
        run: A run folder, a checkpoint file or pretrained:NAME.
        out: The .onnx file to write.
        overwrite: Replace a file at --out that is not an earlier export.
        env_id: Confirms a gym run's MODULE:ID, which imports that module.
    """
    checkpoint = open_run(run)
    require_trusted(checkpoint.recipe, env_id)
    exported = export_onnx(checkpoint, out, overwrite)
    print(plain(f"Wrote {out}. On {exported.states} states it is within {exported.error:.1g} of torch."))
    if "sensors" in exported.metadata:
        print(f"It needs: {'; '.join(exported.metadata['sensors'])}.")
