import os
from pathlib import Path

import pytest

import backend_core as bc


@pytest.fixture(scope="session")
def runtime():
    """One runtime for all tests, so that each OpenCL program is built once."""
    with bc.Runtime() as runtime:
        yield runtime


@pytest.fixture(scope="session")
def models():
    """The folder of trained public models."""
    if not (folder := os.environ.get("BACKEND_CORE_MODELS")):
        pytest.skip("set BACKEND_CORE_MODELS to the folder of trained models")
    return Path(folder)


@pytest.fixture(params=["ref", "cl"])
def backend(request):
    return request.param
