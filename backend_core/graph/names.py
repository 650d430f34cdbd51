"""Makes names unique by numbering the repeats: `conv`, `conv#2`, `conv#3`."""

from collections.abc import Iterable, Sequence


class UniqueNames:
    """Hands out names that differ from each other and from those that were `taken` before."""

    def __init__(self, taken: Iterable[str] = ()):
        # The last number tried for each name, so that many repeats stay linear.
        self._counts = dict.fromkeys(taken, 1)

    def claim(self, stem: str) -> str:
        """Reserve and return the name `stem`, or `stem#2`, `stem#3` and so on if it is taken."""
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}#{self._counts[stem]}"
        self._counts[name] = 1
        return name

    def release(self, name: str) -> None:
        """Make a claimed name free again."""
        del self._counts[name]

    def copy(self) -> "UniqueNames":
        return UniqueNames(self._counts)


def numbered_repeats(names: Sequence[str]) -> list[str]:
    """Return the names with `#2`, `#3` and so on added to repeats, so that all are unique."""
    unique, seen, result = UniqueNames(names), set(), []
    for name in names:
        result.append(unique.claim(name) if name in seen else name)
        seen.add(name)
    return result
