"""Generates OpenCL C that loads and stores a tensor of any layout, at a kernel's coordinates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .types import STORED, widen

Coordinate = str | int


@dataclass(frozen=True)
class TensorAccess:
    """Generates a kernel template's loads and stores of one tensor, as OpenCL C.

    It comes from `KernelBuilder.read` or `KernelBuilder.write`. The methods take `at`, one C
    expression for each of the kernel's coordinates, such as pixel and channel, each of which
    flattens some tensor axes. Sizes and strides are kernel arguments, so only the fields below
    affect the source. Vectors lie along the last coordinate, and the caller keeps them in range.
    """

    name: str
    dtype: str
    """The numpy name of the element type in memory."""
    held: str
    """The C type that `load` gives and `store` takes."""
    dimensions: tuple[int, ...]
    """For each coordinate, how many coalesced dimensions it spans; 0 if it is broadcast."""
    last: Literal["unit", "zero", "any"]
    """Whether the last coordinate's stride is 1, 0 (broadcast), or given by arguments."""
    aligned: int = 1
    """The widest vector, in elements, that is aligned if it starts at a multiple of its width."""
    quantized: bool = False
    """Whether the kernel has the arguments `<name>_scale` and `<name>_zero`, to dequantize."""
    saturate: bool = False
    """Whether stores clamp finite values to float16's range, for float32 stored as float16."""

    @property
    def stored(self) -> str:
        return STORED[self.dtype]

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def unaligned(self) -> TensorAccess:
        """A copy of this access that assumes no alignment, so vectors may start anywhere."""
        return replace(self, aligned=1)

    def index(self, *at: Coordinate) -> str:
        """A C expression for the offset, in elements, of coordinates `at` from pointer `name`."""
        counts = self.dimensions
        assert len(at) == len(counts), f"{self.name} has {len(counts)} coordinates"
        terms = []
        for position, (coordinate, count) in enumerate(zip(at, counts, strict=True)):
            if position == len(at) - 1 and self.last != "any":
                terms += [f"({coordinate})"] if self.last == "unit" else []
                continue
            rest = f"({coordinate})"
            for n in reversed(range(count) if str(coordinate) != "0" else ()):
                size, stride = (f"{self.name}_{what}{position}{n}" for what in ("size", "stride"))
                terms.append(
                    f"(int)((uint){rest} % {size}) * {stride}" if n else f"{rest} * {stride}"
                )
                rest = f"(int)((uint){rest} / {size})"
        return " + ".join(terms) or "0"

    def load(self, *at: Coordinate, width: int = 1, to: str | None = None) -> str:
        """A C expression that loads `width` elements at `at`, as C type `to` (default `held`)."""
        to = to or self.held
        if width > 1 and self.last == "zero":
            return f"({to}{width})({self.load(*at, to=to)})"
        if width > 1 and self.last == "any":
            lanes = (self.load(*at[:-1], f"{at[-1]} + {lane}", to=to) for lane in range(width))
            return f"({to}{width})({', '.join(lanes)})"
        return self.load_at(f"{self.name} + ({self.index(*at)})", width=width, to=to)

    def load_at(self, pointer: str, width: int = 1, to: str | None = None) -> str:
        """Like `load`, for contiguous elements at `pointer`, a C expression for an address."""
        to, aligned = to or self.held, 1 < width <= self.aligned
        if self.dtype == "float16":
            kind, text = "float", f"vload{'a' if aligned else ''}_half$(0, {pointer})"
        else:
            kind = self.stored
            text = f"*({pointer})" if width == 1 else f"vload$(0, {pointer})"
            text = f"*(global const {kind}$ *)({pointer})" if aligned else text
        if self.dtype == "bfloat16":
            kind, text = "float", f"as_float$(convert_uint$({text}) << 16)"
        return widen(f"({text})" if kind == to else f"convert_{to}$({text})", width)

    def real(self, *at: Coordinate, width: int = 1) -> str:
        """Like `load`, but dequantizes to float if the tensor is quantized."""
        if not self.quantized:
            return self.load(*at, width=width)
        return (
            f"(({self.load(*at, width=width, to='float')} - {self.name}_zero) * {self.name}_scale)"
        )

    def store(self, value: str, *at: Coordinate, width: int = 1) -> str:
        """A C statement that stores `value`, `width` elements of type `held`, at `at`."""
        if width > 1 and self.last != "unit":
            if self.held != self.stored and self.dtype not in ("float16", "bfloat16"):
                whole = f"convert_{self.stored}{width}(convert_int{width}({value}))"
                return replace(self, held=self.stored).store(whole, *at, width=width)
            lanes = (
                self.store(f"lanes_.s{lane:x}", *at[:-1], f"{at[-1]} + {lane}")
                for lane in range(width)
            )
            return f"{{ const {self.held}{width} lanes_ = {value}; {' '.join(lanes)} }}"
        pointer, aligned = f"{self.name} + ({self.index(*at)})", 1 < width <= self.aligned
        if self.dtype == "float16":
            value = f"fit_half$({value})" if self.saturate else value
            return widen(f"vstore{'a' if aligned else ''}_half$({value}, 0, {pointer});", width)
        if self.dtype == "bfloat16":
            value = f"convert_ushort$(as_uint$(round_bfloat$({value})) >> 16)"
        elif self.held != self.stored:
            value = f"convert_{self.stored}$(step_bits$({value}))"
        if width > 1 and not aligned:
            return widen(f"vstore$({value}, 0, {pointer});", width)
        return widen(f"*(global {self.stored}$ *)({pointer}) = {value};", width)
