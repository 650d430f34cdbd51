"""A backend's declared arithmetic, and the tolerances that follow from it."""

import pytest

import backend_core as bc
from backend_core.plugin import Precision


def test_a_precision_reads_back_from_its_text():
    precision = Precision(floats="bfloat16", steps=2, error=1e-3, flushes_denormals=True)
    assert str(precision) == "bfloat16, steps=2, error=0.001, flushes_denormals"
    assert Precision.parse(str(precision)) == precision
    assert Precision.parse("float32") == Precision()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fp16", "made of float32, tf32, float16"),
        ("", "made of"),
        ("steps=one", "whole number"),
        ("steps=-1", "whole number"),
        ("error=nan", "share from 0"),
        ("float16,bfloat16", "twice"),
    ],
)
def test_a_precision_that_means_nothing(text, message):
    with pytest.raises(bc.OptionError, match=message):
        Precision.parse(text)
