"""The kernel's half of `model.view`."""

import base64
import html
import itertools
import json
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pygraphviz
import pytest
from PIL import Image

import nnkit
from nnkit import passes, widgets
from nnkit.render.dot import MAX_LAYERS
from nnkit.widgets.graph import timing
from tests.render.names import AWKWARD_NAMES, chain_named
from tests.widgets.planted import network, planted_report

VIEW = "application/vnd.jupyter.widget-view+json"


def saved(shown):
    """The names in the picture and the rows of the table that a notebook keeps."""
    data, _ = shown._repr_mimebundle_()
    assert data.keys() == {VIEW, "text/html", "text/plain"}
    assert "<script" not in data["text/html"]
    svg = ElementTree.fromstring(base64.b64decode(re.search('base64,(.*)"', data["text/html"])[1]))
    cells = list(map(html.unescape, re.findall(r"<td[^>]*>([^<]*)</td>", data["text/html"])))
    return [title.text for title in svg.findall(".//{*}title")], np.reshape(cells, (-1, 5)).tolist()


def nodes_of(view):
    return json.loads(view.get_state()["_content"])["nodes"]


def values_shown(view):
    state, nodes = view.get_state(), nodes_of(view)
    cells = json.loads(state["_overlays"])[state["_overlay"]]["cells"]
    return {nodes[int(number)]["name"]: text for number, (_, text) in cells.items()}


def reply_to(view, want, name, page=0):
    """With its picture as an array."""
    replies = []
    view.send = lambda reply, buffers=None: replies.append((reply, buffers))
    node = [node["name"] for node in nodes_of(view)].index(name)
    view._handle_custom_msg({"want": want, "node": node, "page": page, "ticket": "1"}, [])
    ((reply, buffers),) = replies
    return reply, buffers and np.frombuffer(buffers[0], "u1").reshape(-1, reply["width"], 4)


def test_a_saved_model_shows_a_picture_of_its_blocks_and_a_table(mobilenet):
    names, rows = saved(mobilenet)
    assert {"stem", "block_1", "block_13"} <= set(names)
    summary = mobilenet.summary()
    assert [row[0] for row in rows] == list(summary.layer)
    assert rows[0][3:] == [f"{summary.parameters[0]:,}", f"{summary.macs[0]:,}"]


def test_names_are_text_in_a_saved_model():
    names, rows = saved(chain_named(AWKWARD_NAMES, "<script>"))
    assert names[1:-1] == [row[0] for row in rows] == list(AWKWARD_NAMES.values())


def test_a_large_model_is_saved_as_blocks_and_refuses_a_picture_of_all_layers(tmp_path):
    view = chain_named([f"y{number}" for number in range(MAX_LAYERS + 1)]).view(expanded=True)
    names, rows = saved(view)
    assert (names[1], len(rows)) == ("layers 1 to 45", 300)
    with pytest.raises(nnkit.NNKitError, match="close its blocks"):
        view.save(tmp_path / "all.svg")


def test_the_selection_is_read_set_and_observed_by_name():
    view, heard = network().view(), []
    view.observe(lambda change: heard.append(change["new"]), "selected")
    view.selected = "end"
    assert view.get_state()["_box"] == 3
    view.set_state({"_box": 1})
    with pytest.raises(nnkit.NNKitError, match="no layer 'nowhere'"):
        view.selected = "nowhere"
    view.selected = None
    assert (heard, view.get_state()["_box"]) == (["end", "start", None], None)


def test_blocks_have_their_layers_costs_and_open_by_name(mobilenet):
    view, summary = mobilenet.view(), mobilenet.summary()
    layers = summary[summary.layer.str.startswith("block_2/")]
    assert view.blocks.loc["block_2"].tolist() == [2, *layers.loc[:, "parameters":].sum()]
    assert view.expanded == ()
    view.expanded = "block_2"
    with pytest.raises(nnkit.NNKitError, match="no block 'stem'"):
        view.expanded = ["block_3", "stem"]
    assert view.expanded == ("block_2",)
    assert "block_2/depthwise" in saved(view)[0]
    view.expanded = True
    assert view.expanded == tuple(view.blocks.index)


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ("MACs", dict.fromkeys(("start", "middle", "end"), "1.2 k")),
        ("memory", dict.fromkeys(("start", "middle", "end"), "1.08 kB")),
        ({"end": 2, "start": None, "elsewhere": 3}, {"end": "2"}),
        (pd.Series([1, pd.NA, 3], dtype="Int64")[::-1], {"start": "1", "end": "3"}),
        (pd.Series({"start": True, "end": False}), {"start": "True", "end": "False"}),
        (pd.DataFrame({"layer": ["end"] * 2, "op": "?", "ms": [1, 2]}), {"end": "3 ms"}),
    ],
)
def test_colours(color, expected):
    assert values_shown(network().view(color)) == expected


def test_a_report_gives_errors_and_marks_its_culprit():
    view = network().view(planted_report())
    assert values_shown(view) == {"start": "0", "middle": "0.418", "end": "0"}
    assert view.get_state()["_marks"] == {"2": "culprit"}
    view.color = "accumulated"
    assert values_shown(view)["end"] == "0.418"


def test_a_pause_in_a_run_is_not_a_layers_time(monkeypatch):
    # Each reading takes 1 ms, and a third of them, in other layers by turns, 50 ms more.
    readings = itertools.accumulate(itertools.cycle([0.001, 0.001, 0.051]))
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=readings.__next__))
    assert list(values_shown(network().view("time")).values()) == ["1 ms"] * 3


def test_time_is_measured_when_it_is_asked_for():
    times = values_shown(network().view("time"))
    assert [float(text.removesuffix(" ms")) > 0 for text in times.values()] == [True] * 3


@pytest.mark.parametrize(
    ("color", "complaint"),
    [
        ("parameter", "did you mean 'parameters'"),
        ("error", "give the report"),
        ({"nowhere": 1}, "such as 'nowhere'"),
        (pd.Series([1, 2]), "index them by layer name"),
        ([1, 2, 3], "not a list"),
    ],
)
def test_a_refused_colouring_changes_nothing(color, complaint):
    view = network().view("macs")
    with pytest.raises(nnkit.NNKitError, match=complaint):
        view.color = color
    assert view.color == "macs"


@pytest.mark.parametrize("transforms", [(), (passes.to_nchw,)])
def test_feature_maps_are_channels_in_either_layout(transforms):
    x = np.zeros((1, 6, 8, 5), "f4")
    x[0, 4, 7, 1] = 9
    view = network().apply(*transforms).view(inputs=x)
    reply, picture = reply_to(view, "maps", "middle")
    assert (reply["statistics"]["max"], reply["zeros"]) == ("9", 239)
    # The second tile, in which each element is 3 by 3 pixels.
    brightest = np.argwhere(picture[..., 1] > 200)
    assert (brightest.min(axis=0).tolist(), len(brightest)) == ([4 * 3, 26 + 7 * 3], 9)


def test_filters_are_the_same_from_each_format():
    pictures = []
    for suffix in ("tflite", "onnx", "prototxt"):
        view = nnkit.load(f"sample_models/digits_mobilenet.{suffix}").view()
        nodes = [node for node in nodes_of(view) if node.get("family") == "convolution"]
        pictures.append([reply_to(view, "filters", node["name"])[1] for node in nodes[:3]])
    np.testing.assert_equal(pictures[1], pictures[0])
    assert [picture.shape for picture in pictures[2]] == [picture.shape for picture in pictures[0]]


def test_the_largest_values_of_a_vector_are_listed():
    view = chain_named(["y"]).view(inputs=np.float32([[1, 7, np.nan, 3]]))
    reply, _ = reply_to(view, "maps", "y")
    assert (reply["largest"][:2], reply["not_finite"]) == ([[1, "7"], [3, "3"]], 1)


def test_no_tensor_is_part_of_the_state():
    b, x = nnkit.Builder(), np.random.default_rng(0).random((500, 500), "f4")
    state = b.build(b.op("Add", b.input("x", x.shape), x)).view(inputs=x).get_state()
    del state["_esm"], state["_css"]
    assert len(json.dumps(state, allow_nan=False)) < 10_000


def test_inceptions_page_carries_no_weights(keras_models):
    page = widgets.model_page(nnkit.load(keras_models / "inception_v3.tflite"))
    assert len(page.encode()) < 2_000_000


def test_pictures_are_saved_as_the_view_is_coloured(tmp_path):
    view = network().view({"start": 1, "end": 2})
    for suffix in ("svg", "PNG", "dot"):
        view.save(tmp_path / f"graph.{suffix}")
    svg = ElementTree.parse(tmp_path / "graph.svg").getroot()
    fills = [box.find("{*}path").get("fill") for box in svg.findall(".//{*}g[@class='box layer']")]
    assert fills[::2] == ["#440154", "#fde725"]
    dot = pygraphviz.AGraph(str(tmp_path / "graph.dot"))
    assert [dot.get_node(number).attr["fillcolor"] for number in (1, 2, 3)] == fills
    png = Image.open(tmp_path / "graph.PNG").convert("RGB")
    assert png.width == 2 * int(svg.get("width"))
    assert (np.array(png) == (0xFD, 0xE7, 0x25)).all(axis=-1).sum() > 5000
    with pytest.raises(nnkit.NNKitError, match=r"one of \.html, \.svg"):
        view.save(tmp_path / "graph.pdf")
