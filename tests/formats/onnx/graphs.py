"""Models with subgraphs and functions, each with feeds that take it different ways."""

import numpy as np

from tests.formats.onnx.building import noise, parsed

BRANCH = """
g (float[N] x, bool flag) => (float[M] y, float[N] z) <float two = {2}> {
    doubled = Mul(x, two)
    y, z = If(flag) <
        then_branch = a () => (float[M] t, float[N] x2) {
            t = Concat <axis = 0> (doubled, x)
            x2 = Identity(x)
        },
        else_branch = b () => (float[M] t, float[N] u) <float three = {3}> {
            total = ReduceSum <keepdims = 0> (x)
            positive = Greater(total, two)
            t = If(positive) <
                then_branch = c () => (float[M] v) { v = Mul(doubled, three) },
                else_branch = d () => (float[M] v) { v = Neg(x) }
            >
            u = Add(t, two)
        }
    >
}"""

LOOP = """
g (int64 trips, float[2] x, float bound) => (float[2] last, float[K] grown, float[T, 2] history)
<bool yes = {1}, float[2, 2] weights = {1, 2, 0.5, 1}> {
    last, grown, history = Loop(trips, yes, x, x) <
        body = b (int64 i, bool going, float[2] state, float[K] list)
            => (bool again, float[2] next, float[L] longer, float[2] seen) {
            count = Cast <to = 1> (i)
            mixed = MatMul(state, weights)
            next = Add(mixed, count)
            longer = Concat <axis = 0> (list, next)
            seen = Sub(next, x)
            peak = ReduceMax <keepdims = 0> (next)
            again = Less(peak, bound)
        }
    >
}"""

NESTED_LOOPS = """
g (int64 trips, float[3] x) => (float[3] y) <bool yes = {1}> {
    y = Loop(trips, yes, x) <
        body = outer (int64 i, bool c, float[3] s) => (bool c2, float[3] t) {
            c2 = Identity(c)
            t = Loop(i, yes, s) <
                body = inner (int64 j, bool d, float[3] u) => (bool d2, float[3] v) {
                    d2 = Identity(d)
                    picked = Gather(x, j)
                    v = Add(u, picked)
                }
            >
        }
    >
}"""

SCAN = """
g (float[2] start, float[2, T] xs, float[T, 2] ys) => (float[2] last, float[2, T] sums) {
    last, sums = Scan <
        num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
        scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[2] s, float[2] x, float[2] y) => (float[2] t, float[2] shown) {
            product = Mul(s, x)
            t = Add(product, y)
            shown = Sub(t, start)
        }
    > (start, xs, ys)
}"""

BATCHED_SCAN = """
g (int64[2] lengths, float[2, 3] start, float[2, 4, 3] xs) => (float[2, 3] s, float[2, 4, 3] ys) {
    s, ys = Scan <
        num_scan_inputs = 1, directions = [1],
        body = b (float[3] total, float[3] x) => (float[3] next, float[3] shown) {
            next = Add(total, x)
            shown = Neg(next)
        }
    > (lengths, start, xs)
}"""

FUNCTIONS = """
g (float[N, 3] x) => (float[N, 3] y) <float low = {-0.25}> {
    t = local.twice <slope = 0.5> (x)
    y = local.leak(t, low)
}
<domain: "local", opset_import: ["" : 21]>
leak <slope: float = 0.1> (x, floor) => (y) {
    t = LeakyRelu <alpha: float = @slope> (x)
    y = Clip(t, floor)
}
<domain: "local", opset_import: ["" : 21, "local" : 1]>
twice <slope> (x) => (y) {
    t = local.leak <slope: float = @slope> (x, "")
    y = local.leak <slope: float = @slope> (t, "")
}"""

SELECTED = """
g (float[N] x) => (float[1, M] y, int64[2] shape) <float zero = {0}> {
    positive = Greater(x, zero)
    places = NonZero(positive)
    y = Gather(x, places)
    shape = Shape(y)
}"""


def _feeds(names, *rows):
    def array(value):
        return np.asarray(value, np.float32 if np.asarray(value).dtype == float else None)

    return [dict(zip(names.split(), map(array, row), strict=True)) for row in rows]


GRAPHS = {
    "branch": (
        parsed(BRANCH),
        _feeds("x flag", ([1.0, 2.0], True), ([1.0, 2.0], False), ([-4.0, 2.0, 1.0], False)),
    ),
    "loop": (
        parsed(LOOP),
        _feeds(
            "trips x bound", *((n, [1.0, -0.5], b) for n, b in ((3, 99.0), (40, 20.0), (0, 1.0)))
        ),
    ),
    "nested_loops": (parsed(NESTED_LOOPS), _feeds("trips x", (4, noise(3)), (1, noise(3)))),
    "scan": (
        parsed(SCAN),
        _feeds("start xs ys", *((noise(2), noise(2, n), noise(n, 2)) for n in (3, 1))),
    ),
    "batched_scan": (
        parsed(BATCHED_SCAN, opset=8),
        _feeds("lengths start xs", ([4, 2], noise(2, 3), noise(2, 4, 3))),
    ),
    "functions": (parsed(FUNCTIONS), _feeds("x", (4 * noise(5, 3),))),
    "selected": (parsed(SELECTED), _feeds("x", (noise(9),), (-noise(9),), (-np.ones(9),))),
}
