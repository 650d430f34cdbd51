import onnx
import pytest

from tests.formats.onnx.building import parsed

TEXT = """
scale (float[batch, 2] x, float[2] w, int64 n) => (float[batch, 2] y, int64[?] sizes)
<float[2] w = {10, 20}> {
    [weigh] t = Mul(x, w)
    f = Cast<to = 1>(n)
    [shift] y = Sub(t, f)
    [find] found = NonZero(x)
    sizes = Shape(found)
}"""


@pytest.fixture
def path(tmp_path):
    """A model with symbolic and unnamed sizes, a scalar input, a default and metadata."""
    model = parsed(TEXT)
    model.producer_name, model.domain, model.doc_string = "maker", "org.example", "About."
    model.model_version, model.graph.doc_string = 7, "Scales."
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"
