"""Every tile of the GPU's convolution, matmul and attention kernels, against `ref`.

The conformance cases only meet the tiles that this device ranks first.
"""

from dataclasses import asdict, replace

import numpy as np
import onnx
import pytest

import backend_core as bc
from backend_core.testing import check_agreement
from backend_core.testing.cases.case import Case
from backend_core.testing.cases.linear import convolve, matmul, multiply
from backends.cl.codegen.kernel import KernelBuilder
from backends.cl.codegen.launch import DoesNotFit
from backends.cl.compiler import dispatch, lowering
from backends.cl.compiler.rewrites import grouped_convolution, heads, stems
from backends.cl.runtime.device import CLDevice
from backends.cl.workloads.gpu import costs, warpgroup_gemm
from backends.cl.workloads.gpu import run_time_weights as packing
from tests.backends.cl.families import noise_for

LAST = "channels_last"


def window(net):
    """Neither rows, depth nor columns fill a tile, and the columns end inside a panel."""
    return convolve(net, net.image((2, 48, 13, 11), LAST), 72, (3, 3), LAST, padding=1)


def residual(net):
    """The epilogue loads a tensor of the output's size, and one with a value for each row."""
    y = net.add(matmul(net, (3, 110, 136), (136, 200)), net.data((3, 110, 200)))
    return net.multiply(y, net.data((3, 110, 1)))


def gathered(net):
    return convolve(net, net.image((1, 3, 19, 21), "channels_first"), 37, (5, 5), strides=2)


def run_time_weights(net):
    return matmul(net, (2, 21, 70), (2, 70, 35), constant=False, bias=False)


def run_time_keys(net):
    """The second operand is transposed, and shared along one of the batch axes."""
    return matmul(net, (2, 3, 37, 40), (3, 75, 40), constant=False, transpose_b=True)


def depthwise(net):
    x = net.image((2, 40, 11, 9), LAST)
    return convolve(net, x, 40, (3, 3), LAST, groups=40, strides=(2, 1), padding=1)


def separable(net):
    return convolve(net, net.relu(depthwise(net)), 44, (1, 1), LAST)


def normalized(net):
    y = net.add(matmul(net, (3, 7, 72), (72, 96)), net.data((3, 7, 96)))
    affine = (net.data((96,), constant=True) for _ in range(2))
    return net.apply(bc.layers.LayerNormalization(), y, *affine)


def attention(net):
    query, key = net.data((2, 37, 40)), net.data((2, 75, 40))
    mask = net.constant(np.triu(np.full((37, 75), -np.inf), 30), net.type)
    return net.attention(query, key, net.data((2, 75, 24)), mask, scale=0.2)


def padding_mask(net):
    operands = (net.data((2, length, 64)) for length in (20, 70, 70))
    return net.attention(*operands, net.data((2, 1, 70)), scale=0.2)


def bias_in_pairs(net):
    operands = (net.data((2, length, 24)) for length in (20, 70, 70))
    return net.attention(*operands, net.data((20, 70)), scale=0.2)


def no_mask(net):
    return net.attention(*(net.data((2, length, 24)) for length in (20, 70, 70)), scale=0.2)


def gated(net):
    x = net.multiply(net.image((2, 40, 11, 9), LAST), net.image((2, 40, 1, 1), LAST))
    return convolve(net, net.relu(x), 44, (1, 1), LAST)


def long_row(net):
    """The depth ends inside its second tile, and the columns take several passes."""
    return matmul(net, (1, 1, 2056), (2056, 301))


def two_rows(net):
    return matmul(net, (2, 264), (37, 264), transpose_b=True, bias=False)


def normalized_row(net):
    rms = bc.layers.LayerNormalization(rms=True)
    x = net.apply(rms, net.data((1, 2056)), net.data((2056,), constant=True))
    return multiply(net, x, (2056, 21))


def gated_row(net):
    gate, up = net.split(net.data((1, 528)), 2, 1)
    y = multiply(net, net.multiply(net.activation(gate, "sigmoid"), up), (264, 40))
    return net.add(y, net.data((1, 40)))


def packed_row(net, x=None, outputs=301):
    """4-bit weights with zero points, by a row that ends inside its second tile."""
    x = net.data((1, 2112)) if x is None else x
    blocks = x.shape[-1] // 64
    codes = net.data((outputs, 32 * blocks), (0, 255), "uint8", constant=True)
    scales = net.data((outputs, blocks), (-0.005, 0.005), constant=True)
    zeros = net.data((outputs, blocks), (0, 15), "uint8", constant=True)
    return net.apply(bc.layers.BlockQuantizedMatMul(4, 64), x, codes, scales, zeros)


def large_packed_rows(net):
    """Before they are normalized, the data times the gain are beyond float16."""
    gain = net.data((576,), (2, 4), constant=True)
    x = net.apply(bc.layers.LayerNormalization(rms=True), net.data((3, 576), (-6e4, 6e4)), gain)
    return packed_row(net, x, 19)


def trials(name, tiles, recipe, kind, quick=0):
    for index, tile in enumerate(tiles):
        variant = tile if isinstance(tile, dict) else asdict(tile)
        label = "-".join([name, recipe.__name__, kind, "x".join(map(str, variant.values()))])
        marks = () if index < quick else pytest.mark.long
        yield pytest.param(name, variant, recipe, kind, id=label, marks=marks)


GATHERING = [tile for tile in costs.TENSOR if tile.can_gather]
PERSISTENT = sorted(costs.TABLES["persistent"], key=lambda tile: -tile.teams)
QUERIES = [
    {"threads_m": threads_m, "item_rows": rows} for threads_m, rows in ((8, 1), (16, 2), (16, 4))
]
WARPS = [
    {"threads_m": threads_m, "item_rows": rows, "key_blocks": blocks}
    for threads_m, rows, blocks in ((1, 1, 4), (4, 1, 8), (4, 2, 8))
]
WHOLE_ROWS = [{"blocks": 4, "steps": 6}, {"blocks": 2, "steps": 1}]
TEAMS = [{"lanes": lanes, "teams": teams} for lanes, teams in ((32, 8), (16, 4), (1, 1))]
BY_WARPS = [TEAMS[0] | {"by_warps": 1}, *TEAMS]
TRIALS = [
    *trials("gpu_rows", BY_WARPS, packed_row, "float16", quick=1),
    *trials("gpu_rows_with_prologue", BY_WARPS, large_packed_rows, "float16"),
    *trials("gpu_rows", TEAMS, long_row, "float16", quick=1),
    *trials("gpu_rows", TEAMS, two_rows, "float32"),
    *trials("gpu_rows_with_prologue", TEAMS, normalized_row, "float32", quick=1),
    *trials("gpu_rows_with_prologue", TEAMS, gated_row, "float16"),
    *trials("gpu_gemm", costs.PORTABLE, window, "float32", quick=1),
    *trials("gpu_gemm", costs.PORTABLE, gathered, "quint8"),
    *trials("gpu_gemm", costs.PORTABLE, run_time_weights, "float32"),
    *trials("gpu_separable", costs.TABLES["portable_separable"], separable, "float32", quick=1),
    *trials("gpu_attention", QUERIES, attention, "float32"),
    *trials("tensor_gemm", costs.TENSOR, window, "float16", quick=1),
    *trials("tensor_gemm", costs.TENSOR, window, "qint8"),
    *trials("tensor_gemm", GATHERING, gathered, "float16"),
    *trials("tensor_gemm", GATHERING, gathered, "qint8"),
    *trials("packing_gemm", costs.TENSOR, run_time_keys, "float16", quick=1),
    *trials("packing_gemm", GATHERING, run_time_weights, "float16", quick=1),
    *trials("warpgroup_gemm", costs.WARPGROUP, window, "float16", quick=1),
    *trials("warpgroup_gemm", costs.WARPGROUP, window, "qint8"),
    *trials("warpgroup_gemm", list(costs.WARPGROUP)[::4], residual, "float16"),
    *trials("gpu_separable", costs.TABLES["tensor_separable"], separable, "float16"),
    *trials("normalized_matmul", WHOLE_ROWS, normalized, "float16", quick=1),
    *trials("tensor_attention", WARPS, attention, "float16", quick=1),
    *trials("tensor_attention", WARPS[:2], padding_mask, "float16"),
    *trials("tensor_attention", WARPS[:2], bias_in_pairs, "float16"),
    *trials("tensor_attention", WARPS[:2], no_mask, "float16"),
    *trials("prologue_gemm", costs.TABLES["portable_prologue"], gated, "float32"),
    *trials("prologue_gemm", costs.TABLES["tensor_prologue"], gated, "float16", quick=1),
    *trials("prologue_gemm", costs.TABLES["warpgroup_prologue"], gated, "float16"),
]


@pytest.fixture(scope="module")
def tensor_schedule(runtime):
    """The real instructions where the device has them, and else their emulation."""
    network, options = case_of(gathered, "float32").network(), {"cl": {"schedule": "tensor_cores"}}
    try:
        bc.load(network, ["cl"], options, runtime=runtime).close()
    except bc.OptionError as error:
        if "has no usable tensor cores" not in str(error):
            raise
        return "emulated_tensor_cores"
    return "tensor_cores"


@pytest.fixture
def origins(monkeypatch):
    """The tile or index from which each launch counts, when every tensor is taken to be large."""
    found, integers = [], KernelBuilder.integers

    def recording(kernel, **values):
        found.extend(value for name, value in values.items() if name == "origin")
        integers(kernel, **values)

    monkeypatch.setattr(lowering, "_FITS_IN_CACHE_BYTES", 0)
    monkeypatch.setattr(KernelBuilder, "integers", recording)
    return found


def case_of(recipe, kind):
    return Case("tile", recipe.__name__, kind, True, recipe)


def outputs(case, runtime, **options):
    """From `cl`, and from `ref`."""
    network, inputs = case.network(), case.inputs()
    with (
        bc.load(network, ["cl"], {"cl": options}, runtime=runtime) as model,
        bc.load(network, ["ref"], passes=False, runtime=runtime) as reference,
    ):
        return model.run(inputs)["y0"], reference.run(inputs)["y0"]


def assert_agrees(case, runtime, **options):
    quantization = case.network().outputs["y0"].quantization
    actual, expected = outputs(case, runtime, **options)
    verdict = check_agreement(actual, expected, case.tolerances()["y0"], quantization)
    assert verdict, verdict


@pytest.mark.parametrize(("name", "variant", "recipe", "kind"), TRIALS)
def test_tile(runtime, tensor_schedule, monkeypatch, name, variant, recipe, kind):
    used = []

    def only_that(op):
        stages = [(stage.anchor, stage.epilogue) for stage in op.chain]
        entries = dispatch.absorbers(stages, op.target) + dispatch.candidates(op.layer, op.target)
        if {"lines", "stages"} <= set(variant) and not op.target.warpgroups:
            pytest.skip("this GPU has no warpgroups")
        if not (named := [entry for entry in entries if entry.name == name]):
            return usual(op)
        try:
            named[0].create(op, **variant)
        except DoesNotFit as error:
            pytest.skip(f"not for this device: {error}")
        used.append(op)
        return iter([(named[0], variant)])

    usual = dispatch.choices
    monkeypatch.setattr(dispatch, "choices", only_that)
    tensor = name.startswith(("tensor", "warpgroup")) or kind == "float16"
    assert_agrees(case_of(recipe, kind), runtime, schedule=tensor_schedule if tensor else "gpu")
    assert used


@pytest.mark.parametrize(
    ("name", "variant", "recipe", "kind"),
    [
        *trials("warpgroup_gemm", PERSISTENT, residual, "float16", quick=1),
        *trials("warpgroup_gemm", PERSISTENT, window, "qint8"),
    ],
)
def test_one_work_group_takes_every_tile(
    runtime, tensor_schedule, monkeypatch, name, variant, recipe, kind
):
    def one_unit(*arguments):
        target = usual(*arguments)
        return replace(target, device=replace(target.device, compute_units=1))

    usual = CLDevice.target
    monkeypatch.setattr(CLDevice, "target", one_unit)
    test_tile(runtime, tensor_schedule, monkeypatch, name, variant, recipe, kind)


@pytest.mark.parametrize(
    ("name", "variant", "recipe", "kind"),
    [
        *trials("gpu_depthwise", [{"lines": 2, "span": 2, "width": 4}], depthwise, "float32", 1),
        *trials("gpu_gemm", list(costs.PORTABLE)[:2], run_time_weights, "float32", quick=1),
        *trials("tensor_gemm", GATHERING[:1], window, "qint8"),
        *trials("warpgroup_gemm", [*list(costs.WARPGROUP)[:1], PERSISTENT[0]], residual, "float16"),
    ],
)
def test_backwards(runtime, tensor_schedule, monkeypatch, origins, name, variant, recipe, kind):
    test_tile(runtime, tensor_schedule, monkeypatch, name, variant, recipe, kind)
    assert any(origins)


def test_large_products_take_turns_in_their_direction(runtime, origins):
    def chain(net):
        y = net.data((70, 32))
        for _ in range(3):
            y = net.relu(multiply(net, y, (32, 32)))
        return y

    assert_agrees(case_of(chain, "float32"), runtime, schedule="gpu")
    assert [bool(origin) for origin in origins] == [True, False, True]


@pytest.mark.long
@pytest.mark.parametrize("recipe", [window, separable, attention])
@pytest.mark.parametrize("limit", [64, 1])
def test_small_work_groups(runtime, recipe, limit):
    assert_agrees(case_of(recipe, "float32"), runtime, schedule="gpu", max_work_group=limit)


@pytest.mark.long
@pytest.mark.parametrize("recipe", [window, gathered])
@pytest.mark.parametrize("option", ["tf32", "fp16"])
def test_float32_on_tensor_cores(runtime, tensor_schedule, recipe, option):
    """Both round the operands to 11 bits, which shows, but only a little."""
    case = case_of(recipe, "float32")
    actual, expected = outputs(case, runtime, schedule=tensor_schedule, **{option: True})
    assert 2e-5 < np.abs(actual - expected).max() / np.abs(expected).max() < 2e-3


@pytest.mark.long
@pytest.mark.parametrize(
    ("layout", "channels", "strides"),
    [
        ("channels_first", 3, (2, 2)),
        (LAST, 3, (2, 1)),
        (LAST, 6, (2, 2)),
        ("channels_first", 3, (1, 2, 2)),
        (LAST, 2, (2, 1, 3)),
        ("channels_first", 4, (2,)),
    ],
)
def test_an_image_is_packed_for_tensor_cores(
    runtime, tensor_schedule, monkeypatch, launched, layout, channels, strides
):
    def stem(net):
        axes = slice(-len(strides), None)
        x = net.image((2, channels, *(4, 13, 11)[axes]), layout)
        padding = [(0, 1), (1, 0), (1, 2)][axes]
        return convolve(net, x, 16, (2, 3, 5)[axes], layout, strides=strides, padding=padding)

    monkeypatch.setattr(stems, "_FEWEST_PRODUCTS", 0)
    assert_agrees(case_of(stem, "float16"), runtime, schedule=tensor_schedule)
    assert launched[0] == "gpu_tensor_pixels"


@pytest.mark.parametrize(
    ("layout", "groups", "channels", "outputs", "kind"),
    [
        ("channels_first", 8, 4, 4, "float16"),
        pytest.param(LAST, 12, 2, 3, "float16", marks=pytest.mark.long),
        pytest.param(LAST, 8, 4, 2, "qint8", marks=pytest.mark.long),
    ],
)
def test_narrow_groups_are_joined(
    runtime, tensor_schedule, monkeypatch, layout, groups, channels, outputs, kind
):
    def grouped(net):
        x = net.image((2, groups * channels, 7, 6), layout)
        return convolve(net, x, groups * outputs, (3, 3), layout, groups, padding=1)

    def most_groups(tiles, sizes, target):
        offered.append(sizes.parts)
        return -sizes.parts

    offered = []
    monkeypatch.setattr(grouped_convolution, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(grouped_convolution, "best_time", most_groups)
    assert_agrees(case_of(grouped, kind), runtime, schedule=tensor_schedule)
    assert 1 < max(offered) < groups


@pytest.mark.parametrize(
    ("depth", "width"),
    [(12, 20), *(pytest.param(*x, marks=pytest.mark.long) for x in [(36, 8), (8, 5)])],
)
def test_heads_are_padded_for_tensor_cores(
    runtime, tensor_schedule, monkeypatch, launched, depth, width
):
    def ragged(net):
        query, key, value = (
            net.data((2, 20, depth)),
            net.data((2, 37, depth)),
            net.data((37, width)),
        )
        return net.attention(query, key, value, net.data((20, 37)), scale=0.2)

    monkeypatch.setattr(heads, "_FEWEST_PRODUCTS", 0)
    assert_agrees(case_of(ragged, "float16"), runtime, schedule=tensor_schedule)
    assert "gpu_tensor_attention" in launched


@pytest.mark.long
@pytest.mark.parametrize("staged", [False, True])
def test_packed_operands_follow_symbolic_sizes(
    runtime, tensor_schedule, monkeypatch, launched, staged
):
    """Small integers keep every sum exact in float16. The launches are enough to be merged."""
    tile = next(x for x in costs.TENSOR if bool(x.stages) == staged and x.items <= 128)
    monkeypatch.setattr(packing, "ranked", lambda *_: [tile])
    monkeypatch.setattr(packing, "best_time", lambda *_: np.inf)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    m (float16[2, n, 40] x, float16[2, 40, 40] w) => (float16[2, n, n] y) {
        v = Neg(w)
        a = MatMul(x, v)
        b = Transpose<perm = [0, 2, 1]>(a)
        y = MatMul(x, b)
    }""")
    random, options = np.random.default_rng(0), {"cl": {"schedule": tensor_schedule}}
    with bc.load(model, ["cl"], options, passes=False, runtime=runtime) as loaded:
        for rows in (50, 37, 70, 33, 50):
            x, w = random.integers(-1, 2, (2, rows, 40)), random.integers(-1, 2, (2, 40, 40))
            actual = loaded.run({"x": x.astype(np.float16), "w": w.astype(np.float16)})["y"]
            np.testing.assert_array_equal(actual, x @ (x @ -w).swapaxes(1, 2))
    assert "gpu_tensor_fragments" in launched


@pytest.mark.long
@pytest.mark.parametrize("teams", [1, 2])
def test_persistent_warpgroups_follow_symbolic_rows(
    runtime, tensor_schedule, monkeypatch, launched, origins, teams
):
    """Small integers keep every sum exact in float16. Three products are enough to be merged."""
    tile = next(x for x in PERSISTENT if x.teams == teams and x.threads_m == 1)
    monkeypatch.setattr(warpgroup_gemm, "ranked", lambda *_: [tile])
    monkeypatch.setattr(warpgroup_gemm, "estimate", lambda other, *_: other is not tile)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    m (float16[n, 72] x) => (float16[n, 72] y) {
        a = MatMul(x, w)
        b = MatMul(a, w)
        y = MatMul(b, w)
    }""")
    random, options = np.random.default_rng(0), {"cl": {"schedule": tensor_schedule}}
    weights = random.choice([-1, 0, 1], (72, 72), p=[0.1, 0.8, 0.1])
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float16), "w"))
    most = 40_000 if tensor_schedule == "tensor_cores" else 700
    with bc.load(model, ["cl"], options, passes=False, runtime=runtime) as loaded:
        for rows in (300, 200, 333, most, 65, 300):
            x = random.integers(-2, 3, (rows, 72))
            actual = loaded.run({"x": x.astype(np.float16)})["y"]
            np.testing.assert_array_equal(actual, x @ np.linalg.matrix_power(weights, 3))
    if "gpu_warpgroup_persistent" not in launched:
        pytest.skip("this device cannot run the tile")


@pytest.mark.parametrize(
    ("kind", "head", "kernel"),
    [
        ("float16", 16, "gpu_tensor_attention"),
        ("float32", 16, "gpu_attention"),
        pytest.param("float32", 7, "gpu_attention", marks=pytest.mark.long),
    ],
)
def test_pytorchs_guard_is_inside_attention(on_cl, tensor_schedule, launched, kind, head, kernel):
    shapes = {
        "q": (2, 4, 19, head),
        "k": (2, 2, 37, head),
        "v": (2, 2, 37, head),
        "m": (2, 1, 19, 37),
    }
    net = bc.Network()
    operands = (net.input(name, shape, kind) for name, shape in shapes.items())
    net.output("y", net.apply(bc.layers.GroupedQueryAttention(0.2, nan_as_zero=True), *operands))
    inputs = noise_for(net)
    inputs["m"][:, 0, 3], inputs["m"][0, 0, 18, 5] = -np.inf, np.nan
    inputs["v"][1, 1, 36, 2] = np.inf
    y = on_cl(net, inputs, schedule=tensor_schedule)["y"]
    assert launched == [kernel]
    assert not y[0, :, [3, 18]].any()
    assert np.argwhere(y[1, :, 3] != 0).tolist() == [[2, 2], [3, 2]]
