"""The quantization widget in a browser."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import nnkit
from tests.widgets import bridge
from tests.widgets.digits import difference, digits
from tests.widgets.jupyterlab import shows

MARKUP = "<img src=x onerror=ran=1>"


@pytest.fixture
def open_widget(show):
    def open_widget(*args):
        widget = nnkit.explore_quantization(*args)
        bridge.mount(page := show(bridge.PAGE), widget)
        return widget, page

    return open_widget


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    page.wait_for_selector(".nnkit-quantization:not([aria-busy=true])")


def test_a_click_keeps_a_layer_and_its_readers_wider(open_widget):
    widget, page = open_widget(*digits())
    size, plain = page.locator(".nn-figure b").first, widget.model.report
    before = size.inner_text()
    row = widget.sensitivity["layer"].tolist().index("conv_5")
    page.locator(".nn-cost").nth(row).click()
    expect(page.locator(".nn-layer h3")).to_have_text("conv_5")
    expect(page.locator(".nn-chart")).to_have_count(2)
    press(page, "float32")
    assert widget.recipe["layers"] == {"conv_5": "float32"}
    expect(page.locator(".nn-kept")).to_contain_text("conv_5")
    expect(page.locator('[data-mark="wider"]')).to_have_count(1)
    press(page, "Keep its readers wider too")
    assert len(widget.recipe["layers"]) == 2
    expect(page.locator(".nn-layer")).not_to_contain_text("still rounded")
    assert widget.model.report.weight_bytes > plain.weight_bytes
    expect(size).not_to_have_text(before)
    press(page, "Code")
    expect(page.locator(".nn-code")).to_contain_text('"conv_5": "float32"')
    press(page, "Keep no layer wider")
    assert widget.model.report == plain
    expect(size).to_have_text(before)


def test_the_graph_and_python_select_too(open_widget):
    widget, page = open_widget(*digits())
    page.get_by_label("Expand all blocks").click()
    page.get_by_label("Fit the whole graph").click()
    page.locator(f'[data-box="{widget._content.number_of("conv_1")}"]').click()
    expect(page.locator('.nn-cost[aria-pressed="true"]')).to_contain_text("conv_1")
    assert widget.selected == "conv_1"
    widget.selected = None
    bridge.catch_up(page)
    expect(page.locator(".nn-layer")).to_have_text("Click a layer or a bar.")


def test_ruin_is_shown_and_names_stay_text(open_widget, show):
    widget, page = open_widget(*difference(MARKUP))
    saved = show(widget._repr_mimebundle_()[0]["text/html"])
    for text in "ruined", MARKUP, "held-out inputs", "nnkit.quantize(":
        expect(saved.locator("body")).to_contain_text(text)
    expect(saved.locator("img")).to_have_count(1)
    expect(page.locator(".nn-ruin")).to_be_visible()
    expect(page.locator(".nn-cost")).to_contain_text(MARKUP)
    press(page, "float32")
    expect(page.locator(".nn-ruin")).to_be_hidden()
    expect(page.locator("img")).to_have_count(0)


def test_clicks_in_quick_succession_all_count(open_widget):
    widget, page = open_widget(*difference())
    page.locator(".nn-switch").evaluate("x => [1, 2].forEach(at => x.children[at].click())")
    expect(page.locator(".nn-amount")).to_have_text("float32")
    assert widget.recipe["layers"] == {"y": "float32"}


def test_a_lone_channel_is_seen_and_a_huge_one_leaves_the_range_its_room(open_widget):
    b, rng = nnkit.Builder(), np.random.default_rng(0)
    x = b.op("Relu", b.input("x", (1, 1000)), name="clamp")
    inputs = rng.random((20, 1000), "f4")
    inputs[:, 777] = -1e6
    widget, page = open_widget(b.build(b.op("MatMul", x, rng.random((1000, 2), "f4"))), inputs)
    widget.selected = "clamp"
    bridge.catch_up(page)
    press(page, "input")
    chart = page.get_by_role("img", name="Ranges of the channels")
    assert chart.locator(".nn-range").bounding_box()["height"] > 30
    pixels = np.asarray(Image.open(io.BytesIO(chart.screenshot())).convert("RGB")).astype(int)
    assert (np.abs(pixels - (192, 38, 45)).max(axis=-1) < 30).sum() > 50


def test_in_jupyterlab_the_recipe_outlasts_a_restart(open_notebook):
    start = "import nnkit\nfrom tests.widgets.digits import digits\nnet, images = digits()\n"
    notebook = open_notebook([f"{start}(w := nnkit.explore_quantization(net, images))", "w.recipe"])
    cell = notebook.run(0)
    cell.get_by_role("button", name="int16", exact=True).click()
    shows(cell.locator('[class^="nnkit-saved"] pre'), ': "int16"')
    notebook.save()
    notebook.restart()
    notebook.reload()
    expect(code := cell.locator('[class^="nnkit-saved"] pre')).to_be_visible()
    shows(code, 'nnkit.quantize(net, images, precision="int8", recipe=')
    notebook.run(0).get_by_role("button", name="Restore").click()
    shows(cell.locator(".nn-kept"), "int16")
    shows(notebook.run(1), ": 'int16'}")
