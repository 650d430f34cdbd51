import numpy as np
import pytest

import backend_core as bc
from backend_core.frontend.imported import Control, Expansion, ImportedGraph, Operation
from backend_core.frontend.specialization import specialize
from backend_core.optimizer.passes.folding import Folding

X = np.arange(6, dtype=np.float32)
OPEN = bc.TensorSpec(None, np.dtype(np.float32))


def op(text, lower):
    """`op("y = Type a b", ...)`, named after its first output."""
    outputs, (kind, *inputs) = (part.split() for part in text.split("="))
    return Operation(outputs[0], kind, tuple(inputs), tuple(outputs), lower)


def imported(*operations, **constants):
    tensors = {name: bc.Network().constant(value) for name, value in constants.items()}
    return ImportedGraph({}, {"y": OPEN}, operations, tensors)


def head(node):
    return node.network.slice_axis(node.input(0), 0, 0, int(node.value(1).item()))


def double(node):
    return node.network.multiply(node.input(0), 2)


def total(node):
    return node.network.reduce(node.input(0), "sum")


@pytest.fixture
def specialized(runtime):
    """Takes these arrays as inputs. `specialized.evaluated` counts the layers evaluated."""
    with runtime.select(["ref"]) as selection:

        def specialized(imported, *, known=True, limits=None, **values):
            values = {name: np.asarray(value) for name, value in values.items()}
            infos = {name: bc.TensorInfo(x.shape, x.dtype) for name, x in values.items()}
            folding = Folding(selection._session.backends, limits := limits or bc.Limits())

            def evaluate(layer):
                specialized.evaluated += 1
                return folding.fold(layer)

            fold = folding.fold_keeping_quantized
            return specialize(imported, infos, values if known else {}, fold, evaluate, limits)

        specialized.evaluated = 0
        yield specialized


HALVES = op("m = Double n", double), op("y = Head x m", head)


def test_constants_fold_and_decide_nothing(specialized):
    stage = specialized(imported(*HALVES, n=2), x=X)
    assert [layer.type for layer in stage.network] == ["Slice"]
    assert (stage.network.outputs["y"].shape, tuple(stage.static_inputs), stage.rest) == (
        (4,),
        (),
        None,
    )


def test_a_shape_from_an_input_keys_the_plan(specialized):
    stage = specialized(imported(*HALVES), x=X, n=2)
    assert [layer.type for layer in stage.network] == ["Slice"]
    assert (stage.network.outputs["y"].shape, tuple(stage.static_inputs), stage.rest) == (
        (4,),
        ("n",),
        None,
    )


def test_without_values_the_model_is_cut_there(specialized):
    stage = specialized(imported(*HALVES), known=False, x=X, n=2)
    assert (list(stage.network.outputs), list(stage.rest.inputs)) == (["m"], ["x", "m"])


@pytest.mark.parametrize(
    ("lower", "n"),
    [(total, [1, 0, 1]), (double, [[1]]), (double, 1.0)],
    ids=["a summary", "a matrix", "a float"],
)
def test_a_size_from_data_keys_the_next_stage_and_not_this_one(lower, n, specialized):
    first = specialized(imported(op("m = Count n", lower), HALVES[1]), x=X, n=n)
    assert (tuple(first.static_inputs), list(first.network.outputs)) == ((), ["m"])
    second = specialized(first.rest, x=X, m=2)
    assert (tuple(second.static_inputs), second.network.outputs["y"].shape, second.rest) == (
        ("m",),
        (2,),
        None,
    )


def test_a_stage_holds_all_that_does_not_wait(specialized):
    join = op("y = Join part other c", lambda node: node.network.concat(node.inputs, 0))
    operations = op("m = Sum n", total), op("part = Head x m", head), op("other = Twice x", double)
    stage = specialized(imported(*operations, join, c=[1.0]), x=X, n=[1, 1])
    assert set(stage.network.outputs) == {"m", "other"}
    assert [operation.name for operation in stage.rest.operations] == ["part", "y"]
    assert list(stage.rest.constants) == ["c"]


def test_asking_whether_a_value_is_constant_decides_nothing(specialized):
    seen = []

    def ask(node):
        seen.extend(node.constant(index) for index in range(4))
        return node.input(0)

    def real(node):
        labelled = node.network.constant([4], np.int8, bc.Quantization(0.5))
        return node.network.dequantize(labelled)

    stage = specialized(imported(HALVES[0], op("d = Real", real), op("y = Ask n m d", ask)), n=2)
    assert seen == [None, None, [2.0], None]
    assert tuple(stage.static_inputs) == ()


def test_each_layer_is_evaluated_once_however_often_it_is_needed(specialized):
    operations = []
    for step in range(50):
        operations.append(op(f"n{step + 1} = Same n{step}", lambda n: n.network.add(n.input(0), 0)))
        operations.append(op(f"x{step + 1} = Head x{step} n{step + 1}", head))
    stage = specialized(imported(*operations, op("y = Twice x50", double)), x0=X, n0=3)
    assert (stage.network.outputs["y"].shape, specialized.evaluated) == ((3,), 50)


def test_an_expansion_takes_the_operation_s_place(specialized):
    def expand(node):
        inner = Operation("inner", "Head", ("t", "k"), ("y",), head, origin=node.name)
        return Expansion([inner], {"t": double(node), "k": node.network.constant(5)})

    network = specialized(imported(op("y = Function x", expand)), x=X).network
    assert [(layer.type, layer.origins) for layer in network] == [
        ("Binary", ("y",)),
        ("Slice", ("y",)),
    ]
    assert network.outputs["y"].shape == (5,)


def test_a_control_comes_between_two_stages(specialized):
    control = Control(lambda arguments, run: arguments[:1], [OPEN])
    loop = op("u = Loop t c", lambda node: control)
    stage = specialized(
        imported(op("t = Twice x", double), loop, op("y = Twice u", double), c=1), x=X
    )
    assert stage.controls == [(loop, control)]
    assert (list(stage.network.outputs), list(stage.constants)) == (["t"], ["c"])
    assert list(stage.rest.inputs) == ["u"]


def test_refusals_are_gathered(specialized):
    def refuse(node):
        raise bc.UnsupportedLayerError("no")

    operations = op("a = A x", refuse), op("b = B x", refuse), op("y = Twice a", double)
    with pytest.raises(bc.UnsupportedLayerError) as raised:
        specialized(imported(*operations), x=X)
    assert str(raised.value) == "node 'a' (A): no\nnode 'b' (B): no"


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (op("y = Twice z", double), "node 'y'.*'z', which nothing before it defines"),
        (op("y = Odd x", lambda node: node.attributes["size"]), "node 'y'.*malformed.*size"),
        (op("y = Odd x", lambda node: node.input(1)), "node 'y'.*input 1 is missing"),
        (op("z y = Twice x", double), "output 'y'"),
        (op("y = Odd x", lambda n: n.network.reshape(n.input(0), [6] + [1] * 70)), "71 axes"),
    ],
)
def test_a_fault_names_its_place(operation, message, specialized):
    with pytest.raises(bc.ModelError, match=message):
        specialized(imported(operation), x=X)


def through(shape):
    def lower(node):
        wide = node.network.broadcast_to(node.input(0), shape)
        return node.network.reduce(wide, "sum")

    return op("y = Wide x", lower)


def endless(node):
    return Expansion([op("y = Again x", endless)])


@pytest.mark.parametrize(
    ("operation", "limit"),
    [
        (through((1000, 6)), "tensor_bytes"),
        (through((0, 1000, 6)), "tensor_bytes"),
        (op("y = Again x", endless), "expanded_nodes"),
        (op("y = Many x", lambda node: [double(node) for _ in range(101)]), "layers"),
    ],
)
def test_limits(operation, limit, specialized):
    with pytest.raises(bc.LimitError, match=f"{limit}=100"):
        specialized(imported(operation), limits=bc.Limits(**{limit: 100}), x=X)
