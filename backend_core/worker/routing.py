"""Translates `--remote COMMAND` into the ids and options that run backends on another machine."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import OptionError
from ..registry.backend import REFERENCE, REMOTE


def routed_ids(named: Sequence[str]) -> list[str]:
    """Map backend names to the ids that run them on the remote worker, as `cl` to `remote@cl`.

    `ref` stays local unless it is the only one named. With none named, the result is `["remote",
    "ref"]`, where `remote` uses the worker's first available backend.
    """
    if not named:
        return [REMOTE, REFERENCE]
    alone = set(named) == {REFERENCE}
    return [x if x == REFERENCE and not alone else routed_id(x) for x in named]


def routed_id(name: str) -> str:
    return name if name == REMOTE else f"{REMOTE}@{name.removesuffix(':0')}"


def routed_options(
    command: str, ids: Sequence[str], given: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Return `load`'s options by backend id, to run `ids` on the worker that `command` starts.

    `ids` come from `routed_ids`. `given` holds each backend's own options under its plain name,
    such as `cl`, and the connection's options under `remote`.
    """
    options = {REFERENCE: dict(given[REFERENCE])} if REFERENCE in given and REFERENCE in ids else {}
    for name in ids:
        if name != REFERENCE:
            far = name.partition("@")[2]
            own = {"backend": far, "options": dict(given.get(far, {}))} if far else {}
            options[name] = {"command": command, **own, **given.get(REMOTE, {})}
    for name in given:
        if name not in (REMOTE, *options) and routed_id(name) not in options:
            raise OptionError(f"options are given for {name!r}; name it with --backend too")
    return options
