import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "runtime"
EXPECTED = {
    "memory.py": ["offsets: 1280 bytes, for 1280", "single_axis: 2048", "separate: 2816"],
    "profiling.py": ["product: 32768 operations", "product made 64.0", "softmax made 0.03125"],
    "serving.py": ["totals: [10.0, 20.0, 30.0]"],
    "zero_copy.py": ["result: [320.0, 330.0, 340.0]", "copies: 0"],
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_example_prints_what_it_should(name, capsys):
    runpy.run_path(str(EXAMPLES / name))
    printed = capsys.readouterr().out
    assert [line for line in EXPECTED[name] if line not in printed] == [], printed
