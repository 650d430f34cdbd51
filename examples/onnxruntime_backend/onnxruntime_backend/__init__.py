"""A backend that hands whole subgraphs to ONNX Runtime. Its hooks are in `plugin`."""
