"""Branches, loops, composites and resource variables."""

import numpy as np
import pytest

import backend_core as bc

from .building import Draw, Graph, LiteRT, assert_same, build, check, const, given, out, single


def handle(graph, name="total"):
    return graph.add("VAR_HANDLE", [], out("resource"), "VarHandle", container="", sharedName=name)


def accumulate(graph, x, variable=None):
    variable = variable or handle(graph)
    held = graph.add("READ_VARIABLE", [variable], out(shape=(3,)))
    total = graph.add("ADD", [held, x], out(shape=(3,)), "Add")
    graph.add("ASSIGN_VARIABLE", [variable, total], [])
    return total


def initializer(computed=False):
    graph, start = Graph(), const([1.0, 2, 3])
    start = graph.add("NEG", [start], out(shape=(3,))) if computed else start
    graph.add("ASSIGN_VARIABLE", [handle(graph), start], [])
    return graph


def branch(name, *more):
    x = out(shape=(3,))
    graph = Graph([x])
    graph.add(name, [x, *more], out(shape=(3,)), *[name.title()] * len(more))
    return graph


def below(limit, *carried):
    count = out("int32")
    graph = Graph([count, *carried])
    graph.add("LESS", [count, const(limit)], out("bool"))
    return graph


def counting(*carried):
    count = out("int32")
    graph = Graph([count, *carried])
    return graph, graph.add("ADD", [count, const(1)], out("int32"), "Add")


def loop(graph, inputs, outputs, test=1, body=2):
    graph.add("WHILE", inputs, outputs, "While", condSubgraphIndex=test, bodySubgraphIndex=body)
    return graph


def test_if_follows_a_computed_condition(runtime):
    main, x = Graph(), given([1.0, -2, 3])
    total = main.add("SUM", [x, const([0])], out(), "Reducer")
    flag = main.add("GREATER", [total, const(0.0)], out("bool"))
    chosen = main.add(
        "IF", [flag, x], out(shape=(3,)), "If", thenSubgraphIndex=1, elseSubgraphIndex=2
    )
    main.add("ABS", [chosen], out(shape=(3,)))
    data = build(main, branch("MUL", const(3.0)), branch("ADD", const(1.0)))
    with bc.load(data, backends=["ref"], runtime=runtime) as model:
        for sign in (1, -1, 1):
            feed = {name: sign * value for name, value in main.feed.items()}
            assert_same(model.run(feed), LiteRT(data).run(feed))


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_while_with_weights_that_go_round(runtime, trips):
    draw, x, weights = Draw(), out(shape=(2, 4)), out(shape=(4, 4))
    body, count = counting(x, weights)
    y = body.add("FULLY_CONNECTED", [x, weights, None], out(shape=(2, 4)), "FullyConnected")
    outputs = [out("int32"), out(shape=(2, 4)), out(shape=(4, 4))]
    main = loop(Graph(), [const(0), draw.floats(2, 4), draw.weights(4, 4)], outputs)
    test = below(trips, out(shape=(2, 4)), out(shape=(4, 4)))
    check(runtime, main, test, body.returning(count, y, weights), runs=2)


def test_while_whose_value_grows(runtime):
    def growing():
        return out(shape=(1,), shapeSignature=[-1])

    body, count = counting(x := growing())
    longer = body.add("CONCATENATION", [x, x], growing(), "Concatenation")
    main = loop(Graph(), [given(0), given([2.0])], [out("int32"), growing()])
    main.add("NEG", [main.outputs[1]], growing())
    check(runtime, main, below(3, growing()), body.returning(count, longer))


def test_endless_loop_meets_its_limit(runtime):
    count = out("int32")
    main = loop(Graph(), [given(0)], [out("int32")])
    data = build(main, below(1), Graph([count]).returning(count))
    model = bc.load(data, backends=["ref"], runtime=runtime, limits=bc.Limits(loop_trips=9))
    with pytest.raises(bc.LimitError, match="loop_trips=9"):
        model.run(main.feed)


@pytest.mark.parametrize("computed", [False, True])
def test_resource_variable(runtime, computed):
    main = Graph()
    main.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    main.returning(accumulate(main, given([10.0, 20, 30])))
    check(runtime, main, initializer(computed), runs=3)
    with bc.load(build(main, initializer(computed)), backends=["ref"], runtime=runtime) as model:
        first = model.run(main.feed)
        model.state.reset()
        assert_same(model.run(main.feed), first)


def test_variable_in_one_branch(runtime):
    main, then = Graph(), Graph([x := out(shape=(3,))])
    then.returning(accumulate(then, x))
    main.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=3)
    operands = [given(True, name="flag"), given([1.0, 1, 1], name="x")]
    y = main.add("IF", operands, out(shape=(3,)), "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    main.returning(y, main.add("READ_VARIABLE", [handle(main)], out(shape=(3,))))
    data = build(main, then, branch("NEG"), initializer())
    with bc.load(data, backends=["ref"], runtime=runtime) as model:
        litert = LiteRT(data)
        for flag in (True, False, True):
            feed = {**main.feed, "flag": np.array(flag)}
            assert_same(model.run(feed), litert.run(feed))


def test_handle_passed_round_a_loop(runtime):
    body, count = counting(passed := out("resource"))
    accumulate(body, const([1.0, 10, 100]), passed)
    main = Graph()
    main.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=3)
    loop(main, [given(0), handle(main)], [out("int32"), returned := out("resource")])
    main.add("READ_VARIABLE", [returned], out(shape=(3,), name="y"))
    data = build(main, below(2, out("resource")), body.returning(count, passed), initializer())
    with bc.load(data, backends=["ref"], runtime=runtime) as model:
        assert model.run(main.feed)["y"].tolist() == [3, 22, 203]
        assert model.run(main.feed)["y"].tolist() == [5, 42, 403]


def test_composite_runs_its_decomposition(runtime):
    operands, fields = [given([1.0, -2, 3])], {"decompositionSubgraphIndex": 1}
    main = single("STABLEHLO_COMPOSITE", operands, out(name="y"), "StableHLOComposite", **fields)
    model = bc.load(build(main, branch("NEG")), backends=["ref"], runtime=runtime)
    assert model.run(main.feed)["y"].tolist() == [-1, 2, -3]


def calls(first, second):
    graph = Graph([x := out(shape=(3,))])
    fields = {"thenSubgraphIndex": first, "elseSubgraphIndex": second}
    graph.add("IF", [const(True), x], out(shape=(3,)), "If", **fields)
    return graph


@pytest.mark.parametrize(
    ("graphs", "error", "message"),
    [
        ([calls(1, 1), calls(0, 0)], bc.ModelError, "calls itself"),
        ([calls(1, 7), branch("NEG")], bc.ModelError, "no subgraph 7"),
        ([*(calls(i, i) for i in range(1, 31)), branch("NEG")], bc.LimitError, "expanded_nodes"),
        ([*(calls(i, 99) for i in range(1, 100)), branch("NEG")], bc.LimitError, "nesting"),
    ],
)
def test_impossible_calls(runtime, graphs, error, message):
    with pytest.raises(error, match=message):
        bc.load(build(*graphs), backends=["ref"], runtime=runtime)
