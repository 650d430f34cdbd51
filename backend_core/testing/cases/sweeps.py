"""Repeats the core cases in more data types and rounding modes.

Each value of each enumerated attribute is then tested in each type.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from ... import layers
from ...graph.layers.elementwise import ActivationFunction, RealUnaryFunction
from ...graph.tensor import Tensor
from .builder import CaseBuilder
from .case import ANY, INT, WIDTHS, Case, CaseRecipe, F, Q

_REAL = f"{F} {Q}"
_NUMBERS = f"{_REAL} {INT}"
_ARITHMETIC = (
    "add subtract multiply divide maximum minimum power squared_difference floor_divide modulo "
    "remainder"
)
_BLOCK_ORDERS = "channels_first blocks_first_last channels_first_last"
_SCATTERS = "add multiply maximum minimum"

# A layer, some of its variants, and the types that each of those must be tried in.
_TYPES = (
    ("Activation", " ".join(get_args(ActivationFunction)), _REAL),
    ("Unary", " ".join(get_args(RealUnaryFunction)), _REAL),
    ("Unary", "abs neg sign", _NUMBERS),
    ("Unary", "not", INT),
    ("Binary", _ARITHMETIC, _NUMBERS),
    ("Binary", "atan2", _REAL),
    ("Binary", "and or xor", INT),
    ("Binary", "same_shape broadcast_both constant_first scalars", "qint8"),
    ("Convolution", "same_last", "uint8 int8"),
    ("Convolution", "uneven dilated_strided_last grouped_last pointwise_last", "qint8"),
    ("Convolution", "depthwise_dilated depthwise_multiplier_last", "qint8"),
    ("TransposeConvolution", "strided_last", _REAL),
    ("MatMul", "transpose_b transpose_both batched_constant rank_4_data run_time_bias", "qint8"),
    ("Pooling", "l2 max_last average_last", _REAL),
    ("Pooling", "max_last", "int8 uint8"),
    ("Resize", "linear_asymmetric linear_align_corners", _REAL),
    ("Resize", "nearest_align_corners", "int32"),
    ("Resize", "half_up_ties half_down_ties floor_ties ceil_ties", f"{_REAL} int32"),
    ("Reduce", "max min product", _NUMBERS),
    ("ArgMinMax", "min", _NUMBERS),
    ("GroupNormalization", "groups_last", F),
    ("LocalResponseNormalization", "within_even_last", F),
    ("Lstm", "coupled_to_input", F),
    ("Pad", "reflect symmetric edge wrap", ANY),
    ("DepthToSpace", _BLOCK_ORDERS, WIDTHS),
    ("SpaceToDepth", _BLOCK_ORDERS, WIDTHS),
    ("SpaceToBatch", "padded_last", WIDTHS),
    ("BatchToSpace", "cropped_last", WIDTHS),
    ("ScatterNd", _SCATTERS, f"float32 float16 {INT}"),
    ("ScatterElements", _SCATTERS, f"float32 float16 {INT}"),
    ("ScatterNd", "slices", INT),
    ("ScatterElements", "inner_axis", INT),
)

# The variants to try under each rounding, in each quantized type.
_ROUNDED = {
    "Activation": "leaky_relu",
    "Binary": "add subtract multiply",
    "Concat": "other_scales",
    "Convolution": "same_last depthwise",
    "L2Normalization": "last_axis",
    "MatMul": "batched",
    "Pooling": "average",
    "Prelu": "per_channel",
    "Quantize": "from_float32 from_qint8",
    "Reduce": "sum mean",
    "Resize": "linear",
    "Softmax": "last_axis",
    "TransposeConvolution": "strided",
    "Unary": "exp",
}


def cases(core: Sequence[Case]) -> Iterator[Case]:
    models = {(case.layer, case.variant): replace(case, quick=False) for case in core}
    taken = {case.name for case in core}
    for layer, variants, types in _TYPES:
        for variant in variants.split():
            for kind in types.replace("*", "").split():
                if (case := replace(models[layer, variant], type=kind)).name not in taken:
                    taken.add(case.name)
                    yield case
    for layer, variants in _ROUNDED.items():
        for variant in variants.split():
            model = models[layer, variant]
            own = "double" if variant == "same_last" else "half_even"
            for rounding in (each for each in get_args(layers.Rounding) if each != own):
                recipe = functools.partial(_rounded, model.recipe, rounding)
                for kind in Q.split():
                    yield Case(layer, f"{variant}_{rounding}", kind, False, recipe)


def _rounded(
    recipe: CaseRecipe, rounding: layers.Rounding, net: CaseBuilder
) -> Tensor | Sequence[Tensor]:
    net.rounding = rounding
    return recipe(net)
