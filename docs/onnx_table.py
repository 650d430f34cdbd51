"""Rewrites the operator tables in onnx.md from the readers and the standard's schemas.

Run it with `python docs/onnx_table.py`. A test fails when the page is out of date.
"""

from collections import defaultdict
from pathlib import Path

from onnx import defs

from backend_core.formats.onnx.operators import refusal
from backend_core.formats.onnx.table import NEWEST_OPSET, READERS, qualified

PAGE = Path(__file__).with_name("onnx.md")
MARK = "<!-- Generated from here on by docs/onnx_table.py. -->\n"


def page() -> str:
    whole, limited, refused = defaultdict(list), defaultdict(list), defaultdict(list)
    whole["Standard"].append("Constant")
    schemas = {
        qualified(schema.domain, schema.name): schema
        for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version)
        if schema.since_version <= NEWEST_OPSET and schema.name != "Constant"
    }
    for name in sorted({*schemas, *READERS}):
        domain, _, operator = name.rpartition(".")
        schema = schemas.get(name)
        if name in READERS and (note := READERS[name].note):
            limited[note].append(name)
        elif name in READERS:
            whole[f"`{domain}`" if domain else "Standard"].append(operator)
        elif reason := refusal(name):
            refused[reason].append(name)
        elif schema.has_function or schema.has_context_dependent_function:
            whole["Standard, by expanding the operator's function"].append(name)
        else:
            refused["there is no reader"].append(name)
    sections = (
        _table("Read in full", "kind", whole),
        _table("Read in part", "limit", limited),
        _table("Refused", "reason", refused),
    )
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "".join(sections)


def _table(title: str, column: str, groups: dict[str, list[str]]) -> str:
    rows = "".join(f"| {', '.join(sorted(names))} | {key} |\n" for key, names in groups.items())
    return f"\n### {title}\n\n| operators | {column} |\n|---|---|\n{rows}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
