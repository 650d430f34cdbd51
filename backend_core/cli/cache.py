"""The subcommand `backend-core cache`, which shows or clears the cache of compiled programs."""

from typing import Annotated

import typer

from ..cache.disk import DiskCache
from ..report.text import format_bytes
from .output import Output, table


def cache(
    out: Output,
    clear: Annotated[bool, typer.Option("--clear", help="Remove every compiled program.")] = False,
) -> None:
    """Show the automatic cache of compiled programs, or clear it."""
    disk = DiskCache()
    before = len(disk.entries())
    if clear:
        disk.clear()
    sizes: dict[str, list[int]] = {}
    for entry in disk.entries():
        sizes.setdefault(entry.backend, []).append(entry.nbytes)
    count, total = sum(map(len, sizes.values())), sum(map(sum, sizes.values()))
    out.result(
        {
            "folder": disk.folder,
            "limit_bytes": disk.limit,
            "entries": count,
            "bytes": total,
            "backends": {name: {"entries": len(s), "bytes": sum(s)} for name, s in sizes.items()},
            "removed": before if clear else 0,
        }
    )
    if clear:
        out.print(f"Removed {before} entries.")
    out.print(
        f"{disk.folder}: {count} entries, {format_bytes(total)} of {format_bytes(disk.limit)}"
    )
    if sizes:
        rows = [
            (name, len(listed), format_bytes(sum(listed))) for name, listed in sorted(sizes.items())
        ]
        out.print(table("backend", ">entries", ">size", rows=rows))
