"""Formats names and byte counts for people to read."""


def printable(text: str) -> str:
    """Return a name from a model with its unprintable characters escaped."""
    return text if text.isprintable() else "".join(map(_visible, text))


def format_bytes(nbytes: float) -> str:
    """Format a byte count in B, KiB, MiB or GiB."""
    for unit in ("B", "KiB", "MiB"):
        if abs(nbytes) < 1024:
            return f"{nbytes:.{0 if unit == 'B' else 1}f} {unit}"
        nbytes /= 1024
    return f"{nbytes:.2f} GiB"


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]
