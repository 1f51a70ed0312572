"""Finding a term's class by its stored name. A stored name is looked up, and never imported."""

import importlib
import importlib.util
import sys
from importlib.metadata import entry_points
from pathlib import Path

from rl_ext.envs.term import DEFINED, Term
from rl_ext.errors import require
from rl_ext.tasks import rise, touch  # noqa: F401 (With rl_ext.terms, they define the built-in terms.)

RECIPE_GROUP = "rl_ext.recipes"

IMPORTED: dict[str, None] = {}
"""What --import has named, in order, which a command that resumes must name again."""


def find_term(kind: str) -> type[Term] | None:
    """Return the class that this process has defined, or that an installed package with a recipe defines."""
    if kind not in DEFINED:
        package = kind.partition(":")[0]
        for point in entry_points(group=RECIPE_GROUP):
            if point.module.partition(".")[0] == package:
                point.load()
    return DEFINED.get(kind)


def import_code(name: str) -> None:
    """Import a module or a .py file that the user has named, for the terms that it defines."""
    _import(name)
    IMPORTED[name] = None


def _import(name: str) -> None:
    path = Path(name)
    if path.suffix != ".py":
        # The working folder is searched too, as it is under `python -m`.
        sys.path.append(str(Path.cwd()))
        found = name.partition(".")[0].isidentifier() and importlib.util.find_spec(name.partition(".")[0])
        require(found, f"--import finds no module {name!r}. Give an installed module, or a file that ends in .py.")
        importlib.import_module(name)
        return
    require(path.is_file(), f"--import finds no file {name}.")
    path = path.resolve()
    loaded = sys.modules.get(path.stem)
    if loaded:
        same = Path(getattr(loaded, "__file__", None) or "").resolve() == path
        require(same, f"Another module is already called {path.stem}. Rename {name}.")
        return
    sys.path.append(str(path.parent))  # For its neighbours, as `python FILE` would find them.
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
