from pathlib import Path

from openvino_backend import plugin

from backend_core.testing import conformance_test

test_conformance = conformance_test(
    plugin, quick=True, known_failures=Path(__file__).with_name("known_failures.txt")
)
