"""Makes a sequence model's random inputs consistent: attention mask, positions, lengths, KV cache.

A model file does not say what an input means, so inputs are recognized by the names that exporters
give them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ..graph.constant import Array

NamedShapes = Mapping[str, Sequence[int | str]]

_TOKENS = re.compile(r"(input_ids|inputs_embeds|tokens)$")
_MASK = re.compile(r"(attention|attn|input)_mask$")
_POSITIONS = re.compile(r"(position_ids|cache_position)$")
_LENGTHS = re.compile(r"(^|_)(lengths?|lens?)$")
_CACHE = re.compile(r"^past")


def fit_mask_to_cache(
    shapes: NamedShapes, sizes: Mapping[str, int], decided: Mapping[str, int]
) -> dict[str, int]:
    """Return `sizes`, adjusted so that the attention mask covers the KV cache plus the new tokens.

    `shapes` are the inputs' shapes by name, and `sizes` the values of their symbolic dimensions.
    The symbols in `decided` keep their sizes.
    """
    sizes = dict(sizes)
    new, past, total = _axes(shapes)
    if new is None or past is None or total is None:
        return sizes

    def value(size: int | str) -> int:
        return sizes[size] if isinstance(size, str) else size

    def settle(size: int | str, wanted: int) -> bool:
        if free := isinstance(size, str) and size not in decided and wanted >= 0:
            sizes[str(size)] = wanted
        return free

    if total == new:
        settle(past, 0)
    elif not settle(total, value(past) + value(new)):
        settle(new, min(value(new), value(total)))
        if not settle(past, value(total) - value(new)):
            settle(new, value(total) - value(past))
    return sizes


def related_values(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return valid values for the masks, positions and lengths among `arrays`, by name.

    These inputs are recognized by their usual names, such as "attention_mask" and "position_ids".
    """
    shapes = {name: np.shape(array) for name, array in arrays.items()}
    past = _axes(shapes)[1]
    values = {}
    for name, shape in shapes.items():
        dtype = np.asarray(arrays[name]).dtype
        if _MASK.search(name) and len(shape) == 2:
            values[name] = mask = np.ones(shape, dtype)
            if past is None and min(shape) > 1:
                mask[-1, -1] = 0  # One sample is padded, so that a mask that is ignored shows.
        elif _POSITIONS.search(name) and shape and dtype.kind == "i":
            positions = np.arange(shape[-1]) + int(past or 0)
            values[name] = np.broadcast_to(positions, shape).astype(dtype, order="C")
        elif _LENGTHS.search(name) and len(shape) == 1 and dtype.kind == "i":
            batches = (other for other in shapes.values() if other[:1] == shape != other)
            if batch := next(batches, None):
                # Which axis is time cannot be told, and the shortest is sure to be in range.
                values[name] = np.full(shape, min(batch[1:]), dtype)
    return values


def _axes(shapes: NamedShapes) -> list[int | str | None]:
    """Return the sequence lengths of [new tokens, KV cache, mask], with None for one not found."""

    def length(pattern: re.Pattern[str], least_rank: int, axis: int) -> int | str | None:
        found = (
            shape[axis]
            for name, shape in shapes.items()
            # An encoder's mask and cache go with its own output, not with the decoder's tokens.
            if pattern.search(name) and len(shape) >= least_rank and "encoder" not in name
        )
        return next(found, None)

    return [length(_TOKENS, 2, 1), length(_CACHE, 3, -2), length(_MASK, 2, -1)]
