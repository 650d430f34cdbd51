"""Everything that calls OpenCL: devices, memory, queues, programs and launches."""
