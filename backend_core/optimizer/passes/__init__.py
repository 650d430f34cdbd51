"""The backend-neutral passes, in the order that they run.

A pass is correct in any order. Its docstring says which others must have run for it to find its
pattern. The list `EARLY` runs and then `LATE`, with constant folding before each.
"""

import logging
from collections.abc import Iterable

from ...errors import suggest
from ...registry.backend import Backend
from . import (
    activations,
    affine,
    attention,
    block_quantized,
    chains,
    movement,
    normalization,
    quantized,
    rotary,
    siblings,
    windows,
)

log = logging.getLogger("backend_core")

_TIDY = (
    movement.merge_transposes,
    chains.simplify_reshape_transpose_chains,
    movement.merge_reshapes,
)

EARLY = (
    movement.eliminate_identities,
    quantized.sink_storage_casts,
    movement.merge_casts,
    siblings.eliminate_common_subexpressions,
    quantized.sink_dequantize,
    quantized.keep_weights_quantized,
    block_quantized.keep_weights_packed,
    quantized.fuse_qdq_layers,
)
"""The passes that run before a constant's Dequantize is folded, and so see integer weights."""

LATE = (
    *_TIDY,
    rotary.fuse_rotary_embedding,
    movement.merge_slices,
    movement.merge_pads,
    movement.merge_concats,
    windows.fold_space_to_batch,
    windows.fold_padding,
    activations.fuse_activations,
    normalization.fuse_normalization,
    attention.fuse_attention,
    siblings.eliminate_common_subexpressions,
    normalization.fold_into_normalization,
    affine.fold_scale_and_bias,
    quantized.fuse_qdq_products,
    *_TIDY,
    attention.share_key_heads,
    movement.fold_matmul_transposes,
    movement.eliminate_identities,
    siblings.fuse_parallel_matmuls,
    block_quantized.fuse_parallel_block_matmuls,
)

NAMES = frozenset(rewrite.name for rewrite in EARLY + LATE)

RELEASED_NAMES = {
    "delay_dequantize": "sink_dequantize",
    "delay_unlabelling": "sink_storage_casts",
    "drop_identities": "eliminate_identities",
    "fold_quantized_layers": "fuse_qdq_layers",
    "fold_quantized_sums": "fuse_qdq_products",
    "merge_chains": "simplify_reshape_transpose_chains",
    "merge_matmuls": "fuse_parallel_matmuls",
    "merge_twins": "eliminate_common_subexpressions",
    "recognise_activations": "fuse_activations",
    "recognise_attention": "fuse_attention",
    "recognise_normalization": "fuse_normalization",
}
"""Maps the pass names of plugin API 1.0 to today's. `Capabilities.skipped_passes` takes both."""


def skipped_passes(backends: Iterable[Backend]) -> set[str]:
    """Return the names of the passes that any backend opts out of. Unknown names get a warning."""
    skipped: set[str] = set()
    for backend in backends:
        names = {RELEASED_NAMES.get(name, name) for name in backend.capabilities.skipped_passes}
        for name in sorted(names - NAMES):
            hint = suggest(name, sorted(NAMES))
            log.warning("Backend %r skips %r, which is not a pass. %s", backend.id, name, hint)
        skipped |= names
    return skipped
