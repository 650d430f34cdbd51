import pytest

from .building import check
from .operator_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_litert(runtime, name):
    graph, rules = CASES[name]
    check(runtime, graph, **rules)
