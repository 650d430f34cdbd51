"""Collects the pointers, scalars and compile-time values of one kernel."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

import numpy as np

from backend_core import Tensor
from backend_core.sizes import is_symbolic

from .access import TensorAccess
from .fused_op import FusedOp
from .launch import KernelOperand, PointerArgument, ScalarArgument, SizeFunction
from .layout import IndexMap, StridedLayout
from .types import held_type, stored_type

_SCALAR_TYPES = ("int", "uint", "float", "long", "ulong")


class KernelArguments:
    """Collects a kernel's arguments. In the template, each is a local variable of its name."""

    def __init__(self, op: FusedOp):
        self.op, self.target = op, op.target
        self._pointers: dict[str, tuple[str, PointerArgument]] = {}
        self._scalars: dict[str, ScalarArgument] = {}
        self._values: dict[str, Hashable] = {}

    def define(self, **values: Hashable) -> None:
        """Give the template compile-time values: numbers, strings, and tuples of them."""
        self._values.update(values)

    def integers(self, **values: int | SizeFunction) -> None:
        for name, value in values.items():
            if isinstance(value, SizeFunction) and not is_symbolic(value.size):
                value = int(value.function(value.size))
            self._scalars[name] = ScalarArgument("int", value)

    def floats(self, **values: float) -> None:
        self._scalars.update(
            {name: ScalarArgument("float", value) for name, value in values.items()}
        )

    def scalar(self, value: float, kind: str) -> str:
        """Add a scalar argument for a value of C type `kind`, and return its generated name."""
        name = f"number{len(self._scalars)}"
        self._scalars[name] = ScalarArgument(kind if kind in _SCALAR_TYPES else "int", value)
        return name

    def pointer(
        self,
        name: str,
        operand: KernelOperand,
        dtype: object,
        offset: int = 0,
        *,
        writes: bool = False,
    ) -> None:
        """Pass a raw pointer to `dtype` elements, starting `offset` elements into `operand`.

        The template does its own indexing, as for packed weights.
        """
        element = np.dtype(dtype)  # type: ignore[call-overload]
        kind = ("" if writes else "const ") + stored_type(element)
        self._pointers[name] = (kind, PointerArgument(operand, element.itemsize, offset, writes))

    def read(
        self,
        name: str,
        operand: KernelOperand,
        index_map: IndexMap,
        layout: StridedLayout | None = None,
    ) -> TensorAccess:
        """Add an input argument, and return the TensorAccess that the template gets as `name`.

        `index_map` lists the tensor axes behind each of the kernel's coordinates. `layout` defaults
        to the op's layout for the tensor.
        """
        return self._access(name, operand, index_map, layout, writes=False)

    def write(
        self,
        name: str,
        operand: KernelOperand,
        index_map: IndexMap,
        layout: StridedLayout | None = None,
    ) -> TensorAccess:
        """Like `read`, for an output or scratch buffer that the kernel writes with no epilogue."""
        return self._access(name, operand, index_map, layout, writes=True)

    def fresh_name(self, stem: str) -> str:
        """A unique name, starting with `stem`, for the next pointer argument."""
        return f"{stem}{len(self._pointers)}"

    def _access(
        self,
        name: str,
        operand: KernelOperand,
        index_map: IndexMap,
        layout: StridedLayout | None,
        writes: bool,
    ) -> TensorAccess:
        tensor = operand if isinstance(operand, Tensor) else None
        if layout is None:
            assert tensor, "only a tensor has a layout of its own"
            layout = self.op.layout(tensor)
        self.pointer(name, operand, layout.dtype, layout.offset, writes=writes)
        coordinates = [layout.coalesced(axes) for axes in index_map]
        strides = [stride for _, stride in coordinates[-1]]
        last: Literal["unit", "zero", "any"]
        last = "unit" if strides in ([], [1]) else "zero" if strides == [0] else "any"
        counts = []
        for position, dimensions in enumerate(coordinates if last == "any" else coordinates[:-1]):
            # With no term for a broadcast coordinate, the compiler can take the load out of a loop.
            moves = any(layout.strides[axis] for axis in index_map[position])
            counts.append(max(len(dimensions), 1) if moves else 0)
            for dimension, (size, stride) in enumerate((dimensions or [(1, 0)]) if moves else ()):
                self._scalars[f"{name}_stride{position}{dimension}"] = ScalarArgument("int", stride)
                if dimension:
                    self._scalars[f"{name}_size{position}{dimension}"] = ScalarArgument(
                        "int", max(size, 1)
                    )
        quantization = tensor.quantization if tensor else None
        if quantized := quantization is not None and quantization.axis is None:
            assert quantization
            self.floats(**{f"{name}_scale": quantization.scale})
            self.floats(**{f"{name}_zero": quantization.zero_point})
        is_float = layout.dtype.kind in "fV"
        access = TensorAccess(
            name,
            layout.dtype.name,
            held_type(tensor.info)
            if tensor
            else "float"
            if is_float
            else stored_type(layout.dtype),
            tuple(counts if last == "any" else [*counts, 1]),
            last,
            # CPUs do not care, and would only need more programs for it.
            layout.alignment(index_map[-1])
            if self.target.schedule != "cpu" and last == "unit"
            else 1,
            quantized,
            saturate=writes and tensor is not None and tensor.dtype != layout.dtype,
        )
        self._values[name] = access
        return access
