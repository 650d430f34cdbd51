"""Stops pyopencl from using pytools' disk cache.

pyopencl generates a Python function for each kernel object, and stores it in a database under the
home folder. That fails where there is none, and this backend never calls those functions.
"""

import importlib
import sys
from typing import Any

import pyopencl as cl

from . import host

_MODULE = "pyopencl.invoker"


class _MemoryCache(dict[Any, Any]):
    """An in-memory stand-in for pytools' persistent dictionary, as far as pyopencl uses it."""

    store_if_not_present = dict.setdefault


def cache_in_memory() -> None:
    """Replace pyopencl's disk cache of kernel wrappers by one in memory.

    It does nothing if that cache is turned off, if the user has banned this workaround, or if the
    application has already made a kernel, and so has a cache that works.
    """
    settings = vars(cl)
    if _MODULE in sys.modules or settings.get("_PYOPENCL_NO_CACHE", True):
        return
    if host.allowed("pytools"):
        settings["_PYOPENCL_NO_CACHE"] = True  # Importing the module would open the database.
        try:
            vars(importlib.import_module(_MODULE))["invoker_cache"] = _MemoryCache()
        finally:
            settings["_PYOPENCL_NO_CACHE"] = False
        host.announce("pytools", "pyopencl now caches its kernels' Python wrappers in memory")
