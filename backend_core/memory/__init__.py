"""Where tensors live: handles, their factories, and the planning of shared memory."""
