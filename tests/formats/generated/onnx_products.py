"""Recipes for ONNX's matrix products, recurrences and attention."""

import numpy as np

from .onnx_draw import MS, recipe


def matmul_shapes(d, vectors=True):
    batch, (rows, depth, columns) = d.shape(0, 2), (d.size(9), d.size(20), d.size(20))
    a, b = [*d.narrower(batch), rows, depth], [*d.narrower(batch), depth, columns]
    return [depth] if vectors and d.rarely() else a, [depth] if vectors and d.rarely() else b


def _flipped(x, flag):
    return np.ascontiguousarray(np.swapaxes(x, -1, -2)) if flag else x


@recipe("MatMul")
def matmul(d):
    d.unit = 5
    return d.node(*(d.tensor(0, shape) for shape in matmul_shapes(d)))


@recipe("Gemm")
@recipe("FusedGemm FusedMatMul", MS)
def gemm(d):
    a, b = (s if d.name == "FusedMatMul" else s[-2:] for s in matmul_shapes(d, vectors=False))
    options, d.unit = {"transA": d.pick(None, 1), "transB": d.pick(None, 1)}, 10
    operands = map(_flipped, (d.tensor(0, a), d.tensor(0, b)), list(options.values()))
    if d.type().kind == "f" and d.rarely():  # The product fits float16 only once it is scaled.
        operands, options["alpha"] = (x * x.dtype.type(256) for x in operands), 2.0**-16
    bias = d.tensor(0, d.narrower([a[-2], b[-1]]))
    if d.name == "FusedGemm" and d.type().kind != "f":
        return None
    options["activation"] = d.pick("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid")
    if options["activation"] in ("LeakyRelu", "HardSigmoid"):
        options |= {"activation_alpha": 0.25, "activation_beta": 0.5}
    if d.type().kind in "iu":  # The standard does not say how a fraction would round.
        options |= {"alpha": d.maybe(2.0), "beta": d.maybe(3.0)}
    return d.node(*operands, bias if d.opset == 7 or d.opset == 9 else d.maybe(bias), **options)


@recipe("GroupedMatMul")
def grouped_matmul(d):
    (groups, rows, depth, columns), flip, d.unit = d.shape(4, 4), d.pick(0, 1), 5
    weights = _flipped(d.tensor(1, (groups, depth, columns)), flip)
    chosen, bias = d.tensor(2, (rows, d.size(2)), 0, groups - 1), d.tensor(3, (groups, columns))
    return d.node(d.tensor(0, (rows, depth)), weights, chosen, d.maybe(bias), transB=flip)


@recipe("Einsum")
def einsum(d):
    sizes, d.unit = {letter: d.size(4) for letter in "abcD"}, 10
    terms = [
        "".join(d.choices.choice(list(sizes), d.pick(1, 2, 3))) for _ in range(d.pick(1, 2, 3))
    ]
    kept = "".join(x for x in d.choices.permutation(sorted(set("".join(terms)))) if d.flag())
    dots, batch = d.pick(("", []), ("...", [2]))
    equation = ",".join(dots + term for term in terms) + d.pick("", f"->{dots}{kept}")
    operands = (d.tensor(0, batch + [sizes[x] for x in term], -1, 1) for term in terms)
    return d.node(*operands, equation=equation)


@recipe("Det")
def determinant(d):
    size, d.unit = d.size(4), 3
    return d.node(d.tensor(0, [*d.shape(0, 2), size, size], -1, 1))


@recipe("RNN GRU LSTM")
def recurrence(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.name]
    steps, batch, features, units = (d.size(4) for _ in range(4))
    direction = d.pick(None, "forward", "reverse", "bidirectional")
    count, rows = 1 + (direction == "bidirectional"), gates * units
    x = d.tensor(0, (steps, batch, features), -1, 1)
    weights = [d.tensor(0, (count, rows, size), -0.7, 0.7) for size in (features, units)]
    rest = [d.tensor(0, (count, 2 * rows), -1, 1), d.values("i4", [batch], 0, steps)]
    rest += [*d.tensor(0, (2, count, batch, units), -1, 1), d.tensor(0, (count, 3 * units), -1, 1)]
    if d.has("layout") and d.rarely():  # ONNX Runtime lacks it; the evaluator has only the basics.
        options = {"direction": direction, "hidden_size": units, "input_forget": None}
        return d.node(x, *weights, layout=1, outputs=2, **options)
    options = {"direction": direction, "hidden_size": units, "clip": d.pick(None, None, 0.75)}
    if d.rarely():
        known = ("Tanh", "Sigmoid", "Relu", "HardSigmoid", "LeakyRelu", "Elu", "Softplus", "Affine")
        options["activations"] = names = [d.pick(*known) for _ in range(functions * count)]
        alphas = sum(name in ("HardSigmoid", "LeakyRelu", "Elu", "Affine") for name in names)
        betas = sum(name in ("HardSigmoid", "Affine") for name in names)
        options |= {"activation_alpha": [0.25] * alphas, "activation_beta": [0.5] * betas}
    return d.node(x, *weights, *map(d.maybe, rest), outputs=d.pick(1, 2, 3), **options)


def _heads(x):
    """[batch, heads, steps, depth] as [batch, steps, heads * depth]."""
    return np.ascontiguousarray(x.transpose(0, 2, 1, 3)).reshape(len(x), x.shape[2], -1)


@recipe("Attention")
def attention(d):
    batch, shared, queries, keys, depth, width, old = (d.size(4) for _ in range(7))
    heads, dtype, old = shared * d.pick(1, 2), d.type(), old * d.flag()
    shapes = (heads, queries, depth), (shared, keys, depth), (shared, keys, width)
    operands = [d.values(dtype, (batch, *shape), -2, 2) for shape in shapes]
    options = {"scale": d.maybe(0.5), "softcap": d.pick(None, None, 2.0)}
    options["qk_matmul_output_mode"] = d.pick(None, 0, 1, 2, 3)
    if d.flag():
        operands = map(_heads, operands)
        options |= {"q_num_heads": heads, "kv_num_heads": shared}
    shape = [*d.narrower([batch, heads]), queries, old + keys]
    mask = d.maybe(d.values(d.pick(bool, dtype), shape))
    past = [d.values(dtype, (batch, shared, old, n)) if old else None for n in (depth, width)]
    if not old and d.rarely():
        options["nonpad_kv_seqlen"] = d.values("i8", [batch], 1, keys)
    if d.rarely():
        options |= {"left_window_size": d.between(-1, 3), "right_window_size": d.between(-1, 3)}
    d.departs(old and queries == 1 and keys > 1)
    return d.node(*operands, mask, *past, outputs=d.pick(3, 4) if old else 1, **options)


@recipe("ai.onnx.preview.FlexAttention")
def flex_attention(d):
    batch, shared, queries, keys, depth, width = (d.size(4) for _ in range(6))
    shapes = (shared * d.pick(1, 2), queries, depth), (shared, keys, depth), (shared, keys, width)
    d.standard_opset = 26
    return d.node(*(d.tensor(0, (batch, *shape), -2, 2) for shape in shapes), scale=d.maybe(0.5))


@recipe("LinearAttention")
def linear_attention(d):
    batch, steps, shared, depth, width = (d.size(3) for _ in range(5))
    rule, heads = d.pick("linear", "gated", "delta", "gated_delta"), shared * d.pick(1, 2)
    widths = heads * depth, shared * depth, shared * width
    operands = [d.tensor(0, (batch, steps, size), -1, 1) for size in widths]
    past = d.maybe(d.tensor(0, (batch, shared, depth, width), -1, 1))
    decay = d.tensor(0, (batch, steps, shared * d.pick(1, depth)), -2, 0)
    rate = d.tensor(0, (batch, steps, d.pick(1, shared)), 0, 1)
    gates = decay if "gated" in rule else None, rate if "delta" in rule else None
    options = {"update_rule": rule, "q_num_heads": heads, "kv_num_heads": shared}
    return d.node(*operands, past, *gates, outputs=2, scale=d.maybe(0.5), **options)


@recipe("RotaryEmbedding")
@recipe("RotaryEmbedding", MS)
def rotary_embedding(d):
    (batch, heads, steps, half), rest = (d.size(4) for _ in range(4)), d.pick(0, 2)
    x = d.tensor(0, (batch, heads, steps, 2 * half + rest))
    x, positions = d.pick(x, _heads(x)), d.values("i8", (batch, steps), 0, 8)
    options = {"num_heads": heads, "rotary_embedding_dim": 2 * half if rest else None}
    angles = d.tensor(0, (2, 9, half), -1, 1)
    if d.schema.domain:
        return d.node(x, d.pick(positions, d.values("i8", [1], 0, 4)), *angles, **options)
    return d.node(x, *d.pick((*angles, positions), angles[:, positions]), **options)


def padding_mask(d, batch, queries, keys):
    """Each form that ONNX Runtime's operators take, with at times a row wholly masked."""
    d.unit = 100 if d.type(0) == np.float32 else 1  # A score beside -10000 keeps three decimals.
    ends = d.values("i4", [batch], 0 if d.flag() else 1, keys)
    flags = [d.values("i4", shape, 0, 1) for shape in ((batch, keys), (batch, queries, keys))]
    return d.pick(None, ends, np.concatenate([ends, ends // 2]), *flags)


def _masking(d):
    return {"scale": d.maybe(0.25), "mask_filter_value": d.pick(None, -100.0, -3.4e38)}


@recipe("Attention", MS)
def self_attention(d):
    batch, steps, heads, depth, width, old = (d.size(4) for _ in range(6))
    old, options = old * d.flag(), _masking(d)
    sizes = [heads * depth] * 2 + [heads * (depth if old else d.pick(depth, width))]
    inputs = d.tensor(0, (batch, steps, 6), -1, 1), d.tensor(1, (6, sum(sizes)), -1, 1)
    past = d.tensor(4, (2, batch, heads, old, depth)) if old else None
    bias = d.tensor(5, (d.pick(1, batch), d.pick(1, heads), steps, steps + old))
    rest = padding_mask(d, batch, steps, steps + old), past, None if old else d.maybe(bias)
    options |= {"num_heads": heads, "qkv_hidden_sizes": sizes, "outputs": 1 + bool(old)}
    return d.node(*inputs, d.tensor(2, [sum(sizes)], -1, 1), *rest, **options)


@recipe("MultiHeadAttention", MS)
def multi_head_attention(d):
    batch, queries, keys, heads, depth, old = (d.size(4) for _ in range(6))
    old, keys = old * d.flag(), d.pick(queries, keys)
    query, key, value = (
        d.tensor(0, (batch, heads, n, depth), -2, 2) for n in (queries, keys, keys)
    )
    pair = (_heads(key), _heads(value)) if old or d.flag() else (key, value)
    bias = d.maybe(d.tensor(0, [3 * heads * depth], -1, 1))
    scores = d.maybe(d.tensor(0, (d.pick(1, batch), d.pick(1, heads), queries, keys + old)))
    past = d.tensor(0, (2, batch, heads, old, depth)) if old else ()
    inputs = _heads(query), *pair, bias, padding_mask(d, batch, queries, keys + old), scores, *past
    return d.node(*inputs, num_heads=heads, outputs=3 if old else 1, **_masking(d))


@recipe("GroupQueryAttention", MS)
def group_query_attention(d):
    shared, depth, phase = d.size(2), 16, d.pick("prompt", "token", "later prompt")
    heads, batch = shared * d.pick(1, 2), 1 if phase == "later prompt" else d.size(3)
    steps, old = 1 if phase == "token" else d.between(2, 5), 0 if phase == "prompt" else d.size(4)
    parts = [d.tensor(0, (batch, steps, n * depth), -1, 1) for n in (heads, shared, shared)]
    parts = d.pick(parts, [np.concatenate(parts, 2), None, None])
    total = old + steps
    lengths = d.values("i4", [batch], total - 1 if phase == "later prompt" else 1, total - 1)
    lengths[0] = total - 1
    past = d.tensor(0, (2, batch, shared, old, depth)) if old else (None, None)
    rotation = [None] * 3
    if rotates := d.pick(0, 1):
        positions = d.maybe(d.values("i8", (batch, steps), 0, 4))
        rotation = [*d.tensor(0, (2, 12, depth // 2), -1, 1), positions]
    bias = d.maybe(d.tensor(0, (d.pick(1, batch), d.pick(1, heads), steps, total)))
    options = {"num_heads": heads, "kv_num_heads": shared, "do_rotary": rotates, "outputs": 3}
    options |= {"scale": d.maybe(0.5), "softcap": d.maybe(2.0), "local_window_size": d.maybe(2)}
    return d.node(*parts, *past, lengths, np.array(total, "i4"), *rotation, bias, **options)
