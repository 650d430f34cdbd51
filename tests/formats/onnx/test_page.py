from docs import onnx_table


def test_the_operator_tables_are_up_to_date():
    text = onnx_table.PAGE.read_text(encoding="utf-8")
    assert onnx_table.page() == text, "run python docs/onnx_table.py"
