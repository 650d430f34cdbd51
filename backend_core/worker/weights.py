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
    """Raised when a backend reads weights that have not been sent to the worker yet.

    It is a BaseException, so that it is not caught as a failure of the backend.
    """


class WeightStore:
    """Holds the weights that the client has sent, by handle, and builds networks that use them.

    A network may refer to weights that have not arrived. Reading those raises WeightsMissing.
    """

    def __init__(self) -> None:
        self.blocks: dict[int, Array] = {}

    def network(self, data: bytes, handles: Sequence[int | None]) -> Network:
        """Parse the bytes of `to_onnx(exact=True)` into a network that uses the stored weights.

        `handles` has an entry for each input: the handle of the weights that replace it, or None
        for a real input.
        """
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
