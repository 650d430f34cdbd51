import itertools
from xml.etree import ElementTree

import pygraphviz

import backend_core as bc
from backend_core import report
from backend_core.report.diagram import Arrow
from backend_core.report.layout import HEIGHT, WIDTH, lay_out


def drawn_text(source):
    svg = ElementTree.fromstring(pygraphviz.AGraph(string=source).draw(format="svg", prog="dot"))
    return [text.text for text in svg.findall(".//{*}text")]


def test_graphviz_draws_layers_parameters_and_copies(optimized, net):
    texts = drawn_text(report.dot(optimized(net)))
    assert {"MatMul on device", "Unary on ref", "function = sin", "axis = 1"} <= set(texts)
    assert texts.count("copy, 32 B") == 5


def test_names_stay_text_in_dot(optimized, oddly_named, odd_name):
    texts = drawn_text(report.dot(optimized(oddly_named)))
    assert texts.count(odd_name[:-2] + "\\n\\udc80") == 3


def test_boxes_do_not_overlap_and_arrows_lead_down():
    pairs = [(0, 1), (0, 2), (0, 3), (1, 4), (2, 4), (0, 5), (4, 5)]
    layout = lay_out(7, [Arrow(*pair, "", bc.TensorInfo(())) for pair in pairs])
    for (x0, y0), (x1, y1) in itertools.combinations(layout.centres, 2):
        assert abs(x0 - x1) >= WIDTH or abs(y0 - y1) >= HEIGHT
    assert all(layout.centres[a][1] < layout.centres[b][1] for a, b in pairs)
    assert all(0 < x < layout.width and 0 < y < layout.height for x, y in layout.centres)
    assert all(layout.routed)


def test_a_network_without_layers_has_a_page(optimized):
    net = bc.Network()
    net.output("constant", net.constant([1.0]))
    assert '"name":"constant"' in report.html(optimized(net))
