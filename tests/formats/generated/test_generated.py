"""A seeded share of the generated models. `campaign.py` runs any number."""

import pytest
from onnx import defs

from backend_core.formats.onnx.operators import refusal
from backend_core.formats.onnx.table import NEWEST_OPSET, READERS, qualified
from backend_core.formats.tflite.operators import OPERATORS

from .case import judge
from .catalogue import RECIPES, generate

WITHOUT_RECIPE = {
    "the results are random": """
        Bernoulli RandomNormal RandomNormalLike RandomUniform RandomUniformLike""",
    "it has no input, or its operand is a whole model or a container": """
        Constant Optional SequenceMap tflite.DENSIFY""",
    "LiteRT's own kernels lack MediaPipe's operators": """
        tflite.Convolution2DTransposeBias tflite.Landmarks2TransformMatrix tflite.Resampler
        tflite.MaxPoolingWithArgmax2D tflite.MaxUnpooling2D tflite.TransformLandmarks
        tflite.TransformTensorBilinear""",
}


def outcomes(name, seeds, backends, runtime):
    for seed in seeds:
        case = generate(name, seed)
        try:
            yield judge(case, backends, runtime)
        except Exception as error:
            error.add_note(f"Seed {seed}: {case.description}")
            raise


def test_every_operator_that_is_read_has_a_recipe():
    expanded = {
        qualified(schema.domain, schema.name)
        for schema in defs.get_all_schemas()
        if schema.has_function or schema.has_context_dependent_function
        if schema.since_version <= NEWEST_OPSET and not refusal(schema.name)
    }
    read = {*READERS, *expanded, *(f"tflite.{name}" for name in OPERATORS)}
    assert read - RECIPES.keys() - set(" ".join(WITHOUT_RECIPE.values()).split()) == set()


@pytest.mark.long
@pytest.mark.parametrize("name", RECIPES)
def test_agrees_with_its_own_runtime(runtime, name):
    assert "agrees" in list(outcomes(name, range(12), ["ref"], runtime))


@pytest.mark.long
@pytest.mark.parametrize("name", list(RECIPES)[::15])
def test_agrees_on_cl(runtime, name):
    first = next(seed for seed in range(12) if "agrees" in outcomes(name, [seed], ["ref"], runtime))
    assert list(outcomes(name, [first], ["cl", "ref"], runtime)) == ["agrees"]
