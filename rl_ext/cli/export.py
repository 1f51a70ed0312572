"""`rl-ext export`."""

from pathlib import Path

from tyro.conf import OmitArgPrefixes, Positional

from rl_ext.console import plain
from rl_ext.deploy.formats import Format, export_as
from rl_ext.motion.options import ReadOptions
from rl_ext.policy.gym_policy import require_trusted
from rl_ext.runs.run_folder import open_run


def export(
    run: Positional[str],
    out: Path,
    format: Format = "onnx",
    motion: tuple[str, ...] = (),
    reading: OmitArgPrefixes[ReadOptions] = ReadOptions(),
    overwrite: bool = False,
    env_id: str | None = None,
) -> None:
    """Write a policy as one ONNX file, or for a robot's runtime. --import MODULE|FILE brings a run's own terms.

    Args:
        run: A run folder, a checkpoint file or pretrained:NAME.
        out: The .onnx file to write, or the folder for --format unitree.
        format: Our own controller, unitree_rl_mjlab's folder, or motion_tracking_controller's file.
        motion: The clip that a runtime's tracker carries. By default the run's one.
        overwrite: Replace files at --out that are not an earlier export.
        env_id: Confirms a gym run's MODULE:ID, which imports that module.
    """
    checkpoint = open_run(run)
    require_trusted(checkpoint.recipe, env_id)
    exported = export_as(format, checkpoint, out, overwrite, motion, reading)
    print(plain(f"Wrote {out}. On {exported.states} states it is within {exported.error:.1g} of torch."))
    if "sensors" in exported.metadata:
        print(f"It needs: {'; '.join(exported.metadata['sensors'])}.")
    if "motion_seconds" in exported.metadata:
        print(f"Its motion lasts {exported.metadata['motion_seconds']:.1f} s, from standing to standing.")
    if format != "onnx":
        print("Before it goes on a robot, run `rl-ext eval --hardware` and read docs/hardware.md.")
