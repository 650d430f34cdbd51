"""The OpenCL backend. Users reach it by its id, `cl`."""
