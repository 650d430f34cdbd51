import numpy as np
import pytest

import backend_core as bc


class Rewritten:
    """A network under construction, to be optimized and compared with itself as written."""

    def __init__(self, runtime):
        self.runtime, self.net, self.feed = runtime, bc.Network(), {}
        self.random = np.random.default_rng(0)

    def data(self, *shape, dtype="float32"):
        return self.random.standard_normal(shape).astype(dtype)

    def input(self, *shape, dtype="float32", quantization=None):
        name = f"x{len(self.feed)}"
        if np.dtype(dtype).kind in "iu":
            bounds = np.iinfo(dtype)
            self.feed[name] = self.random.integers(bounds.min, bounds.max, shape, dtype)
        else:
            self.feed[name] = self.data(*shape, dtype=dtype)
        return self.net.input(name, shape, dtype, quantization)

    def check(self, *outputs, tolerance=2e-5, **options):
        """The types of the optimized layers. Integer results may differ by `tolerance` steps."""
        for index, tensor in enumerate(outputs):
            self.net.output(f"y{index}", tensor)
        with self.runtime.select(["ref"]) as backends:
            optimized = bc.optimize(self.net, backends, **options)
            actual = self.runtime.load(optimized).run(self.feed)
            plain = self.runtime.load(bc.optimize(self.net, backends, passes=False)).run(self.feed)
        for name, expected in plain.items():
            assert actual[name].dtype == expected.dtype
            wide = expected.astype(float)
            unit = (
                np.abs(wide[np.isfinite(wide)]).max(initial=0) if expected.dtype.kind == "f" else 1
            )
            np.testing.assert_allclose(actual[name].astype(float), wide, 0, tolerance * unit)
        self.layers, self.results = optimized.graph.layers, list(actual.values())
        return [layer.type for layer in self.layers]


@pytest.fixture
def fresh(runtime):
    return lambda: Rewritten(runtime)


@pytest.fixture
def case(fresh):
    return fresh()


@pytest.fixture
def net(case):
    return case.net
