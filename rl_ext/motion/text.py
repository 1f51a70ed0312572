"""Names from outside, made safe to show."""


def plain(text: object) -> str:
    """Replace what a terminal would act on, such as escapes and line breaks, with "?"."""
    return "".join(c if c.isprintable() else "?" for c in str(text))


def some(items: list[str], most: int = 3) -> str:
    """List the first few items, and count the rest."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
