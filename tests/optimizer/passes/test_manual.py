from pathlib import Path

from backend_core.optimizer.passes import NAMES


def test_the_manual_lists_every_pass():
    text = (Path(__file__).parents[3] / "docs" / "optimizer.md").read_text(encoding="utf-8")
    assert [name for name in sorted(NAMES) if f"`{name}`" not in text] == []
