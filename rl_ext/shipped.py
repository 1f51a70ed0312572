"""The policies that come with the package."""

from pathlib import Path

from rl_ext.errors import require

PRETRAINED = Path(__file__).parent / "pretrained"


def resolve(name: str) -> Path:
    """Return the file of `pretrained:NAME`. Any other name is a path."""
    if not name.startswith("pretrained:"):
        return Path(name)
    shipped = {f"pretrained:{path.stem}": path for path in sorted(PRETRAINED.glob("*.pt"))}
    require(name in shipped, f"There is no {name}. Choose from: {', '.join(shipped)}.")
    return shipped[name]
