import numpy as np
import pytest

from tests.runtime.fakes import Fake


@pytest.fixture
def fake():
    return Fake()


@pytest.fixture
def x():
    return np.array([-2, -1, 1, 2], np.float32)
