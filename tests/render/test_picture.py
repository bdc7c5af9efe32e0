import itertools
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest

import nnkit
from nnkit import passes
from nnkit.ops import OPS
from nnkit.render.diagram import FAMILY_COLOURS, NEUTRAL_COLOUR, diagram_of
from nnkit.render.dot import MAX_LAYERS, TooLargeError, lay_out, to_dot
from nnkit.render.svg import picture_of
from tests.render.names import AWKWARD_NAMES, chain_named


def drawn(model):
    return ElementTree.fromstring(picture_of(diagram_of(model.graph)).svg)


def groups(svg, kind):
    return [g for g in svg.findall(".//{*}g") if kind in g.get("class", "").split()]


def texts(element):
    return [text.text for text in element.findall(".//{*}text")]


def times(*dims):
    return "\N{MULTIPLICATION SIGN}".join(map(str, dims))


def test_a_box_for_each_layer_and_shapes_on_the_arrows():
    b = nnkit.Builder()
    x = b.input("x", ("n", 3, 8, 8))
    conv = b.op("Conv", x, np.ones((4, 3, 3, 3), "f4"), np.ones(4, "f4"), name="conv")
    svg = drawn(b.build(b.op("Add", conv, b.op("Relu", conv, name="relu"), name="sum")))

    assert [texts(box) for box in groups(svg, "box")] == [
        ["x"],
        ["Conv", "conv", "weights", times(4, 3, 3, 3), "bias", "4", "kernel", times(3, 3)],
        ["Relu", "relu"],
        ["Add", "sum"],
        ["sum"],
    ]
    arrows = {(a.get("data-tail"), a.get("data-head")): texts(a) for a in groups(svg, "arrow")}
    assert arrows == {
        ("0", "1"): [times("n", 3, 8, 8) + " f32"],
        **{(tail, head): [times("n", 4, 6, 6) + " f32"] for tail, head in ("12", "13", "23", "34")},
    }


@pytest.mark.parametrize("transforms", [(), (passes.to_nchw,)])
def test_boxes_do_not_overlap_and_arrows_end_on_their_boxes(transforms):
    model = nnkit.samples.mobilenet_v2(size=32, width=0.25, classes=4).apply(*transforms)
    diagram = diagram_of(model.graph)
    layout = lay_out(diagram)
    assert [box.name for box in diagram.boxes if box.layer] == list(model.summary().layer)

    def is_within(point, number, margin_x, margin_y):
        box, (x, y) = diagram.boxes[number], layout.centres[number]
        across, down = abs(point[0] - x), abs(point[1] - y)
        return across < box.width / 2 + margin_x and down < box.height / 2 + margin_y

    for (a, box), (b, _) in itertools.combinations(enumerate(diagram.boxes), 2):
        assert not is_within(layout.centres[a], b, box.width / 2, box.height / 2)
    for arrow, route in zip(diagram.arrows, layout.routes, strict=True):
        assert is_within(route.curve[0], arrow.tail, 3, 3)
        assert is_within(route.tip, arrow.head, 3, 3)
        assert route.curve[0][1] < route.tip[1]


def test_a_fused_activation_is_the_footer_of_its_layer():
    model = nnkit.samples.mobilenet_v1(size=32, width=0.25, classes=4)
    stem = diagram_of(model.graph).boxes[1]
    assert (stem.name, stem.footer, stem.colour) == ("stem", "Relu6", FAMILY_COLOURS["convolution"])


def test_an_unknown_family_is_neutral(monkeypatch):
    monkeypatch.setattr(OPS["Relu"], "family", "yet to come")
    (layer,) = groups(drawn(chain_named(["y"])), "layer")
    assert layer.find("{*}path").get("fill") == NEUTRAL_COLOUR


def test_outputs_that_no_layer_computes():
    b = nnkit.Builder()
    svg = drawn(b.build(b.input("x", ()), b.constant([1.0], "c")))
    assert [texts(box) for box in groups(svg, "output")] == [["x"], ["c"]]
    assert [texts(arrow) for arrow in groups(svg, "arrow")] == [["scalar f32"]]


def test_names_are_text_in_svg():
    layers = groups(drawn(chain_named(AWKWARD_NAMES)), "layer")
    assert [texts(layer)[1] for layer in layers] == list(AWKWARD_NAMES.values())
    assert [layer.find("{*}title").text for layer in layers] == list(AWKWARD_NAMES.values())


@pytest.mark.parametrize(("name", "shown"), AWKWARD_NAMES.items(), ids=ascii)
def test_graphviz_reads_names_in_dot_as_text(name, shown):
    b = nnkit.Builder()
    model = b.build(b.op("Relu", b.input(name, (name,)), name="y"))
    dot = pygraphviz.AGraph(string=to_dot(diagram_of(model.graph)))
    svg = ElementTree.fromstring(dot.draw(format="svg", prog="dot"))
    for part, dtype in ((groups(svg, "node")[0], ""), (groups(svg, "edge")[0], " f32")):
        # Graphviz keeps a run of spaces by making them non-breaking.
        assert [text.replace("\xa0", " ") for text in texts(part)] == [shown + dtype]


def test_a_long_name_is_cut_in_the_box_and_whole_in_its_tooltip():
    name = "scope/" * 5000 + "end"
    (layer,) = groups(drawn(chain_named([name])), "layer")
    assert texts(layer)[1] == "…scope/scope/scope/scope/end"
    assert layer.find("{*}title").text == name


def test_the_limit_on_layers():
    names = [f"y{number}" for number in range(MAX_LAYERS + 1)]
    with pytest.raises(nnkit.NNKitError, match="2,001 layers, and the limit is 2,000"):
        drawn(chain_named(names))


def test_a_crowded_graph_labels_a_tensor_once():
    b = nnkit.Builder()
    x = y = b.input("x", (4,))
    for _ in range(40):
        y = b.op("Add", y, x)
    from_x = [
        arrow for arrow in groups(drawn(b.build(y)), "arrow") if arrow.get("data-tail") == "0"
    ]
    assert [texts(arrow) for arrow in from_x] == [["4 f32"]] + [[]] * 39


def test_the_limit_on_long_connections():
    b = nnkit.Builder()
    x = y = b.input("x", (4,))
    for _ in range(100):
        y = b.op("Add", y, x)
    with pytest.raises(TooLargeError, match="long connections pass 4,950 rows"):
        drawn(b.build(y))
