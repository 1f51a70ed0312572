"""`rl-ext tokens`."""

from pathlib import Path

import numpy as np
from tyro.conf import OmitArgPrefixes, Positional

from rl_ext.console import plain
from rl_ext.errors import require
from rl_ext.motion.options import ReadOptions
from rl_ext.policy import token_clips
from rl_ext.policy.token_clips import TokenClip
from rl_ext.runs.run_folder import open_run
from rl_ext.viewer import show
from rl_ext.viewer.playback import ClipPlayback
from rl_ext.viewer.player import Player
from rl_ext.viewer.show import Screen

_GENERAL = "pretrained:g1-general-tokens"


def encode(
    motion: Positional[str], out: Path, run: str = _GENERAL, reading: OmitArgPrefixes[ReadOptions] = ReadOptions()
) -> None:
    """Turn a clip into the tokens by which a tracker performs it.

    Args:
        motion: A file, or builtin:NAME.
        out: A new .npz file.
        run: A g1-tokens run.
    """
    require(out.suffix == ".npz", "--out takes a file that ends in .npz.")
    require(not out.exists(), f"{out} exists. Remove it, or choose another --out.")
    encoded = token_clips.encode(open_run(run), [motion], reading)
    encoded.save(out)
    steps, width = encoded.tokens.shape
    changing = np.diff(encoded.tokens, axis=0).astype(bool).sum() / encoded.tokens.size
    print(plain(f"Wrote {out}: {steps} steps of {width} tokens, of which {changing:.0%} change at a step."))


def play(tokens: Positional[Path], run: str = _GENERAL, screen: OmitArgPrefixes[Screen] = Screen()) -> None:
    """Watch what the decoder makes of tokens, in physics, with no clip.

    Args:
        tokens: A file of `rl-ext tokens encode`.
        run: The run that made them, or any that has its decoder.
    """
    screen.check()
    checkpoint = open_run(run)
    clip = token_clips.decode(checkpoint, TokenClip.load(tokens))
    show.show(Player(ClipPlayback(checkpoint.robot, [clip]), name=tokens.stem), screen)
