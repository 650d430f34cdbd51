"""The graph that a file is read into, and its specialization to layers for given inputs."""
