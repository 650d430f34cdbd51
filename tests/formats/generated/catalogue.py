"""Every recipe, and the case that a seed stands for."""

import functools
import itertools
import zlib

from . import (  # noqa: F401
    onnx_draw,
    onnx_elementwise,
    onnx_movement,
    onnx_passes,
    onnx_products,
    onnx_quantized,
    onnx_windows,
    tflite_draw,
    tflite_elementwise,
    tflite_linear,
    tflite_movement,
)

RECIPES = (
    {
        name: (functools.partial(onnx_draw.OnnxDraw, name), recipe)
        for name, recipe in sorted(onnx_draw.RECIPES.items())
    }
    | {
        f"tflite.{name}": (functools.partial(tflite_draw.TfliteDraw, name, types), recipe)
        for name, (recipe, types) in sorted(tflite_draw.RECIPES.items())
    }
    | {
        f"pass.{name}": (onnx_passes.ChainDraw, recipe)
        for name, recipe in onnx_passes.RECIPES.items()
    }
)


def generate(name, seed, variant=0):
    """A recipe returns None for a draw that it cannot use, and is then given the next."""
    draw, recipe = RECIPES[name]
    for attempt in itertools.count():
        if case := recipe(draw(zlib.crc32(f"{name} {seed} {attempt}".encode()), variant)):
            return case
