"""The weights that a worker holds, and the networks that refer to them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import ModelError
from ..graph.builder.network import Network
from ..graph.constant import Array, Constant
from ..graph.graph import rewired
from ..graph.tensor import DType, Shape, Tensor
from ..limits import Limits


class WeightsMissing(BaseException):
    """A backend read weights that have not been sent. It must not take this for its own failure."""


class WeightStore:
    """Blocks of bytes by handle. A network can name one before it has come."""

    def __init__(self) -> None:
        self.blocks: dict[int, Array] = {}

    def network(self, data: bytes, handles: Sequence[int | None]) -> Network:
        """Read the exact form. Each input that has a handle becomes those weights."""
        from ..formats.onnx import exact, tensors, wire

        model, initializers = wire.parse(data)
        limits = Limits()
        sent = exact.read_network(model, initializers, tensors.TensorReader(None, limits), limits)
        if len(handles) != len(sent.inputs) or sent.variables:
            raise ModelError("the handles of the weights do not fit the network's inputs")
        constants = {
            x: Tensor(x.name, x.info, Constant.derive(self._array, handle, x.dtype, x.shape))
            for x, handle in zip(sent.inputs.values(), handles, strict=True)
            if handle is not None
        }
        inputs = {name: x for name, x in sent.inputs.items() if x not in constants}
        return Network.of(inputs, (rewired(layer, constants) for layer in sent), sent.outputs)

    def _array(self, handle: int, dtype: DType, shape: Shape) -> Array:
        if handle not in self.blocks:
            raise WeightsMissing
        return np.frombuffer(self.blocks[handle].data, dtype).reshape(shape)
