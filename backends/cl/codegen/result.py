"""The epilogue: everything between a kernel's own value and the output in memory."""

from __future__ import annotations

from dataclasses import dataclass

from .access import Access, Coordinate
from .types import widen


@dataclass(frozen=True)
class Statement:
    type: str
    name: str
    value: str | Access
    """An expression in which `$` is the vector width, or an operand to load."""


@dataclass(frozen=True)
class Result:
    """What a template stores through, from `Kernel.result`."""

    source: str
    """The C type of the value that the kernel gives, or "" if it gives none."""
    statements: tuple[Statement, ...]
    value: str
    output: Access
    vectorizes: bool
    """False if some step is written for scalars. A vector is then stored lane by lane."""

    @property
    def accesses(self) -> list[Access]:
        operands = [entry.value for entry in self.statements if isinstance(entry.value, Access)]
        return [*operands, self.output]

    def store(self, value: str, *at: Coordinate, width: int = 1) -> str:
        """A statement that finishes and stores `width` values along the last coordinate."""
        names = [f"at{position}_" for position in range(len(at))]
        lines = [f"const int {name} = {place};" for name, place in zip(names, at, strict=True)]
        if width > 1 and not self.vectorizes:
            if self.source:
                lines.append(f"{self.source} given_[{width}]; vstore{width}({value}, 0, given_);")
            body = self._finish("given_[lane_]", [*names[:-1], f"{names[-1]} + lane_"], 1)
            lines += [f"for (int lane_ = 0; lane_ < {width}; lane_++) {{", *body, "}"]
        else:
            lines += self._finish(value, names, width)
        return "{\n" + "\n".join(lines) + "\n}"

    def _finish(self, value: str, at: list[str], width: int) -> list[str]:
        lines = [widen(f"const {self.source}$ source_ = {value};", width)] if self.source else []
        for entry in self.statements:
            text = entry.value
            text = text.load(*at, width=width) if isinstance(text, Access) else text
            lines.append(widen(f"const {entry.type}$ {entry.name} = {text};", width))
        return [*lines, widen(self.output.store(self.value, *at, width=width), width)]
