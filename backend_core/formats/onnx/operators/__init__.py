"""The functions that lower ONNX operators to layers, by family. They register on import."""

from . import (  # noqa: F401
    activation,
    attention,
    block_quantized,
    control,
    convolution,
    elementwise,
    fused,
    fused_attention,
    generators,
    indexing,
    matrices,
    normalization,
    pooling,
    quantization,
    quantized,
    random,
    recurrent,
    reduction,
    resize,
    rotary,
    sampling,
    selection,
    sequences,
    shape,
    signal,
)

REFUSED = {
    "strings are not supported": (
        "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit",
    ),
    "training is not supported": tuple(
        f"ai.onnx.preview.training.{name}" for name in ("Adagrad", "Adam", "Gradient", "Momentum")
    ),
}  # fmt: skip
"""The ONNX operators that are unsupported on purpose, keyed by the reason that the error gives."""

_REASONS = {operator: reason for reason, operators in REFUSED.items() for operator in operators}


def refusal(operator: str) -> str | None:
    return _REASONS.get(operator)
