"""What the diff widget says first, where it leads, and what it saves."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import nnkit
from tests.render.names import chain_named
from tests.widgets.planted import digits_report, network, planted_report

LAYERS = "td.nn-layer"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tolerate(page, rtol):
    page.get_by_role("textbox", name="rtol").fill(rtol)
    press(page, "Apply")


def test_the_reasons_and_the_outputs_come_first_and_lead_to_their_layers(open_report):
    _, page, _ = open_report(report := planted_report())
    expect(page.locator(".nn-reasons li")).to_contain_text(
        ["The output 'end' is off by", f"middle: {report.diagnosis['middle']}"]
    )
    expect(page.locator(".nn-outputs td")).to_have_text(["end", "1e+02", "0.0003", "different"])
    tops = [page.locator(each).bounding_box()["y"] for each in (".nn-outputs", ".nn-depth")]
    assert tops == sorted(tops)
    page.locator(".nn-outputs tbody tr").click()
    expect(page.locator(".nn-summary")).to_contain_text("Accumulated error 4.2e-01")
    expect(page.locator("h3")).to_have_text("end")
    page.locator(".nn-link").click()
    expect(page.locator("h3")).to_have_text("middle")


def test_selection_table_chart_and_colours_follow_the_ranking(open_report):
    widget, page, _ = open_report(report := digits_report(False))
    ranking = report.ranking
    assert ranking.index[0] != report.table["isolated"].idxmax()
    assert widget.selected == ranking["layer"].iloc[0]
    assert page.locator("td.nn-number").all_inner_texts() == list(map(str, ranking.index))
    expect(page.locator("td.nn-effect").first).to_have_text(f"{ranking['effect'].iloc[0]:.1e}")
    expect(page.locator(".nn-graph-legend")).to_contain_text("effect on the outputs")
    cells = widget._content["overlays"]["effect"]["cells"]
    selected = page.get_attribute(".selected[data-box]", "data-box")
    assert cells[selected][0] == max(place for place, _ in cells.values())
    page.locator(".nn-rank", has_text="2").click()
    expect(page.locator(".nn-layer-title")).to_contain_text("rank 2 by effect")
    expect(page.locator("h3")).to_have_attribute("title", ranking["layer"].iloc[1])


def test_a_laptop_shows_every_column_whole_and_steps_sort_as_they_read(open_report):
    _, page, _ = open_report(digits_report(True))
    page.set_viewport_size({"width": 900, "height": 768})
    for title in ("op", "dB"):
        expect(page.locator(".nn-table th", has_text=title)).to_be_visible()
    numbers = page.locator(".nn-table :is(th, td):not(.nn-layer, .nn-op)")
    assert numbers.evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth)")
    for title, column in ("isolated", "isolated"), ("accum.", "accumulated"):
        page.locator(".nn-table th", has_text=title).get_by_role("button").click()
        steps = [float(x.split()[0]) for x in page.locator(f"td.nn-{column}").all_inner_texts()]
        assert steps == sorted(steps, reverse=True)
    page.locator(LAYERS).first.click()
    page.locator(".nn-switch").get_by_text("accumulated").click()
    expect(page.locator(".nn-worst td").nth(3)).to_have_text(f"{steps[0]:g}")


def test_no_two_rows_of_a_transformer_read_alike(open_report):
    model = nnkit.load("sample_models/digits_vit.onnx")
    _, page, _ = open_report(nnkit.compare(model, model))
    page.set_viewport_size({"width": 930, "height": 768})
    page.wait_for_function("document.querySelector('.nn-depth svg').clientWidth < 700")
    labels = page.locator(LAYERS).all_inner_texts()
    assert len(set(labels)) == len(labels) > 50


def test_the_table_is_filtered_by_a_layers_own_name_first(open_report):
    model = chain_named(["block_5/add;block_7/conv;tail", "block_7/conv", "block_7/add"])
    _, page, _ = open_report(nnkit.compare(model, model))
    field = page.get_by_role("searchbox", name="Filter the layers")
    for query, numbers in ("tail", "0"), ("relu ADD", "02"), ("culprit", ""), ("block_7", "12"):
        field.fill(query)
        expect(page.locator("td.nn-number")).to_have_text(list(numbers))
    expect(page.locator(".nn-filter")).to_have_text("2 of 3 layers")
    field.press("Enter")
    expect(page.locator("h3")).to_have_text("block_7/conv")
    field.press("ArrowDown")
    expect(page.locator("h3")).to_have_text("block_7/add")


INPUTS = [np.linspace(0, top, 240, dtype="f4").reshape(1, 6, 8, 5) for top in (100, 1, 10)]


@pytest.fixture
def save_as(tmp_path):
    def save_as(page, name):
        page.get_by_role("textbox", name="File for the report").fill(str(tmp_path / name))
        press(page, "Save")
        return tmp_path / name

    return save_as


def test_save_writes_what_is_shown_and_says_which_report_that_is(open_report, save_as, visit):
    report = nnkit.compare(network(), network(fault=0.5), inputs=INPUTS, rtol=0.9)
    widget, page, _ = open_report(report)
    expect(page.locator(".nn-changed")).to_be_empty()
    page.get_by_role("combobox", name="input").select_option("2")
    tolerate(page, "0.01")
    expect(page.locator("h2")).to_contain_text("Different")
    expect(page.locator(".nn-changed")).to_contain_text(
        "The original report is unchanged: equal on 3 given inputs, with rtol 0.9, atol 1e-06."
    )
    page.locator(LAYERS).last.click()
    paths = []
    for name in "shown.html", "shown.json":
        paths.append(save_as(page, name))
        expect(page.locator(".nn-saved")).to_have_text(f"Saved {paths[-1]}")
    saved = visit(paths[0].as_uri())
    assert saved.inner_text("h2") == page.inner_text("h2")
    expect(saved.locator(".nn-pair")).to_contain_text(
        "inputs input 2 of 3tolerance rtol 0.01, atol 1e-06"
    )
    expect(saved.locator("h3")).to_have_text("end")
    stored = json.loads(paths[1].read_text())
    assert (stored["result"], stored["inputs"]) == ("different", "input 2 of 3")

    press(page, "Show the original")
    expect(page.get_by_role("textbox", name="rtol")).to_have_value("0.9")
    expect(page.locator(".nn-changed")).to_be_empty()
    assert widget.report is report


def test_save_replaces_only_the_file_that_it_has_warned_of(open_report, save_as, tmp_path):
    _, page, _ = open_report(planted_report())
    for name in "a.csv", "b.csv", "model.onnx":
        (tmp_path / name).write_text("mine")
    save_as(page, "model.onnx")
    expect(notice := page.locator(".nn-saved")).to_contain_text("must end in one of")
    save_as(page, "a.csv")
    expect(notice).to_contain_text("a.csv exists")
    page.get_by_role("textbox", name="File for the report").fill("another.csv")
    expect(notice).to_be_empty()
    save_as(page, "b.csv")
    press(page, "Replace")
    expect(notice).to_contain_text("Saved")
    kept = [(tmp_path / x).read_bytes() == b"mine" for x in ("a.csv", "b.csv", "model.onnx")]
    assert kept == [True, False, True]


def test_all_inputs_of_a_generator_can_be_shown_again(open_report):
    report = nnkit.compare(network(), network(fault=0.5), inputs=iter(INPUTS), rtol=1 / 3)
    _, page, _ = open_report(report)
    choice, verdict = page.get_by_role("combobox", name="input"), page.locator("h2")
    tolerate(page, "0.9")
    expect(page.get_by_role("alert")).to_contain_text("only the worst was kept")
    choice.select_option("1 (worst)")
    expect(verdict).to_contain_text("Equal")
    choice.select_option("all 3")
    expect(verdict).to_contain_text("Different at 'middle' (3 of 3 layers compared on 3 inputs)")
    expect(page.get_by_role("alert")).to_contain_text("keep their first tolerance")
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_be_empty()
