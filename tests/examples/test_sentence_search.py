import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "sentence_search.py"


@pytest.mark.long
def test_the_nearest_sentence_comes_first(backend, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "Will I need an umbrella?", "-b", backend])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    first, *_, last = capsys.readouterr().out.splitlines()
    assert "Heavy rain" in first
    assert last.endswith(f"on {backend}")
