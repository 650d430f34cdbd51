"""The backend-neutral passes, in the order that they run."""

from . import (
    activations,
    affine,
    attention,
    chains,
    movement,
    normalization,
    quantized,
    siblings,
    windows,
)

_TIDY = (movement.merge_transposes, chains.merge_chains, movement.merge_reshapes)

EARLY = (
    movement.drop_identities,
    quantized.delay_unlabelling,
    movement.merge_casts,
    siblings.merge_twins,
    quantized.delay_dequantize,
    quantized.keep_weights_quantized,
    quantized.fold_quantized_layers,
)
"""These run while the constants that are dequantized are still integers."""

LATE = (
    *_TIDY,
    movement.merge_slices,
    movement.merge_pads,
    movement.merge_concats,
    windows.fold_space_to_batch,
    windows.fold_padding,
    activations.recognise_activations,
    normalization.recognise_normalization,
    attention.recognise_attention,
    normalization.fold_into_normalization,
    affine.fold_scale_and_bias,
    quantized.fold_quantized_sums,
    *_TIDY,
    movement.fold_matmul_transposes,
    movement.drop_identities,
    siblings.merge_matmuls,
)

NAMES = frozenset(rewrite.name for rewrite in EARLY + LATE)
