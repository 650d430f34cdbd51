from openvino_backend import plugin

from backend_core.testing import conformance_test

test_conformance = conformance_test(plugin, quick=True)
