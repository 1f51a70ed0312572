"""The error that the command line prints without a traceback."""


class UsageError(ValueError):
    """A mistake the user can fix. The message names the cause and the fix."""


def require(condition: object, message: str) -> None:
    """Raise `UsageError(message)` unless `condition` holds."""
    if not condition:
        raise UsageError(message)
