import numpy as np
import pytest

import backend_core as bc
from backend_core.deprecation import alias, renamed_keyword
from tests.compatibility import plugin_v1, surface


def test_the_public_surface_is_the_recorded_one():
    recorded, present = set(surface.SNAPSHOT.read_text().splitlines()), set(surface.lines())
    assert sorted(recorded - present) == [], "gone or changed: every old call must still work"
    assert sorted(present - recorded) == [], "new: run python -m tests.compatibility.surface"


@pytest.mark.parametrize(("fuse", "relu_on"), [(True, "frozen"), (False, "ref")])
def test_a_version_1_plugin_works(fuse, relu_on):
    net = bc.Network()
    hidden = net.relu(net.fully_connected(net.input("x", (1, 2)), [[1, 2], [-3, 1], [0, 5]]))
    net.output("y", net.unary(hidden, "neg"))
    with bc.load(net, [plugin_v1, "ref"], {"frozen": {"fuse": fuse}}) as model:
        assert model.run({"x": [[1.0, 2.0]]})["y"].tolist() == [[-5, 0, -10]]
        assert [row.backend for row in model.placement] == ["frozen", relu_on, "ref"]


def test_an_old_name_warns_at_the_caller_and_works():
    with pytest.warns(DeprecationWarning, match="'total' is now called 'sum'") as caught:
        assert alias("total", np.sum)([1, 2]) == 3
    assert caught[0].filename == __file__


def test_an_old_keyword_warns_and_works():
    @renamed_keyword("n", "count")
    def repeat(text, count=1):
        return text * count

    assert repeat("a", count=2) == "aa"
    with pytest.warns(DeprecationWarning, match="'n' is now called 'count'"):
        assert repeat("a", n=3) == "aaa"
    with pytest.raises(TypeError, match="both"):
        repeat("a", n=3, count=2)
