import re
from pathlib import Path

from backend_core.formats.tflite.control import STRUCTURAL
from backend_core.formats.tflite.operators import OPERATORS
from docs import tflite_table

from .operator_cases import CASES


def test_the_operator_tables_are_current():
    text = tflite_table.PAGE.read_text(encoding="utf-8")
    assert text == tflite_table.page(), "run python docs/tflite_table.py"


def test_every_operator_is_in_some_test():
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("*.py"))
    named = {*re.findall(r'"(\w+)"', sources), *(key.partition("-")[0] for key in CASES)}
    assert {*OPERATORS, *STRUCTURAL} - named == set()
