"""The error that the command line prints without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 50


class UsageError(ValueError):
    """A mistake the user can fix. The message names the cause and the fix."""


def require(condition: object, message: str) -> None:
    """Raise `UsageError(message)` unless `condition` holds."""
    if not condition:
        raise UsageError(message)


def require_known(name: object, known: Iterable[str], what: str) -> None:
    """Raise a `UsageError` that lists the choices, unless `name` is among `known`."""
    names = [choice for choice in known if choice]
    if name in names:
        return
    close = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
    raise UsageError(
        f"There is no {what} {name!r}.{hint} " + (f"Choose from: {listed}." if names else "There is none.")
    )
