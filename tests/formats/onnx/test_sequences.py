"""Sequences and optional values inside a model, against ONNX Runtime and ONNX's own tests."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import backend_core as bc
from tests.formats.onnx.building import noise, parsed

NUMBERS = "<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1}, bool yes = {1}>"
X = [{"x": noise(5, 3)}, {"x": noise(4, 2)}]


def graph(nodes, inputs="", outputs="float[?, ?] y"):
    return parsed(f"g (float[N, M] x{inputs}) => ({outputs}) {NUMBERS} {{ {nodes} }}")


def appending(count, condition, again):
    """Appends `x` times the trip's number, and gives the running sum as a scan output too."""
    return f"""
    empty = SequenceEmpty()
    full, total, sums = Loop({count}, {condition}, empty, x) <
        body = b (int64 i, bool going, seq(float[?, ?]) s, float[N, M] t)
            => (bool again, seq(float[?, ?]) longer, float[N, M] next, float[N, M] row) {{
            f = Cast<to = 1>(i)
            scaled = Mul(x, f)
            longer = SequenceInsert(s, scaled)
            next = Add(t, scaled)
            row = Identity(next)
            {again}
        }}
    >
    closed = SequenceInsert(full, total, zero)
    y = ConcatFromSequence<axis = 0>(closed)"""


CASES = {
    "unbind": (
        graph(
            """s = SplitToSequence<keepdims = 0>(x)
            a = SequenceAt(s, one) b = SequenceAt(s, last) y = Sub(a, b) n = SequenceLength(s)""",
            outputs="float[M] y, int64 n",
        ),
        X,
    ),
    "chunks with a rest": (graph("s = SplitToSequence(x, two) y = SequenceAt(s, last)"), X),
    "listed sizes": (
        graph(
            "s = SplitToSequence<axis = -1>(x, sizes) y = SequenceAt(s, one)", ", int64[2] sizes"
        ),
        [{**X[0], "sizes": np.array(sizes)} for sizes in ([1, 2], [2, 1])],
    ),
    "insert, erase and stack": (
        graph(
            """n = Neg(x) r = Relu(x) a = SequenceConstruct(x, n) b = SequenceInsert(a, r, last)
            c = SequenceInsert(b, x) d = SequenceErase(c, zero) e = SequenceErase(d)
            y = ConcatFromSequence<axis = -1, new_axis = 1>(e)""",
            outputs="float[N, M, 2] y",
        ),
        X,
    ),
    "a position that is computed": (
        graph("""s = SplitToSequence(x) ones = Constant<value_ints = [1]>()
            m = ReduceMax<keepdims = 0>(x, ones)
            i = ArgMax<keepdims = 0>(m) y = SequenceAt(s, i)"""),
        [{"x": noise(5, 3, seed=seed)} for seed in range(3)],
    ),
    "through a branch": (
        graph("""s = SplitToSequence(x) top = ReduceSum<keepdims = 0>(x)
            f = Cast<to = 1>(zero) positive = Greater(top, f)
            t = If(positive) <
                then_branch = p () => (seq(float[?, ?]) a) { a = SequenceErase(s) },
                else_branch = q () => (seq(float[?, ?]) b) { b = SequenceInsert(s, x) }
            >
            y = ConcatFromSequence<axis = 0>(t)"""),
        [{"x": abs(noise(3, 2))}, {"x": -abs(noise(3, 2))}],
    ),
    "carried by a loop": (
        graph(
            appending("trips", "yes", "again = Identity(going)"),
            ", int64 trips",
            "float[?, ?] y, float[?, N, M] sums",
        ),
        [{**X[0], "trips": np.array(trips)} for trips in (3, 1)],
    ),
    "carried by a loop of no trips": (
        graph(appending("zero", '""', "again = Identity(going)")),
        X,
    ),
    "carried until the data says stop": (
        graph(
            appending('""', "yes", "m = ReduceMax<keepdims = 0>(next) again = Less(m, bound)"),
            ", float bound",
            "float[?, ?] y, float[?, N, M] sums",
        ),
        [{**X[0], "bound": np.array(bound, "f4")} for bound in (9, 3)],
    ),
    "read by nested loops with branches and functions": (
        graph("""s = SplitToSequence(x) n = SequenceLength(s) first = SequenceAt(s, zero)
            y = Loop(n, "", first) <
            body = b (int64 i, bool g, float[1, M] t) => (bool a, float[1, M] u) {
                a = Identity(g)
                u = Loop(i, "", t) <
                body = c (int64 j, bool h, float[1, M] v) => (bool k, float[1, M] w) {
                    k = Identity(h) row = SequenceAt(s, j) soft = Softsign(row) odd = Equal(j, one)
                    w = If(odd) <
                        then_branch = p () => (float[1, M] r) { r = Mul(v, soft) },
                        else_branch = q () => (float[1, M] e) { e = Add(v, row) }
                    >
                }>
            }>"""),
        X,
    ),
    "inside a loop that is not unrolled": (
        graph("""y = Loop(two, "", x) <
            body = b (int64 i, bool g, float[N, M] t) => (bool a, float[N, M] u) {
                a = Identity(g) s = SplitToSequence(t) head = SequenceAt(s, zero)
                rest = SequenceErase(s, zero) turned = SequenceInsert(rest, head)
                u = ConcatFromSequence<axis = 0>(turned)
            }>"""),
        X,
    ),
    "mapped": (
        graph("""s = SplitToSequence(x, two) top = ReduceMax(x)
            t, u = SequenceMap(s, top) <
                body = b (float[?, M] e, float[1, 1] m) => (float[?, M] d, float[?, M] r) {
                    d = Sub(e, m) r = Mul(e, top)
                }>
            a = ConcatFromSequence<axis = 0>(t) b = ConcatFromSequence<axis = 0>(u)
            y = Add(a, b)"""),
        X,
    ),
    "an optional sequence, across stages": (
        graph(
            """s = SplitToSequence(x) full = Optional(s) none = Optional<type = seq(float[?, ?])>()
            top = ReduceSum<keepdims = 0>(x) f = Cast<to = 1>(zero) positive = Greater(top, f)
            o = If(positive) <
                then_branch = p () => (optional(seq(float[?, ?])) a) { a = Identity(full) },
                else_branch = q () => (optional(seq(float[?, ?])) b) { b = Identity(none) }
            >
            has = OptionalHasElement(o)
            y = If(has) <
                then_branch = p () => (float[?, ?] c) {
                    t = OptionalGetElement(o) c = SequenceAt(t, one)
                },
                else_branch = q () => (float[?, ?] d) { d = Neg(x) }
            >""",
            outputs="float[?, ?] y, bool has",
        ),
        [{"x": abs(noise(3, 2))}, {"x": -abs(noise(3, 2))}],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnxruntime(name, agrees):
    model, feeds = CASES[name]
    agrees(model, *feeds)


@pytest.mark.parametrize("backends", ["ref", pytest.param("cl,ref", marks=pytest.mark.long)])
def test_onnx_s_model_tests(backends, load):
    cases = [case for case in load_model_tests(kind="simple") if "sequence" in case.name]
    assert len(cases) == 8
    for case in cases:
        folder = Path(case.model_dir)
        model = load(folder / "model.onnx", backends.split(","))
        inputs, expected = (
            [onnx.numpy_helper.to_array(onnx.load_tensor(p)) for p in sorted(folder.glob(pattern))]
            for pattern in ("test_data_set_0/input_*", "test_data_set_0/output_*")
        )
        outputs = model.run(dict(zip(model.inputs, inputs, strict=True)))
        for got, wanted in zip(outputs.values(), expected, strict=True):
            np.testing.assert_allclose(got, wanted, case.rtol, case.atol, strict=True)


def test_a_static_model_with_sequences_is_one_network(runtime):
    model = CASES["read by nested loops with branches and functions"][0]
    network = bc.read(model, shapes={"x": (4, 2)}, runtime=runtime)
    assert network.outputs["y"].shape == (1, 2)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SequenceConstruct(x) y = SequenceAt(s, one)", "1 is out of range for a sequence of"),
        ("s = SequenceEmpty() t = SequenceErase(s) y = SequenceAt(t, zero)", "out of range"),
        ("s = SequenceEmpty() y = ConcatFromSequence<axis = 0>(s)", "sequence is empty"),
        ("s = SequenceConstruct(x) y = Neg(s)", "input 0 must be a tensor"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, s)", "input 1 must be a tensor"),
        ("y = SequenceAt(x, zero)", "input 0 must be a sequence"),
        ("s = SequenceConstruct(x, one) y = SequenceAt(s, zero)", "cannot mix"),
        ("o = Optional<type = float>() y = OptionalGetElement(o)", "optional value is empty"),
        ("y = SequenceConstruct(x)", "output 'y' is not a tensor"),
    ],
)
def test_misuse_is_named(nodes, message, load):
    with pytest.raises(bc.Error, match=message):
        load(graph(nodes)).run(X[0])


def test_an_endless_unrolled_loop_meets_the_limit(load):
    model = graph(appending('""', "yes", "again = Identity(going)"))
    with pytest.raises(bc.LimitError, match="loop_trips=20"):
        load(model, limits=bc.Limits(loop_trips=20))


def test_a_model_s_own_inputs_are_tensors(load):
    model = parsed(
        f"g (seq(float[?, ?]) s) => (float[2] y) {NUMBERS} {{ y = SequenceAt(s, zero) }}"
    )
    with pytest.raises(bc.UnsupportedLayerError, match=r"not sequence values: input 's'"):
        load(model)
