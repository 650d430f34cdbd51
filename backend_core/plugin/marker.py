"""The decorator that makes a function a hook."""

import pluggy

PROJECT = "backend_core"
hookimpl = pluggy.HookimplMarker(PROJECT)
