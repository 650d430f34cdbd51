"""Rewrites the operator tables in tflite.md from the readers and the format's schema.

Run it with `python docs/tflite_table.py`. A test fails when the page is out of date.
"""

from collections import defaultdict
from pathlib import Path

import tflite

from backend_core.formats.tflite.control import STRUCTURAL
from backend_core.formats.tflite.operators import OPERATORS

PAGE = Path(__file__).with_name("tflite.md")
MARK = "<!-- Generated from here on by docs/tflite_table.py. -->\n"
NOT_OPERATORS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}


def page() -> str:
    read, limited = defaultdict(list), defaultdict(list)
    read["control flow and variables"] += STRUCTURAL
    for name, operator in OPERATORS.items():
        family = operator.read.__module__.rpartition(".")[2]
        read["custom" if operator.custom else family].append(name)
        if operator.note:
            limited[operator.note].append(name)
    builtins = {name for name in vars(tflite.BuiltinOperator) if name.isupper()}
    refused = sorted(builtins - {*OPERATORS, *STRUCTURAL, *NOT_OPERATORS})
    sections = (
        _table("Read", "family", read),
        _table("Limits", "limit", limited),
        f"\n### Refused\n\n{', '.join(refused)}\n",
    )
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "".join(sections)


def _table(title: str, column: str, groups: dict[str, list[str]]) -> str:
    rows = "".join(f"| {', '.join(sorted(groups[key]))} | {key} |\n" for key in sorted(groups))
    return f"\n### {title}\n\n| operators | {column} |\n|---|---|\n{rows}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
