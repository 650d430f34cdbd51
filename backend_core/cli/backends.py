"""The subcommand `backend-core backends`, which lists the backends and their devices."""

from typing import Any

from rich.padding import Padding
from rich.text import Text

from ..registry.registry import BackendStatus
from .loading import PluginFlags
from .output import Output, table


def backends(plugins: PluginFlags, out: Output) -> None:
    """List each backend with its devices and options, or why it is unavailable."""
    with plugins.runtime() as runtime, out.working("Looking for devices"):
        statuses = runtime.backends()
    out.result({"backends": [_document(status) for status in statuses]})
    for status in statuses:
        _show(status, out)


def _document(status: BackendStatus) -> dict[str, Any]:
    info = status.info
    return {
        "id": status.id,
        "available": status.available,
        "problem": status.problem or None,
        "description": info and info.description,
        "api_version": info and info.api_version,
        "priority": info and info.priority,
        "devices": [
            {"id": name, "description": instance.description, "driver": instance.driver}
            for name, instance in status.instances.items()
        ],
        "options": info.options if info else [],
        "capabilities": info and info.capabilities,
    }


def _show(status: BackendStatus, out: Output) -> None:
    state = ("available", "green") if status.available else ("unavailable", "red")
    description = status.info.description if status.info else ""
    out.print(Text.assemble((status.id, "bold"), "  ", state, "  ", description))
    if status.problem:
        out.print(f"  {status.problem}")
    devices = [
        (name, instance.description, instance.driver)
        for name, instance in status.instances.items()
        if instance.description != description or len(status.instances) > 1
    ]
    options = [
        (
            option.name,
            "|".join(map(str, option.choices)) or option.type.__name__,
            option.default,
            option.help,
        )
        for option in (status.info.options if status.info else ())
    ]
    for headers, rows in (
        (("id", "device", "driver"), devices),
        (("option", "values", "default", ""), options),
    ):
        if rows:
            out.print(Padding.indent(table(*headers, rows=rows), 2))
    out.print("")
