"""The workbench in a browser."""

import json

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import nnkit
from nnkit import edits, passes
from tests.render.names import AWKWARD_NAMES, chain_named
from tests.support.oracles import run_onnxruntime
from tests.widgets import bridge
from tests.widgets.jupyterlab import shows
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
    number = bench._content_of(bench._models[side])[1].number_of(name)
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


def test_a_request_for_a_list_that_has_changed_is_refused(open_bench):
    bench, page = open_bench(network(), [passes.simplify], verify=False)
    bench.apply(passes.to_nchw)
    press(page, "Remove")
    expect(page.get_by_role("alert")).to_contain_text("changed meanwhile")
    assert listed(page) == ["simplify", "to_nchw"]


def test_a_subgraphs_layer_is_not_taken_for_its_namesake(tmp_path):
    def graph(name, nodes, inputs, output):
        result = onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, [2])
        return onnx.helper.make_graph(nodes, name, inputs, [result])

    branch = graph("branch", [onnx.helper.make_node("Neg", ["x"], ["y"])], [], "y")
    nodes = [
        onnx.helper.make_node("If", ["c"], ["z"], then_branch=branch, else_branch=branch),
        onnx.helper.make_node("Relu", ["z"], ["y"]),
    ]
    info, kinds = onnx.helper.make_tensor_value_info, onnx.TensorProto
    inputs = [info("x", kinds.FLOAT, [2]), info("c", kinds.BOOL, [])]
    opsets = [onnx.helper.make_opsetid("", 18)]
    onnx.save(
        onnx.helper.make_model(graph("g", nodes, inputs, "y"), opset_imports=opsets),
        path := tmp_path / "if.onnx",
    )
    bench = nnkit.explore(nnkit.load(path))
    boxes = bench._content_of(bench.model)[1].atlas.boxes
    forms = {}
    for number, box in enumerate(boxes):
        if box.layer:
            bench._select(0, number)
            forms[box.layer.op] = bench._selection["form"]
    assert (forms["Relu"]["name"], forms["Neg"]) == ("y", None)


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


CELLS = [
    """
import nnkit
from tests.widgets.planted import network
bench, other = nnkit.explore(network()), nnkit.explore(network())
display(bench, other)
""",
    "print(list(bench.model.summary().op), other.passes)",
]


def test_in_jupyterlab_a_pass_is_applied_undone_and_exported(open_notebook, jupyterlab):
    notebook = open_notebook(CELLS)
    benches = notebook.run(0).locator(".nnkit-workbench")
    bench, other = benches.nth(0), benches.nth(1)

    bench.get_by_role("checkbox", name="to_nchw").click()
    shows(bench.locator(".nn-verdict"), "Equal within tolerance")
    shows(notebook.run(1), "['Transpose', 'Conv', 'Conv', 'Conv', 'Transpose'] []")
    assert listed(other) == []
    stand_ins = notebook.page.locator("[class^=nnkit-saved]").all()
    assert [stand_in.is_visible() for stand_in in stand_ins] == [False, False]

    bench.get_by_role("button", name="Export").click()
    bench.get_by_role("textbox", name="File").fill("exported.onnx")
    bench.get_by_role("button", name="Save").click()
    shows(bench.get_by_role("status"), "Saved")
    x = np.arange(240, dtype="f4").reshape(1, 6, 8, 5)
    results = run_onnxruntime(onnx.load(jupyterlab.folder / "exported.onnx"), {"x": x})
    np.testing.assert_array_equal(results["end"], x)

    bench.get_by_role("button", name="Undo").click()
    shows(bench.locator(".nn-stage-title"), "Source")
    shows(notebook.run(1), "['Conv', 'Conv', 'Conv'] []")
