import logging
import os
from pathlib import Path

import platformdirs
import pytest

import backend_core as bc
from tests.models.fetch import UNPUBLISHED

# The notice of slow compiling depends on the machine's load, and tests assert on the log.
logging.getLogger("backend_core.progress").setLevel(logging.ERROR)
# Many tests start with an empty cache of ours. With a cache that lasts, PoCL skips their compiling.
os.environ.setdefault("POCL_CACHE_DIR", str(platformdirs.user_cache_path("pocl") / "kcache"))
# Else ONNX Runtime reports each session to Microsoft, from a thread that is known to crash.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class ModelFolder(type(Path())):
    """A missing model fails its test, unless it is one that cannot be fetched."""

    def has(self, name):
        return name not in UNPUBLISHED or Path(self, name).exists()

    def __truediv__(self, name):
        if not self.has(name):
            pytest.skip(f"{name} has no public copy")
        return Path(self, name)


@pytest.fixture(scope="session")
def runtime():
    """One runtime for all tests, so that each OpenCL program is built once."""
    with bc.Runtime() as runtime:
        yield runtime


@pytest.fixture(scope="session")
def models():
    """The folder of trained public models."""
    if not (folder := os.environ.get("BACKEND_CORE_MODELS")):
        pytest.skip("set BACKEND_CORE_MODELS to a folder filled by tests/models/fetch.py")
    return ModelFolder(folder)


@pytest.fixture(params=["ref", "cl"])
def backend(request):
    return request.param
