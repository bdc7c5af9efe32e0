"""The graph in a browser. `show` fails a test on console errors and on requests."""

import itertools
import random
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from playwright.sync_api import expect

import nnkit
from nnkit import widgets
from tests.render.names import AWKWARD_NAMES, chain_named
from tests.render.networks import branching, tangle, with_signatures
from tests.support.named_models import transformer
from tests.widgets import bridge
from tests.widgets.planted import network

GEOMETRY = """() => {
  const rectangle = (element) => {
    const { left, top, right, bottom } = element.getBoundingClientRect();
    return [left, top, right, bottom];
  };
  const all = (selector) => [...document.querySelectorAll(selector)];
  const trace = (path) => {
    const [length, matrix] = [path.getTotalLength(), path.getScreenCTM()];
    const points = Array.from({ length: 17 }, (_, i) => path.getPointAtLength((length * i) / 16));
    return points.map((point) => point.matrixTransform(matrix)).map(({ x, y }) => [x, y]);
  };
  return {
    scale: document.querySelector(".scene").getScreenCTM().a,
    boxes: all(".box:not(.open) .outline").map(rectangle),
    labels: all(".label rect").map(rectangle),
    lines: all(".arrow .line").map(trace),
  };
}"""


@pytest.fixture
def page(show, mobilenet):
    page = show(widgets.model_page(mobilenet))
    page.wait_for_selector(".scene[transform]")
    return page


def box(page, name):
    return page.locator(f'.box:has(> title:text-is("{name}"))').first


def place(page, name):
    """Without the outline's stroke, which thickens under the pointer."""
    return box(page, name).locator(".outline").evaluate("e => e.getBoundingClientRect().toJSON()")


def is_in_pane(page, name):
    pane, inner = page.locator(".nn-pane").bounding_box(), place(page, name)
    return all(
        pane[start] <= inner[start] and inner[start] + inner[size] <= pane[start] + pane[size]
        for start, size in (("x", "width"), ("y", "height"))
    )


def names(page, selector):
    return set(page.locator(f"{selector} > title").all_text_contents())


def test_it_opens_readable_at_its_top_and_goes_anywhere_by_minimap_or_fit(page, mobilenet):
    last = mobilenet.outputs[0].name
    expect(page.locator("header")).to_contain_text(mobilenet.description)
    assert place(page, "stem")["width"] >= 100
    assert (is_in_pane(page, "stem"), is_in_pane(page, last)) == (True, False)
    minimap = page.locator(".nn-minimap")
    minimap.click(position={"x": 30, "y": minimap.bounding_box()["height"] - 10})
    assert (is_in_pane(page, "stem"), is_in_pane(page, last)) == (False, True)
    page.get_by_label("Fit the whole graph").click()
    assert (is_in_pane(page, "stem"), is_in_pane(page, last)) == (True, True)


def test_a_drag_pans_and_the_wheel_zooms_about_the_pointer(page):
    before = place(page, "stem")
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] + 120, before["y"] + 70, steps=3)
    page.mouse.up()
    after = place(page, "stem")
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((100, 50))
    expect(page.locator(".selected")).to_have_count(0)

    page.mouse.move(after["x"], after["y"])
    page.keyboard.down("Control")
    transform = page.locator(".scene").get_attribute("transform")
    page.mouse.wheel(0, -100)
    expect(page.locator(".scene")).not_to_have_attribute("transform", transform)
    large = place(page, "stem")
    assert large["width"] > 1.2 * after["width"]
    assert (large["x"], large["y"]) == pytest.approx((after["x"], after["y"]), abs=1)


def test_a_page_inspects_opens_blocks_and_colours_without_a_kernel(page, mobilenet):
    stem, panel = mobilenet.summary().iloc[0], page.locator(".nn-panel")
    box(page, "stem").click()
    expect(panel.locator("h3")).to_have_text("stem")
    expect(panel).to_contain_text(f"%{stem.macs:,}")
    expect(panel).to_contain_text("strides[2, 2]")
    expect(panel.locator(".nn-histogram")).to_have_count(2)
    expect(panel.locator(".nn-thumbnails")).to_have_count(0)

    top = place(page, "block_1")["y"]
    box(page, "block_1").dblclick()
    assert is_in_pane(page, "block_1/pointwise")
    assert place(page, "block_1")["y"] == pytest.approx(top, abs=2)
    page.get_by_label("Collapse block_1", exact=True).click()
    expect(box(page, "block_1/pointwise")).to_have_count(0)

    page.get_by_label("Colour by").select_option("parameters")
    expect(box(page, "stem").locator(".badge")).to_have_text(str(stem.parameters))
    expect(page.locator(".nn-graph-legend")).to_contain_text("parameters")
    expect(box(page, "block_13").locator(".cap")).to_have_css("fill", "rgb(253, 231, 37)")

    for scheme, colour in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(28, 31, 36)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator(".box .body").first).to_have_css("fill", colour)


def test_search_and_keys_walk_into_and_out_of_blocks(page):
    page.press(".nn-surface", "/")
    page.keyboard.type("BLOCK_13/")
    assert names(page, ".box:not(.dimmed)") == {"block_13"}
    page.keyboard.press("Shift+Enter")
    expect(page.locator("h3")).to_have_text("block_13/pointwise")
    assert is_in_pane(page, "block_13/pointwise")
    for key, name in [
        ("ArrowUp", "block_13/depthwise"),
        ("ArrowUp", "block_12"),
        ("Enter", "block_12"),
        ("ArrowDown", "block_12/depthwise"),
        ("Backspace", "block_12"),
    ]:
        page.press(".nn-surface", key)
        expect(page.locator("h3")).to_have_text(name)
    assert names(page, ".box.open") == {"block_13"}
    page.keyboard.press("Escape")
    expect(page.locator("h3")).to_have_count(0)


def test_upstream_and_downstream_are_networkxs_ancestors_and_descendants(live):
    model = tangle(3)
    view = model.view(expanded=True)
    page = live(view)
    view.selected = "n20"
    bridge.catch_up(page)
    layers = set(model.summary().layer)
    before, after = (find(model.nx, "n20") & layers for find in (nx.ancestors, nx.descendants))
    assert names(page, ".layer.unrelated") == layers - before - after - {"n20"} != set()
    expect(page.locator(".nn-panel")).to_contain_text(
        f"upstream{len(before)}layers downstream{len(after)}"
    )
    assert page.locator(".arrow.upstream").count() > len(before) > 0


def test_boxes_and_labels_never_overlap_and_lines_cross_no_box(live):
    models = {f"s{n}": tangle(n, 50, 2 + 3 * n, scopes=4 * (n % 2)) for n in range(4)}
    view = with_signatures(**models).view()
    page = live(view)
    for name, share in itertools.product(models, (0.5, 1)):
        page.get_by_label("Signature").select_option(name)
        view.expanded = [b for b in view.blocks.index if random.Random(b).random() < share]
        bridge.catch_up(page)
        found = page.evaluate(GEOMETRY)
        boxes, points = np.array(found["boxes"]), np.array(found["lines"])
        slack = 1.5 * found["scale"]
        solid = np.concatenate([boxes, found["labels"]]) + np.array([1, 1, -1, -1]) * slack
        overlaps = (solid[:, None, :2] < solid[None, :, 2:]).all(axis=-1)
        assert (overlaps & overlaps.T).sum() == len(solid)
        inner, at = solid[: len(boxes)], points.reshape(-1, 1, 2)
        assert not ((at > inner[:, :2]) & (at < inner[:, 2:])).all(axis=-1).any()
        assert (np.diff(points[..., 1]) > -slack).all()
        if share == 1:
            graph = models[name].graph
            uses = sum(len(set(node.inputs)) for node in graph.nodes) + len(graph.outputs)
            assert page.locator(".arrow .tip").count() == uses
            # A line goes on from where another ends, at a frame, or else starts under a box.
            ends = np.concatenate([points[:, -1], boxes[:, 2:]])
            gaps = np.abs(points[:, None, 0] - ends)
            gaps[:, len(points) :, 0] *= (points[:, None, 0, 0] - boxes[:, 0]) * (
                points[:, None, 0, 0] - boxes[:, 2]
            ) > 0
            assert (gaps.max(axis=-1).min(axis=-1) < slack).all()


def test_stepping_into_a_subgraph_and_back(live):
    view = branching().view()
    page = live(view)
    box(page, "y").click()
    page.get_by_label("Step into else_branch").click()
    box(page, "down").click()
    bridge.catch_up(page)
    assert (view.selected, names(page, ".layer")) == ("down", {"down"})
    view.selected = "up"
    bridge.catch_up(page)
    expect(page.locator(".nn-trail b")).to_have_text("If: then_branch")
    page.get_by_label("Back to main").click()
    bridge.catch_up(page)
    assert (view.selected, names(page, ".layer")) == ("y", {"y"})


def test_tensors_come_only_when_a_layer_is_inspected(live):
    page = live(network().view())
    assert page.requests_made == []
    box(page, "middle").click()
    expect(page.locator(".nn-filters")).to_contain_text("matrix")
    page.get_by_role("button", name="Run on seeded noise").click()
    expect(page.locator(".nn-maps")).to_contain_text("Channels 0 to 4 of 5")
    expect(page.locator(".nn-maps canvas")).to_be_visible()
    page.get_by_label("Colour by").select_option("time on NumPy")
    expect(page.locator(".badge.amount")).to_have_count(3)
    assert {request.get("node") for request in page.requests_made} == {2, None}


def test_a_large_graph_opens_at_a_layer_and_asks_for_its_details(live):
    view = chain_named([f"y{number}" for number in range(2500)]).view()
    view.selected = "y2345"
    page = live(view)
    expect(page.locator(".nn-panel")).to_contain_text("y2344")
    assert is_in_pane(page, "y2345")
    assert page.locator(".box").count() < 110
    assert [request["want"] for request in page.requests_made] == ["details"]


def test_a_graph_without_layers(show):
    b = nnkit.Builder()
    page = show(widgets.model_page(b.build(b.input("x", ()), b.constant([1.0], "c"))))
    page.locator(".box.output").last.click()
    expect(page.locator("h3")).to_have_text("c")


def test_names_are_text(show, tmp_path):
    name = "</title></script><script>window.ran=1</script>"
    model = nnkit.Model(replace(chain_named(AWKWARD_NAMES, name).module, description=name))
    model.view(dict.fromkeys(AWKWARD_NAMES, "<img src=x>")).save(tmp_path / "saved.html")
    page = show((tmp_path / "saved.html").read_text("utf-8"))
    assert page.title().startswith(name)
    assert page.locator(".nn-title > *").all_inner_texts() == [name, name]
    assert page.locator(".layer .faint").all_text_contents() == list(AWKWARD_NAMES.values())
    expect(page.locator(".nn-graph-legend")).to_contain_text("<img src=x>")
    page.click('[data-box="0"]')
    for shown in AWKWARD_NAMES.values():
        page.keyboard.press("ArrowDown")
        assert page.inner_text("h3") == shown
    assert page.evaluate("window.ran") is None


def test_a_transformer_shows_its_second_attention_and_is_searched_by_module(visit, tmp_path):
    transformer(tmp_path, "dynamo", depth=6).view(sizes={"length": 9}).save(tmp_path / "page.html")
    page = visit((tmp_path / "page.html").as_uri())
    expect(page.locator(".box:not(.open)", has_text="blocks.1.attn")).to_be_in_viewport(ratio=1)
    expect(page.locator(".nn-sizes")).to_have_text("costs at batch=1, length=9")
    search, panel = page.get_by_label("Find"), page.locator(".nn-panel")
    for query, shown in (
        ("blocks.4.attn", "classAttn"),
        ("node_Softmax_31", "moduleblocks.1.attn"),
    ):
        search.fill(query)
        expect(page.locator(".nn-match-count")).to_have_text("1 found")
        search.press("Enter")
        expect(panel).to_contain_text(shown)


def test_a_target_is_checked_when_it_is_chosen_and_the_inspector_gives_the_reason(live):
    b = nnkit.Builder()
    x = b.op("Relu", b.input("x", (1, 4, 4, 4)), name="fine")
    x = b.op("Gelu", x, name="smooth")
    view = b.build(b.op("TopK", x, np.array([2]))[0]).view()
    page = live(view)
    assert "litert" not in view._overlays
    page.get_by_label("Colour by").select_option("litert:micro")
    expect(box(page, "smooth").locator(".badge")).to_have_text("needs a rewrite")
    expect(box(page, "fine").locator(".badge")).to_have_text("taken")
    expect(page.locator(".badge", has_text="refused")).to_have_count(1)
    expect(page.get_by_label("Colour by")).to_have_value("litert:micro")
    assert view.color == "litert:micro"
    box(page, "smooth").click()
    expect(page.locator(".nn-panel .nn-alert")).to_contain_text("GELU")
