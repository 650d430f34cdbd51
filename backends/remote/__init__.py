"""A backend that runs its layers on a backend of another process, usually on another machine."""
