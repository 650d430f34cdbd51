"""A template for accelerator backends. The device is a SIMULATION, in numpy on the host."""
