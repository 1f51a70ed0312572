"""Messages for the person at the terminal."""

import sys


def plain(text: object) -> str:
    """Spell out control characters, so that a file's name cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def notify(message: object) -> None:
    """Write a line to standard error, which leaves standard output to results."""
    print(plain(message), file=sys.stderr, flush=True)
