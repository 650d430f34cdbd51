import pytest

from .building import check
from .operator_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_litert(runtime, name):
    graph, rules = CASES[name]
    check(runtime, graph, **rules)


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in CASES if "int" in name])
def test_integers_agree_with_litert_on_cl(runtime, name):
    graph, rules = CASES[name]
    check(runtime, graph, backends=["cl", "ref"], **rules)
