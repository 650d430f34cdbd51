"""Makes mutants mechanically: each is a source file with one small change."""

import ast
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Mutant:
    path: Path
    line: int
    function: str
    name: str
    """It holds no line number, so it outlasts edits elsewhere in the file."""
    span: tuple[int, int]
    replacement: bytes

    def source(self):
        original = self.path.read_bytes()
        return (original[: self.span[0]] + self.replacement + original[self.span[1] :]).decode()

    def draw(self, seed):
        """A number from 0 up to 1, by which a seeded share is chosen."""
        return zlib.crc32(f"{seed} {self.name}".encode()) / 2**32


def mutants_of(path, label):
    data, seen = path.read_bytes(), Counter()
    for start, end, new, function in (_in_c if path.suffix == ".c" else _in_python)(data):
        line = data.count(b"\n", 0, start) + 1
        old, short = (" ".join(text.split())[:48] for text in (data[start:end].decode(), new))
        name = f"{label} {function}: {old} -> {short}"
        seen[name] += 1
        name += f" ({seen[name]})" * (seen[name] > 1)
        yield Mutant(path, line, function, name, (start, end), new.encode())


_C_SWAPS = {
    " + ": [" - "], " - ": [" + "], " * ": [" + "], " / ": [" * "], " % ": [" / "],
    " < ": [" <= "], " > ": [" >= "], " >= ": [" > "], " == ": [" != "], " << ": [" >> "],
    " >> ": [" << "], " && ": [" || "], " || ": [" && "], " += ": [" = "], " -= ": [" += "],
    " *= ": [" += "], " /= ": [" %= "], "0": ["1"], "1": ["2"], "6": ["7"], "31": ["30"],
    "0.5f": ["0.49f"], "int64_t ": ["int16_t "], "int32_t ": ["int16_t "], "(int64_t)": [""],
    "rintf": ["roundf", "truncf"], "roundf": ["rintf"], "fmaxf": ["fminf"], "fminf": ["fmaxf"],
    "llabs": [""], "rows": ["columns"], "columns": ["rows"], "low": ["high"], "high": ["low"],
    "inputs": ["outputs"], "outputs": ["inputs"], "stride": ["dilation"], "dilation": ["stride"],
    "INT8_MIN": ["-127"], "INT8_MAX": ["128"], "[o]": ["[0]"], "[c]": ["[0]"],
}  # fmt: skip
_C_TOKEN = re.compile(
    "|".join(
        r"(?<![\w.])" * token[0].isdigit()
        + r"\b" * token[0].isalpha()
        + re.escape(token)
        + r"(?![\w])(?!\.\d)" * token[-1].isalnum()
        for token in _C_SWAPS
    )
)
C_FUNCTION = re.compile(r"^\w[\w *]*?(\w+)\([^;{]*\) \{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_C_STATEMENT = re.compile(r"^ +(if \(.*;|held [-+]= .*;|free\(.*;)$", re.MULTILINE)


def _in_c(data):
    text = data.decode("ascii")
    for function in C_FUNCTION.finditer(text):
        for token in _C_TOKEN.finditer(text, *function.span(2)):
            yield from ((*token.span(), new, function[1]) for new in _C_SWAPS[token[0]])
        for statement in _C_STATEMENT.finditer(text, *function.span(2)):
            yield *statement.span(1), ";", function[1]


_OPERATORS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult, ast.Mod: ast.FloorDiv, ast.Pow: ast.Mult, ast.LShift: ast.RShift,
    ast.RShift: ast.LShift, ast.BitAnd: ast.BitOr, ast.BitOr: ast.BitAnd, ast.And: ast.Or,
    ast.Or: ast.And, ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
}  # fmt: skip
_NAMES = {
    "min": "max", "max": "min", "maximum": "fmax", "minimum": "fmin", "floor": "trunc",
    "ceil": "floor", "rint": "trunc", "int64": "int32", "int32": "int16", "float32": "float16",
    "argmax": "argmin", "any": "all", "all": "any", "zeros": "ones", "zeros_like": "ones_like",
    "strides": "dilations", "dilations": "strides", "alpha": "beta", "beta": "alpha",
}  # fmt: skip


def _in_python(data):
    starts = [0, *(match.end() for match in re.finditer(b"\n", data))]
    for node, function in _nodes(ast.parse(data), "module"):
        if (new := _changed(node)) is not None:
            start = starts[node.lineno - 1] + node.col_offset
            end = starts[node.end_lineno - 1] + node.end_col_offset
            text = ast.unparse(new)
            yield start, end, text if isinstance(node, ast.stmt) else f"({text})", function


def _nodes(node, function):
    """All but annotations, assertions and error messages."""
    if isinstance(node, ast.Assert | ast.Raise):
        return
    function = node.name if isinstance(node, ast.FunctionDef) else function
    yield node, function
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _nodes(child, function)


def _changed(node):
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return ast.BinOp(left, _OPERATORS[type(op)](), right)
        case ast.AugAssign(target, op, value) if type(op) in _OPERATORS:
            return ast.AugAssign(target, _OPERATORS[type(op)](), value)
        case ast.BoolOp(op, values):
            return ast.BoolOp(_OPERATORS[type(op)](), values)
        case ast.Compare(left, [op], right) if type(op) in _OPERATORS:
            return ast.Compare(left, [_OPERATORS[type(op)]()], right)
        case ast.UnaryOp(operand=operand):
            return operand
        case ast.IfExp(_, _, otherwise):
            return otherwise
        case ast.Constant(bool(value)):
            return ast.Constant(not value)
        case ast.Constant(int(value)):
            return ast.Constant(value + 1)
        case ast.Constant(float(value)):
            return ast.Constant(value * 1.03)
        case ast.Attribute(value, name, ast.Load()) if name in _NAMES:
            return ast.Attribute(value, _NAMES[name], ast.Load())
        case ast.Name("min" | "max" as name, ast.Load()):
            return ast.Name(_NAMES[name], ast.Load())
    return None
