"""Reference workloads for rotary embedding, key-value cache updates and grouped-query attention."""

from typing import Any

import numpy as np

from backend_core import InputError, Layer, layers

from ..numerics import Array
from .normalization import softmax_along
from .registration import on_real, on_stored

_SCORES = 1 << 22
"""The most query-key scores that grouped-query attention computes at a time, to bound memory."""


@on_real(layers.RotaryEmbedding)
def rotary_embedding(
    layer: Layer[layers.RotaryEmbedding], x: Array, cos: Array, sin: Array
) -> Array:
    width = cos.shape[-1]
    a: Any
    b: Any
    if layer.descriptor.interleaved:
        a, b = np.s_[..., 0:width:2], np.s_[..., 1:width:2]
    else:
        a, b = np.s_[..., : width // 2], np.s_[..., width // 2 : width]
    y = x.copy()
    y[a] = x[a] * cos[a] - x[b] * sin[a]
    y[b] = x[b] * cos[b] + x[a] * sin[b]
    return y


@on_stored(layers.CacheUpdate)
def cache_update(
    layer: Layer[layers.CacheUpdate], new: Array, cache: Array, starts: Array
) -> Array:
    steps, length = new.shape[2], layer.output.shape[2]
    y = np.zeros(layer.output.shape, new.dtype)
    for sample, start in enumerate(starts.tolist()):
        if not 0 <= start <= min(cache.shape[2], length - steps):
            raise InputError(
                f"layer {layer.name!r} ({layer.type}): {steps} steps cannot start at {start} in a "
                f"cache that holds {cache.shape[2]} and has room for {length}"
            )
        y[sample, :, :start] = cache[sample, :, :start]
        y[sample, :, start : start + steps] = new[sample]
    return y


@on_real(layers.GroupedQueryAttention)
def grouped_query_attention(
    layer: Layer[layers.GroupedQueryAttention], query: Array, key: Array, value: Array, *rest: Array
) -> Array:
    descriptor = layer.descriptor
    (batch, heads, queries, depth), (_, shared, keys, _) = query.shape, key.shape
    lengths, mask = descriptor.lengths_and_mask(layer.inputs)
    ends = np.broadcast_to(rest[0] if lengths else keys, (batch, queries))[:, None, :, None]
    bias = np.broadcast_to(rest[-1] if mask else np.float32(0), (batch, heads, queries, keys))
    places, y = np.arange(keys), np.empty(layer.output.shape, query.dtype)
    step = max(_SCORES // max(batch * heads * keys, 1), 1)
    for start in range(0, queries, step):
        rows = np.s_[:, :, start : start + step]
        count = query[rows].shape[2]
        grouped = (batch, shared, heads // shared * count)
        products = query[rows].reshape(*grouped, depth) @ key.mT
        scores = descriptor.scale * products.reshape(batch, heads, count, keys) + bias[rows]
        visible = places < ends[rows]
        if descriptor.window:
            visible &= places + descriptor.window >= ends[rows]
        scores = np.where(visible, scores, -np.inf)
        weights = softmax_along(scores, -1)
        blind = (scores == -np.inf).all(-1, keepdims=True)
        weights = np.where(np.isnan(weights) if descriptor.nan_as_zero else blind, 0, weights)
        y[rows] = (weights.reshape(*grouped, keys) @ value).reshape(y[rows].shape)
    return y
