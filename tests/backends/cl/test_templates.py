"""What must hold of every kernel's template, since any epilogue may be pasted into it."""

import ast
import re
from pathlib import Path

from backends.cl.codegen import expressions

PACKAGE = Path(expressions.__file__).parents[1]
COMMENTS = re.compile(r"/\*.*?\*/|\{#.*?#\}|\{%.*?%\}", re.DOTALL)
DECLARED = re.compile(r"(?:[\w}] \*?|, \*?)(\w+)(?:\[[^\]]*\])* = ")


def nodes(pattern):
    return [
        node for path in PACKAGE.glob(pattern) for node in ast.walk(ast.parse(path.read_text()))
    ]


def test_no_variable_hides_a_function_that_an_epilogue_calls():
    writers = ("access", "epilogue", "expressions", "result")
    found = [node for name in writers for node in nodes(f"codegen/{name}.py")]
    texts = [node.value for node in found if isinstance(node, ast.Constant)]
    texts += expressions.FLOAT_FUNCTIONS.values()
    called = {name for text in texts for name in re.findall(r"(\w+)\$?\(", str(text))}
    called |= {"rint", "round"}  # These are chosen by name.
    assert {"clip", "floor"} <= called
    arguments = {
        keyword.arg
        for node in nodes("workloads/**/*.py")
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("integers", "floats")
        for keyword in node.keywords
    }
    variables = {
        name
        for path in PACKAGE.glob("kernels/**/*.cl")
        for name in DECLARED.findall(COMMENTS.sub("", path.read_text()))
    }
    assert {"rows", "first_row", "stage"} <= arguments | variables
    assert not called & (arguments | variables)
