"""Records the seed, versions and devices of a test run, so that it can be reproduced."""

import platform
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from ..registry import discovery
from ..registry.backend import Backend


def environment(backends: Iterable[Backend], seed: int) -> dict[str, Any]:
    """Return the seed, the versions, and each backend's device, driver and options as JSON data."""
    versions = {"python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("backend-core", "numpy")}
    installed, devices = discovery.find(), {}
    for backend in backends:
        for entry in installed.get(backend.plugin.info.id, ()):
            if entry.dist:
                versions[entry.dist.name] = entry.dist.version
        devices[backend.id] = {
            "device": backend.instance.description,
            "driver": backend.instance.driver,
            "options": {name: _plain(value) for name, value in backend.options.items()},
        }
    return {
        "seed": seed,
        "platform": platform.platform(),
        "versions": versions,
        "backends": devices,
    }


def _plain(value: object) -> object:
    return value if isinstance(value, str | int | float | None) else repr(value)
