"""The workbench in a browser."""

import json
import warnings

import numpy as np
import pytest
from playwright.sync_api import expect

import nnkit
from nnkit import edits, passes
from tests.edits.test_subgraphs import branch_results, branching
from tests.render.names import AWKWARD_NAMES, chain_named
from tests.support.oracles import exported, run_onnxruntime
from tests.widgets import bridge
from tests.widgets.planted import network


@pytest.fixture
def open_bench(show):
    def open_bench(*args, **kwargs):
        bench = nnkit.explore(*args, **kwargs)
        bridge.mount(page := show(bridge.PAGE), bench)
        return bench, page

    return open_bench


def settle(page):
    page.wait_for_selector(".nnkit-workbench:not([aria-busy=true])")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    settle(page)


def tick(page, name):
    page.get_by_role("checkbox", name=name, exact=True).click()
    settle(page)


def type_in(page, label, text):
    page.get_by_role("textbox", name=label, exact=True).fill(text)
    page.keyboard.press("Enter")
    settle(page)


def choose(page, bench, name, side=-1):
    number = bench._sides.sides[side].content.number_of(name)
    graph = page.locator(".nn-side").nth(side)
    graph.get_by_label("Fit the whole graph").click()
    graph.locator(f'[data-box="{number}"]').click()
    bridge.catch_up(page)


def listed(page):
    return page.locator(".nn-listed .nn-step-title b").all_inner_texts()


def times(graph, *, factor=1.0):
    """Multiply the middle layer by `factor`."""
    return edits.insert("middle", "Mul", factor)(graph)


def test_passes_are_ticked_configured_and_reordered(open_bench):
    bench, page = open_bench(network(), [times])
    signs = page.locator(".nn-check")
    tick(page, "to_nchw")
    expect(signs).to_have_text(["✓", "✓"])
    tick(page, "io")
    press(page, "Apply")
    assert bench.model.inputs[0].shape == (1, 5, 6, 8)

    press(page, "Previous stage")
    type_in(page, "factor", "2")
    expect(signs).to_have_text(["≠", "✓"])
    expect(page.locator(".nn-verdict")).to_contain_text("Different at")
    press(page, "Move down")
    assert listed(page) == ["to_nchw", "times"]
    press(page, "Code")
    assert page.inner_text(".nn-code") == bench.code
    assert "passes.to_nchw(io=True),\n    partial(times, factor=2)," in bench.code

    tick(page, "times")
    expect(signs).to_have_text(["✓", ""])
    assert "Mul" not in set(bench.model.summary().op)
    page.keyboard.press("Control+z")
    settle(page)
    assert "Mul" in set(bench.model.summary().op)


def test_edits_by_hand(open_bench):
    bench, page = open_bench(network(), verify=False)
    choose(page, bench, "middle")
    type_in(page, "Name", "centre")
    expect(page.locator(".nn-side .selected[data-box]")).to_have_count(2)
    type_in(page, "strides", "2, 2")
    expect(page.locator(".nn-caption")).to_contain_text(["2 changed", "2 changed"])
    press(page, "End here")
    choose(page, bench, "start")
    press(page, "Bypass")
    expect(page.locator(".nn-tab").first).to_have_text("This step has removed start.")
    choose(page, bench, "x")
    type_in(page, "Shape", "2x4x4x5")
    x = np.arange(160, dtype="f4").reshape(2, 4, 4, 5)
    [(name, y)] = bench.model.run(x).items()
    assert (name, y.tolist()) == ("centre", x[:, ::2, ::2].tolist())
    assert listed(page) == ["rename", "set_attributes", "cut", "bypass", "set_input_shape"]


def test_a_refused_edit_says_why_and_changes_nothing(open_bench):
    bench, page = open_bench(model := network())
    choose(page, bench, "middle")
    for label, text, reason in (("group", "2", "groups"), ("Name", "end", "named 'end' already")):
        type_in(page, label, text)
        expect(page.get_by_role("alert")).to_contain_text(reason)
        expect(page.get_by_role("textbox", name=label)).to_have_value(text)
    assert (bench.model, listed(page)) == (model, [])
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()


def test_export_asks_before_it_replaces_a_file(open_bench, tmp_path):
    bench, page = open_bench(network(), verify=False)
    (path := tmp_path / "my model.onnx").write_text("mine")
    press(page, "Export")
    type_in(page, "File", str(tmp_path / "model.h5"))
    expect(page.get_by_role("alert")).to_contain_text("writes only")
    type_in(page, "File", f' "{path}"')
    assert path.read_text() == "mine"
    press(page, "Replace")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert nnkit.compare(bench.model, nnkit.load(path)).ok


def test_names_are_text(open_bench):
    title = "<img src=x onerror=ran=1>"
    renames = [edits.rename(str(at), name) for at, name in enumerate(reversed(AWKWARD_NAMES))]
    model = chain_named(map(str, range(len(renames))), title)
    bench, page = open_bench(model, renames, verify=False)
    assert page.locator("h2").first.inner_text() == title
    assert page.locator(".nn-listed .nn-step-title").last.inner_text().count("<script>") == 1
    page.get_by_label("Fit the whole graph").last.click()
    choose(page, bench, list(AWKWARD_NAMES)[-1])
    expect(page.get_by_role("textbox", name="Name")).to_have_value([*AWKWARD_NAMES.values()][-1])
    assert page.evaluate("window.ran") is None
    data, _ = bench._repr_mimebundle_()
    assert "<script" not in data["text/html"]
    json.dumps([data, bench.get_state()], ensure_ascii=False).encode()


def hold_kernel(page):
    """Leave all requests unanswered until the result is called."""
    page.evaluate("""() => {
      const [kernel, free] = [window.kernel, new Promise((resolve) => (window.release = resolve))];
      window.kernel = (message) => free.then(() => kernel(message));
    }""")
    return lambda: (page.evaluate("release()"), settle(page))


def test_replace_is_only_for_the_file_that_was_asked_about(open_bench, tmp_path):
    _, page = open_bench(network(), verify=False)
    (path := tmp_path / "ex.onnx").write_text("mine")
    field, replace = page.get_by_label("File"), page.get_by_role("button", name="Replace")
    press(page, "Export")
    type_in(page, "File", str(path))
    expect(replace).to_be_visible()
    field.fill(str(tmp_path / "other.onnx"))
    expect(replace).to_be_hidden()

    release = hold_kernel(page)
    field.fill(str(path))
    page.keyboard.press("Enter")
    field.fill(str(tmp_path / "other.onnx"))
    release()
    expect(page.get_by_role("status")).to_contain_text("Not saved")
    assert (replace.count(), path.read_text()) == (0, "mine")


def test_a_second_click_changes_nothing_else(open_bench):
    bench, page = open_bench(network(), [passes.fuse_pads, passes.to_nchw], verify=False)

    def click_twice(control, count):
        control.hover()
        for number in 1, count:  # the view is drawn anew in between
            page.mouse.down(click_count=number)
            page.mouse.up(click_count=number)
            settle(page)

    click_twice(page.get_by_role("checkbox", name="dequantize"), 2)
    click_twice(page.get_by_role("checkbox", name="fold_scales"), 1)  # too slow for a double click
    assert listed(page) == ["fuse_pads", "to_nchw", "dequantize", "fold_scales"]
    page.locator(".nn-listed .nn-step-title").first.click()
    click_twice(page.get_by_role("button", name="Move down"), 2)
    click_twice(page.get_by_role("button", name="Remove", exact=True), 2)
    assert bench.passes == [passes.to_nchw, passes.dequantize, passes.fold_scales]


def test_clicks_that_wait_for_the_kernel_reach_the_steps_that_they_were_for(open_bench):
    bench, page = open_bench(network(), [passes.fuse_pads, passes.to_nchw], verify=False)
    page.locator(".nn-listed .nn-step-title").first.click()
    settle(page)
    release = hold_kernel(page)
    for _ in range(2):
        page.get_by_role("button", name="Remove", exact=True).click()
    names = ["to_nchw", "simplify", "dequantize", "simplify"]
    boxes = [page.get_by_role("checkbox", name=name, exact=True) for name in names]
    for box in boxes:
        box.click()
    assert [box.is_checked() for box in boxes] == [False, True, True, True]
    release()
    assert listed(page) == ["to_nchw", "simplify", "dequantize"]
    assert bench.passes == [passes.simplify, passes.dequantize]
    expect(page.get_by_role("alert")).to_be_hidden()


def test_an_edit_for_a_model_that_has_changed_is_refused(open_bench):
    bench, page = open_bench(network(), verify=False)
    choose(page, bench, "middle")
    bench.apply(passes.to_nchw)
    press(page, "Bypass")
    expect(page.get_by_role("alert")).to_contain_text("has changed since")
    assert listed(page) == ["to_nchw"]


def test_the_graphs_move_together_and_a_cut_can_start_after_a_layout_change(open_bench):
    bench, page = open_bench(network(), [passes.to_nchw])
    choose(page, bench, "middle")
    chosen = page.locator(".nn-side .selected[data-box]")
    old = [box.bounding_box() for box in chosen.all()]
    chosen.first.hover()
    page.mouse.down()
    page.mouse.move(old[0]["x"] + 20, old[0]["y"] - 30)
    page.mouse.up()
    page.get_by_label("Zoom in").first.click()
    left, right = (box.bounding_box() for box in chosen.all())
    assert left["y"] < old[0]["y"] - 30 and right["y"] == pytest.approx(left["y"], abs=3)
    assert right["height"] == pytest.approx(left["height"], abs=1)

    press(page, "Start here")
    x = np.arange(240, dtype="f4").reshape(1, 6, 8, 5)
    np.testing.assert_array_equal(run_onnxruntime(exported(bench.model), {"middle": x})["end"], x)


def test_a_block_opens_the_one_with_its_layers_on_the_other_side(open_bench, corpus):
    model = nnkit.load(corpus / "tflite/face_detection_front.tflite")
    _, page = open_bench(model, [passes.cut(inputs=["activation_9"])], verify=False)
    before, after = page.locator(".nn-side").all()
    for side in before, after:
        side.get_by_label("Collapse all blocks").click()
    after.get_by_label("Fit the whole graph").click()
    after.get_by_label("Expand residual block 1", exact=True).click()
    expect(before.locator(".box.open > title")).to_have_text(["residual block 10"])


def test_a_removed_layer_is_in_view_however_far_down_it_is(open_bench, mobilenet):
    _, page = open_bench(mobilenet, [edits.bypass("block_9/depthwise")], verify=False)
    expect(page.locator('.box:has(> title:text-is("block_9/depthwise"))')).to_be_in_viewport(
        ratio=1
    )
    expect(
        page.locator(".nn-side").last.locator('.box:has(> title:text-matches("block_9"))').last
    ).to_be_in_viewport()


def test_a_layer_inside_a_subgraph_is_edited(open_bench, tmp_path):
    bench, page = open_bench(branching(tmp_path), verify=False)
    choose(page, bench, "z")
    press(page, "Open else_branch")
    page.locator('.box:has(> title:text-is("n"))').click()
    expect(page.get_by_role("button", name="Start here")).to_be_hidden()
    press(page, "Bypass")
    assert listed(page) == ["bypass in else_branch"]
    expect(page.locator(".nn-trail")).to_contain_text(["else_branch", "else_branch"])
    expect(page.locator(".nn-side").first).to_contain_text("Neg")
    expect(page.locator(".nn-side").last).not_to_contain_text("Neg")
    assert branch_results(bench.model) == [[2, 1], [4, 5]]


def test_a_steps_warning_is_shown(open_bench):
    def worry(graph):
        warnings.warn("the labels are lost", stacklevel=1)
        return graph

    with pytest.warns(UserWarning, match="labels"):
        _, page = open_bench(network(), [worry], verify=False)
    expect(page.get_by_role("note")).to_have_text("Warning: the labels are lost.")


def test_python_drives_and_observes_the_workbench():
    bench, seen = nnkit.explore(model := network()), []
    bench.observe(lambda change: seen.append(change["new"]), "model")
    bench.apply(passes.to_nchw, passes.simplify)
    changed = bench.model
    assert bench.passes == [passes.to_nchw, passes.simplify]
    data, _ = bench._repr_mimebundle_()
    assert all(part in data["text/html"] for part in ("<img", "+2 Transpose", "passes.simplify,"))
    bench.undo()
    bench.redo()
    assert seen == [changed, model, changed]
    with pytest.raises(nnkit.NNKitError, match="nothing to redo"):
        bench.redo()
    with pytest.raises(nnkit.NNKitError, match="with a Model and a list"):
        nnkit.explore(model, passes.simplify)
