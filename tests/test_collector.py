import gc

import pytest

import backend_core as bc
from backend_core.collector import no_full_collections


def test_the_threshold_comes_back_after_planners_that_overlap():
    before = gc.get_threshold()
    first, second = no_full_collections(), no_full_collections()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert gc.get_threshold()[2] > 10**6
    second.__exit__(None, None, None)
    assert gc.get_threshold() == before


def test_the_threshold_comes_back_after_a_failed_load():
    before = gc.get_threshold()
    with pytest.raises(bc.ModelError):
        bc.load(b"not a model", ["ref"])
    assert gc.get_threshold() == before
