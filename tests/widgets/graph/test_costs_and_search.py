"""What the graph says of a model's costs and names, on the text that a browser shows."""

import numpy as np
import pytest
from playwright.sync_api import expect

import nnkit
from nnkit import passes, widgets
from nnkit.widgets.graph.content import GraphContent
from tests.widgets import bridge
from tests.widgets.planted import network


def figure(page, key):
    return page.locator(f'.nn-panel dt:text-is("{key}") + dd')


def find(page, query):
    page.get_by_label("Find").fill(query)
    page.get_by_label("Find").press("Enter")
    return page.locator(".nn-panel h3").text_content()


def test_weights_count_once_at_the_layer_that_computes_with_them(show):
    b = nnkit.Builder()
    tied = b.constant(np.ones((4, 4), "f4"), "tied")
    x = b.op("MatMul", b.op("MatMul", b.input("x", (1, 4)), tied, name="first"), tied, name="again")
    half = b.op("Cast", np.ones((4, 3), "f2"), to=np.dtype("f4"), name="cast")
    model = b.build(b.op("MatMul", x, half, name="last"))
    rows = model.summary().set_index("layer").parameters.to_dict()
    assert rows == {"first": 16, "again": 0, "cast": 0, "last": 12}

    page = show(widgets.model_page(model))
    expect(figure(page, "parameters")).to_have_text("28")
    for name, shown in (("first", "57%16"), ("last", "43%12"), ("again", "0")):
        find(page, name)
        expect(figure(page, "parameters")).to_have_text(shown)
    expect(page.locator(".nn-panel")).to_contain_text("Shared, and counted at first")


@pytest.mark.parametrize("name", ["face_detection_front", "basic_pitch_nmp"])
def test_the_graph_and_the_summary_agree_on_published_models(corpus, name):
    model = nnkit.load(corpus / f"tflite/{name}.tflite")
    content, table = GraphContent(model), model.summary().set_index("layer")
    costs = table[["parameters", "macs", "weight_bytes", "output_bytes"]]
    assert list(content.data["scenes"][0]["cost"]) == costs.sum().tolist()
    for box in content.atlas.boxes:
        assert not box.layer or list(box.cost) == costs.loc[box.name].tolist()
    assert not table.parameters[table.op == "DEQUANTIZE"].any()


def test_search_prefers_a_layers_own_name_and_whole_numbers(show, corpus):
    model = nnkit.load(corpus / "tflite/tf2_mobilenet_v2_1.0_224_ptq.tflite")
    page = show(widgets.model_page(model))
    for query in ("expanded_conv_7/depthwise", "expanded_conv_10/project", "expanded_conv_1/"):
        assert find(page, query).startswith(f"MobileNetV2/{query}")
    assert find(page, "conv_11/depthwise/batch_norm").startswith("MobileNetV2/expanded_conv_")


def test_search_ranks_a_whole_name_then_a_word_then_a_joined_name(show):
    b = nnkit.Builder()
    x = b.input("x", (2,))
    for name in (names := ["a;conv_1", "conv_12", "b/conv_1/relu", "conv_1"]):
        x = b.op("Relu", x, name=name)
    page = show(widgets.model_page(b.build(b.op("Neg", x))))
    page.get_by_label("Find").fill("conv_1")
    for name in reversed(names):
        page.get_by_label("Find").press("Enter")
        expect(page.locator(".nn-panel h3")).to_have_text(name)


def test_an_edited_model_says_so(show):
    model = network()
    edited = model.apply(passes.to_nchw).apply(passes.simplify)
    title = show(widgets.model_page(edited)).locator(".nn-title > *")
    expect(title).to_have_text([f"{model.name} (edited)", "After to_nchw, simplify."])
    assert ["(edited)" in side for side in nnkit.compare(model, edited).sides] == [False, True]
    assert ["(edited)" in repr(x) for x in (model, model.apply(), edited)] == [False, False, True]
    assert edited.name == model.name


def test_the_costliest_layers_follow_the_colours(live, mobilenet):
    page, table = live(mobilenet.view()), mobilenet.summary()
    links, menu = page.locator(".nn-ranked a"), page.get_by_label("Colour by")
    expect(links).to_have_text(table.nlargest(6, "macs").layer.tolist())
    assert menu.locator("option").all_inner_texts()[1:3] == ["MACs", "time on NumPy"]
    menu.select_option("output bytes")
    expect(links).to_have_text(table.nlargest(6, "output_bytes").layer.tolist())
    links.first.click()
    expect(page.locator(".box.selected > title")).to_have_text("block_1/pointwise")


def test_time_on_opencl_is_measured_when_it_is_chosen(live, opencl):
    page = live(network().view())
    page.get_by_label("Colour by").select_option("time on OpenCL")
    page.locator(".nn-ranked", has_text=" ms").first.locator("a").click()
    page.get_by_label("Colour by").select_option("MACs")
    expect(figure(page, "time on OpenCL")).to_contain_text(" ms")


def test_two_views_move_together_by_their_layers(show):
    def chain(extra):
        b = nnkit.Builder()
        x = b.input("x", (2,))
        for n in range(12):
            x = b.op("Relu", b.op("Neg", x) if extra and n < 6 else x, name=f"y{n}")
        return GraphContent(b.build(x)).data

    page, script = show(bridge.PAGE), widgets.GraphWidget._esm.partition("export default")[0]
    page.add_style_tag(content=widgets.GraphWidget._css + ".nnkit-pane { height: 400px; }")
    mount = """const [a, b] = sides.map((data) => {
      const el = document.body.appendChild(h("div.nnkit-pane"));
      return mountGraph(el, data);
    }); a.moveWith(b);"""
    page.evaluate(f"(sides) => {{ {script}\n{mount} }}", [chain(False), chain(True)])
    panes = page.locator(".nnkit-pane").all()

    def heights(name):
        boxes = [x.locator(f'.box:has(> title:text-is("{name}")) .outline') for x in panes]
        return [
            box.bounding_box()["y"] - pane.bounding_box()["y"]
            for box, pane in zip(boxes, panes, strict=True)
        ]

    for pane in panes:
        before = heights("y9")
        pane.locator(".nn-surface").press("PageDown" if pane is panes[1] else "+")
        if pane is panes[0]:
            for _ in range(2):
                pane.locator(".nn-surface").press("PageDown")
        first, second = heights("y9")
        assert first < before[0] and abs(first - second) < 2
