"""The diff widget in a browser. `show` fails a test on console errors and requests."""

import numpy as np
import pytest
from playwright.sync_api import expect

import nnkit
from nnkit import widgets
from tests.render.names import AWKWARD_NAMES, chain_named
from tests.widgets import bridge
from tests.widgets.jupyterlab import shows
from tests.widgets.planted import network, planted_report

NOT_FINITE = [255, 43, 214, 255]
TITLE, ROWS, WORST = ".nn-layer-title h3", ".nn-table tbody tr", ".nn-worst tbody tr"
LEGENDS = ".nn-maps .nn-legend span"
FAULTY = ["3", "338", "3", "338", "0", "100"]


def pixels(page):
    """The colours of the three maps, as [map, cell, RGBA]."""
    read = "all => all.map(c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data])"
    return np.reshape(page.locator(".nn-maps canvas").evaluate_all(read), (3, -1, 4))


def switch(page, kind):
    page.locator(".nn-switch").get_by_role("button", name=kind).click()


def test_a_page_opens_on_the_culprits_worst_channel(show):
    report = planted_report()
    page = show(widgets.report_page(report))
    expect(page.locator("tr.nn-selected.nn-culprit")).to_contain_text("middle")
    expect(page.locator(".nn-diagnosis")).to_contain_text(report.diagnosis["middle"])
    expect(page.locator(".nn-cut")).to_contain_text("[0, :, :, 3]. Down: height. Across: width.")
    expect(page.locator(WORST).first.locator("td")).to_have_text(
        ["[0,0,0,3]", "3.0", "103.0", "100"]
    )
    expect(page.locator(".nn-histogram")).to_contain_text("48 of 240 differ")
    expect(page.locator(".nn-histogram .nn-bar")).to_have_class("nn-bar nn-over")
    assert page.get_attribute(".nn-sample.nn-over", "d").count("M") == 48
    expect(page.locator(".nn-limits")).to_contain_text("only the worst slice")
    assert page.locator(LEGENDS).all_inner_texts() == FAULTY
    first, second, _ = pixels(page)
    # On a shared scale equal values have equal colours, and 100 more is 20 cells further on.
    np.testing.assert_array_equal(first[20:], second[:-20])
    assert len(np.unique(first, axis=0)) == 48

    canvas = page.locator(".nn-maps canvas").first
    size = canvas.bounding_box()
    canvas.hover(position={"x": size["width"] * 2.5 / 8, "y": size["height"] * 4.5 / 6})
    expect(page.locator(".nn-cut")).to_contain_text("[0, 4, 2, 3] first 173 second 273")

    page.locator(ROWS).last.click()
    expect(page.locator(".nn-worst")).to_contain_text("The two tensors are identical.")
    switch(page, "accumulated")
    expect(page.locator(WORST).first).to_contain_text("100")


def test_chart_table_graph_and_python_share_one_selection(open_report):
    widget, page, requests = open_report(planted_report())

    def expect_selected(number, name):
        node = widget._nodes.number_of(name)
        expect(page.locator(TITLE)).to_have_text(name)
        expect(page.locator("tr.nn-selected")).to_contain_text(name)
        expect(page.locator(".selected[data-box]")).to_have_attribute("data-box", str(node))
        chart, cursor = (page.locator(each).bounding_box() for each in (".nn-depth", ".nn-cursor"))
        assert round(2 * (cursor["x"] - chart["x"]) / chart["width"]) == number
        bridge.catch_up(page)
        assert widget.selected == name

    expect_selected(1, "middle")
    assert [request["row"] for request in requests] == [1]
    page.locator(f'[data-box="{widget._nodes.number_of("start")}"]').click()
    expect_selected(0, "start")
    page.locator(".nn-depth").click(position={"x": 620, "y": 50})
    expect_selected(2, "end")
    page.press(".nn-table", "ArrowUp")
    expect_selected(1, "middle")
    widget.selected = "start"
    bridge.catch_up(page)
    expect_selected(0, "start")


def test_the_table_sorts_and_the_keys_follow_its_order(open_report):
    _, page, _ = open_report(planted_report())
    for column, order in [
        ("layer", "end middle start"),
        ("layer", "start middle end"),
        ("status", "middle start end"),
        ("accum.", "middle end start"),
    ]:
        page.locator(".nn-table th", has_text=column).get_by_role("button").click()
        assert page.locator("td.nn-layer").all_inner_texts() == order.split()
    page.press(".nn-table", "ArrowDown")
    expect(page.locator(TITLE)).to_have_text("end")


def test_a_long_table_follows_the_selection_and_the_scroll_bar(open_report):
    model = chain_named(f"layer {number}" for number in range(400))
    widget, page, _ = open_report(nnkit.compare(model, model))
    widget.selected = "layer 333"
    bridge.catch_up(page)
    expect(page.locator("tr.nn-selected")).to_be_in_viewport(ratio=0.9)
    assert page.locator(ROWS).count() < 250
    page.locator(".nn-table").evaluate("table => table.scrollTop = 0")
    expect(page.locator("td.nn-layer").first).to_have_text("layer 0")


def test_a_worst_element_leads_to_its_channel(open_report):
    _, page, _ = open_report(planted_report())
    (channel := page.get_by_role("spinbutton", name="channel")).fill("0")
    expect(page.locator(LEGENDS)).to_have_text(["0", "235", "0", "235", "0", "100"])
    page.locator(WORST).last.click()
    expect(channel).to_have_value("3")
    expect(page.locator(LEGENDS)).to_have_text(FAULTY)


def test_the_tolerance_and_the_input_are_changed(open_report):
    first, second = (chain_named("a", op=op) for op in ("Relu", "Abs"))
    inputs = [np.float32([[4, 3, 2, last]]) for last in (1, -1)]
    widget, page, _ = open_report(report := nnkit.compare(first, second, inputs=inputs))
    verdict, rtol = page.locator("header h2").first, page.get_by_role("textbox", name="rtol")

    def tolerate(text):
        rtol.fill(text)
        rtol.press("Enter")

    expect(page.locator("td.nn-isolated")).to_have_text("2.5e-01")
    tolerate("0.3")
    expect(verdict).to_contain_text("Equal within tolerance")
    assert (widget.report.ok, report.ok) == (True, False)
    for text, reason in (("0,3", "must be a number"), ("-1", "not negative")):
        tolerate(text)
        expect(page.get_by_role("alert")).to_contain_text(reason)
    tolerate("")
    expect(verdict).to_contain_text("Different at 'a'")
    page.get_by_role("combobox", name="input").select_option("0")
    expect(page.locator("td.nn-isolated")).to_have_text("0")
    expect(page.locator(".nn-worst")).to_contain_text("identical")


def test_quantized_errors_are_counted_in_steps(open_report):
    model = nnkit.load("sample_models/digits_mobilenet_int8.tflite")
    _, page, _ = open_report(nnkit.compare(model, model))
    expect(page.locator(".nn-layer-title")).to_contain_text("tolerance 1 step")
    expect(page.get_by_role("textbox", name="steps")).to_be_visible()


def test_names_are_text_in_a_page(show):
    name = "</title><script>window.ran=1</script>"
    first, second = (chain_named(AWKWARD_NAMES, name, op) for op in ("Relu", "Sigmoid"))
    report = nnkit.compare(first, second)
    page = show(widgets.report_page(report))
    assert report.verdict.startswith(f"{page.text_content('h2')}: ")
    assert page.locator(".nn-link").all_inner_texts() == [AWKWARD_NAMES[x] for x in report.culprits]
    assert page.inner_text("header").count(name) == 2
    assert page.locator("td.nn-layer").all_inner_texts() == list(AWKWARD_NAMES.values())
    page.locator(ROWS).first.click()
    for shown in AWKWARD_NAMES.values():
        assert page.inner_text(TITLE) == shown
        page.press(".nn-table", "ArrowDown")
    assert page.evaluate("window.ran") is None


def test_values_that_are_not_finite_are_marked(show, offset_report):
    report = offset_report(np.float32([1, 2, 3]), np.float32([0, np.nan, np.inf]))
    page = show(widgets.report_page(report))
    expect(page.locator(".nn-colour-keys")).to_have_text("NaN or infinite")
    marked = (pixels(page) == NOT_FINITE).all(axis=-1)
    assert marked.tolist() == [[False] * 3, [False, True, True], [False, True, True]]
    expect(page.locator(WORST).first.locator("td")).to_have_text(["[1]", "2.0", "nan", "inf"])
    expect(page.locator(".nn-depth")).to_contain_text("∞")


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.ones((0, 3), "f4"), "the tensor is empty"),
        (np.ones((), "f4"), "A single element"),
        (np.full(1000, 2**30 - 1, "i4"), "[0]10737418232147483646"),
        (np.ones((2, 3, 4, 5, 6), "f8"), "Down: axis 3. Across: axis 4."),
    ],
)
def test_unusual_tensors(show, offset_report, x, expected):
    page = show(widgets.report_page(offset_report(x, x)))
    expect(page.locator(".nn-evidence")).to_contain_text(expected)


def test_a_layer_without_a_pair_of_tensors_says_why(show):
    strided = network().apply(nnkit.edits.set_attributes("middle", strides=(2, 2)))
    page = show(widgets.report_page(nnkit.compare(network(), strided)))
    expect(page.locator(".nn-message")).to_have_text("Nothing to draw: the shapes differ.")
    page.locator("tr.nn-not-compared").click()
    expect(page.locator(".nn-message")).to_contain_text("its input differs in shape")


CELLS = [
    """
from tests.widgets.planted import planted_report
view = planted_report().view()
display(view, planted_report())
""",
    "print('picked', view.selected)",
    "planted_report()",
]


def test_in_jupyterlab_a_layer_is_picked_and_a_tolerance_is_kept(open_notebook, jupyterlab):
    notebook = open_notebook(CELLS)
    reports = notebook.run(0).locator(".nnkit-report")
    report, other = reports.nth(0), reports.nth(1)

    shows(report.locator(LEGENDS), FAULTY)
    report.get_by_role("button", name="Save reproducer").click()
    shows(report.get_by_role("status").last, "Saved in")
    with np.load(jupyterlab.folder / "reproducer_1/second_outputs.npz") as saved:
        assert saved["middle"][0, 0, 0].tolist() == [0, 1, 2, 103, 4]

    report.get_by_role("slider", name="channel").focus()
    notebook.page.keyboard.press("ArrowDown")
    shows(report.locator(".nn-cut"), "[0, :, :, 2]")
    notebook.page.keyboard.press("ArrowLeft")
    shows(report.locator(".nn-cut"), "[0, :, :, 1]")

    report.locator(ROWS).first.click()
    for _ in range(2):
        notebook.page.keyboard.press("ArrowDown")
    shows(report.locator(LEGENDS), ["0", "235", "0", "235", "0", "0"])
    switch(report, "accumulated")
    shows(report.locator(LEGENDS), FAULTY)
    shows(notebook.run(1), "picked end")
    shows(other.locator(TITLE), "middle")
    shows(other.locator(".nn-switch [aria-pressed=true]"), "isolated")

    cell = notebook.run(2)
    cell.get_by_role("textbox", name="rtol").fill("0.5")
    notebook.page.keyboard.press("Enter")
    shows(cell.locator(".nnkit-report h2"), "Equal")
    shows(cell.locator('[class^="nnkit-saved"]'), "Equal")
    saved = notebook.save().cells[2].outputs[-1].data["text/html"]
    assert "Equal within" in saved and "rtol 0.5" in saved
    assert "The original report is different" in saved
    notebook.run(2)
    shows(cell.locator(".nnkit-report h2"), "Different")
    cell.get_by_role("button", name="Restore").click()
    shows(cell.locator(".nnkit-report h2"), "Equal")
