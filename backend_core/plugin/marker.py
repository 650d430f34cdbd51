"""`hookimpl`, the decorator that marks a backend's function as the implementation of a hook."""

import pluggy

PROJECT = "backend_core"
hookimpl = pluggy.HookimplMarker(PROJECT)
