from pathlib import Path

import pytest

from backend_core.testing.locating import load_plugin

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def examples():
    return EXAMPLES


@pytest.fixture(scope="session")
def outside():
    return load_plugin(str(EXAMPLES / "onnxruntime_backend/onnxruntime_backend/plugin.py"))


@pytest.fixture(scope="session")
def simulated():
    return load_plugin(str(EXAMPLES / "simulated_accelerator/simulated_accelerator/plugin.py"))


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    """What an example compiled before it was last edited must not be what is tested."""
    monkeypatch.setenv("BACKEND_CORE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def openvino():
    return load_plugin(str(EXAMPLES / "openvino_backend/openvino_backend/plugin.py"))
