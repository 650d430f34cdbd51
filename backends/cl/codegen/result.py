"""Generates the C that runs a kernel's fused elementwise layers and stores its output."""

from __future__ import annotations

from dataclasses import dataclass

from .access import Coordinate, TensorAccess
from .types import widen


@dataclass(frozen=True)
class Statement:
    type: str
    name: str
    value: str | TensorAccess
    """The variable's initializer: C with `$` for the vector width, or a tensor to load."""


@dataclass(frozen=True)
class Epilogue:
    """Generates the C that applies fused elementwise layers to a kernel's value and stores it.

    A template gets one from `KernelBuilder.result`.
    """

    source: str
    """The C type of the value that the kernel passes in to the epilogue, or "" if there is none."""
    statements: tuple[Statement, ...]
    value: str
    output: TensorAccess | None
    vectorizes: bool
    """Whether all the statements work on vectors. If not, a vector is processed lane by lane."""

    @property
    def operands(self) -> list[TensorAccess]:
        """The tensors that the epilogue loads."""
        return [entry.value for entry in self.statements if isinstance(entry.value, TensorAccess)]

    def store(self, value: str, *at: Coordinate, width: int = 1) -> str:
        """A C block that applies the epilogue to `value` and stores `width` elements at `at`."""
        names, lines = _named(at)
        if width > 1 and not self.vectorizes:
            if self.source:
                lines.append(f"{self.source} given_[{width}]; vstore{width}({value}, 0, given_);")
            body = self._finish("given_[lane_]", [*names[:-1], f"{names[-1]} + lane_"], 1)
            lines += [f"for (int lane_ = 0; lane_ < {width}; lane_++) {{", *body, "}"]
        else:
            lines += self._finish(value, names, width)
        return "{\n" + "\n".join(lines) + "\n}"

    def assign(self, variable: str, value: str, *at: Coordinate, width: int = 1) -> str:
        """Like `store`, but assigns the results to a C variable instead of writing memory."""
        names, lines = _named(at)
        if width > 1 and not self.vectorizes:
            lines.append(f"{self.source} given_[{width}]; vstore{width}({value}, 0, given_);")
            for lane in range(width):
                body = self._compute(f"given_[{lane}]", [*names[:-1], f"{names[-1]} + {lane}"], 1)
                lines += ["{", *body, f"({variable}).s{lane:x} = {self.value};", "}"]
        else:
            lines += [*self._compute(value, names, width), f"{variable} = {self.value};"]
        return "{\n" + "\n".join(lines) + "\n}"

    def _finish(self, value: str, at: list[str], width: int) -> list[str]:
        assert self.output
        stored = widen(self.output.store(self.value, *at, width=width), width)
        return [*self._compute(value, at, width), stored]

    def _compute(self, value: str, at: list[str], width: int) -> list[str]:
        lines = [widen(f"const {self.source}$ source_ = {value};", width)] if self.source else []
        for entry in self.statements:
            text = entry.value
            text = text.load(*at, width=width) if isinstance(text, TensorAccess) else text
            lines.append(widen(f"const {entry.type}$ {entry.name} = {text};", width))
        return lines


def _named(at: tuple[Coordinate, ...]) -> tuple[list[str], list[str]]:
    """Return C variable names for the coordinates `at`, and the statements that declare them."""
    names = [f"at{position}_" for position in range(len(at))]
    return names, [f"const int {name} = {place};" for name, place in zip(names, at, strict=True)]
