"""The kernel's half of the diff widget."""

import html
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from ipywidgets.embed import embed_minimal_html

import nnkit
from nnkit import widgets
from nnkit.widgets.report import findings
from nnkit.widgets.report.error_histogram import error_histogram_of
from nnkit.widgets.report.tensor_pair import TensorPair
from tests.render.names import AWKWARD_NAMES, chain_named
from tests.support.graphs import one_op
from tests.widgets.planted import digits_report, network, planted_report

VIEW = "application/vnd.jupyter.widget-view+json"


def cells(markup):
    return [html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", markup)]


def test_a_saved_report_shows_a_picture_and_a_table():
    data, _ = planted_report()._repr_mimebundle_()
    assert data.keys() == {VIEW, "text/html", "text/plain"}
    assert "data:image/png;base64,iVBOR" in data["text/html"]
    assert cells(data["text/html"])[:4] == ["end", "1e+02", "0.0003", "different"]
    assert cells(data["text/html"])[15:18] == ["4.2e-01", "4.2e-01", "culprit"]


def test_names_are_text_in_a_saved_report(recwarn):
    first, second = (chain_named(AWKWARD_NAMES, "<script>卷积", op) for op in ("Relu", "Sigmoid"))
    data, _ = nnkit.compare(first, second)._repr_mimebundle_()
    assert cells(data["text/html"])[5::7] == list(AWKWARD_NAMES.values())
    assert "<script" not in data["text/html"]
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_the_selection_is_read_and_set_by_name():
    widget = planted_report().view()
    assert widget.selected == "middle"
    widget.selected = "end"
    assert widget.get_state()["_row"] == 2
    widget.set_state({"_row": 0})
    assert widget.selected == "start"
    with pytest.raises(nnkit.NNKitError, match="no layer 'nowhere'"):
        widget.selected = "nowhere"
    widget.selected = None
    assert widget.get_state()["_row"] is None


def test_without_a_culprit_the_selection_starts_on_the_worst_layer():
    close = nnkit.compare(network(), network(fault=1e-7))
    assert close.ok
    assert close.view().selected == "middle"


def test_among_noisy_layers_the_culprit_that_ranks_first_is_selected():
    def chain(factors):
        b = nnkit.Builder()
        x = b.input("x", (1, 8))
        for name, factor in zip("abc", factors, strict=True):
            x = b.op("Mul", x, factor, name=name)
        return b.build(x)

    for noise, selected in (0, "a"), (5e-5, "c"):
        report = nnkit.compare(chain([2, 2, 2]), chain([2.1, 2 + noise, 3]))
        assert (report.culprits, report.view().selected) == (["a", "c"], selected)


def test_what_there_is_no_time_to_rank_is_said_and_ranked_on_request(monkeypatch):
    monkeypatch.setattr(findings, "NOISY_SECONDS", 0)
    monkeypatch.setattr(findings, "ROUNDING_SECONDS", 0)
    widget = digits_report.__wrapped__(False).view()
    assert "The effect of 14 layers is not measured" in widget._repr_mimebundle_()[0]["text/html"]
    widget._answer({"action": "rank"})
    assert widget._content["unranked"] == 0
    assert widget._content["ranked"] == digits_report(False).ranking.index.tolist()


@pytest.mark.parametrize("int8_first", [False, True])
@pytest.mark.parametrize("kind", ["isolated", "accumulated"])
def test_every_layers_maps_and_worst_elements_reach_its_error_in_the_table(kind, int8_first):
    widget = (report := digits_report(int8_first)).view()
    for row, error in report.table[kind].dropna().items():
        request = {"row": row, "isolated": kind == "isolated", "index": None, "window": None}
        reply = widget._answer({"action": "tensors", **request})
        first, _ = report.tensors(report.table.layer[row], kind == "isolated")
        largest = error * (1 if int8_first else np.abs(first).max())
        a, b, gap = (np.frombuffer(buffer, "<f4") for buffer in reply["buffers"][:3])
        bars = np.frombuffer(reply["buffers"][5], "<f4")
        found = [np.abs(a - b).max(), gap.max(), bars.max(), reply["errors"]["top"]]
        assert found == pytest.approx([largest] * 4, rel=1e-3)
        assert float(reply["errors"]["worst"][0]["difference"]) == pytest.approx(largest, rel=1e-2)


@pytest.mark.parametrize(
    "state",
    [
        {"input": "7", "tolerance": {"rtol": "", "atol": "0", "steps": ""}},
        {"input": "as given", "tolerance": {"rtol": [1], "atol": "0", "steps": ""}},
        {"input": "as given", "tolerance": {}},
        [],
    ],
)
def test_kept_choices_that_do_not_fit_are_refused(state):
    widget = (report := planted_report()).view()
    with pytest.raises(nnkit.NNKitError):
        widget._answer_host({"want": "restore", "state": json.dumps(state)})
    assert widget.report is report


def test_no_tensor_is_part_of_the_state(offset_report):
    x = np.ones((500, 500), "f4")
    state = offset_report(x, x).view().get_state()
    del state["_esm"], state["_css"]
    assert len(json.dumps(state, allow_nan=False)) < 10_000


def test_a_page_is_bounded_however_large_the_report():
    def chain(factor):
        b = nnkit.Builder()
        x = b.input("x", (100, 100))
        for number in range(310):
            x = b.op("Mul", x, factor, name=f"layer {number}")
        return b.build(x)

    page = widgets.report_page(nnkit.compare(chain(1.0), chain(1.000001)))
    assert len(page.encode()) < 4_000_000
    assert "the 300 worst layers" in page


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i4", "?"])
def test_the_histogram_accounts_for_every_element(dtype):
    @given(arrays(dtype, (2, 5, 6)))
    def check(sides):
        first, second = sides
        gap = (pair := TensorPair(first, second)).gap
        header, points = error_histogram_of(pair, 1.5, 10)
        json.dumps(header, allow_nan=False)
        bins = header["histogram"]
        assert sum(bins["counts"]) + bins["equal"] + bins["beyond"] == first.size
        assert sum(bins["over"]) == np.count_nonzero((gap > 1.5) & (gap <= pair.top))
        listed = [gap[tuple(element["index"])] for element in header["worst"]]
        assert listed == sorted(gap[gap > 0], reverse=True)[:8]
        pairs = set(zip(first.ravel().tolist(), second.ravel().tolist(), strict=True))
        assert set(map(tuple, np.frombuffer(points).reshape(-1, 2).tolist())) <= pairs

    check()


def test_the_scatter_keeps_a_lone_outlier_and_steps_are_counted_one_by_one():
    first = np.zeros(100_000, "i1")
    second = first.copy()
    second[[5, 6, 77_777]] = [1, -1, 3]
    header, points = error_histogram_of(TensorPair(first, second), 1, 50)
    assert header["histogram"]["counts"] == [2, 0, 1]
    assert [0, 3] in np.frombuffer(points).reshape(-1, 2).tolist()


def test_widgets_can_be_embedded_in_a_page_while_ours_are_alive(tmp_path):
    ours = [planted_report().view(), network().view(), nnkit.explore(network())]
    embed_minimal_html(tmp_path / "page.html", views=ours)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(widget.model_id in page for widget in ours)
    assert ours[0].get_state(drop_defaults=True)["_row"] == 1


def test_a_users_backend_is_shown_and_compared_again():
    x = np.linspace(-1, 1, 8, dtype=np.float32)
    report = nnkit.compare(one_op("Tanh", x), lambda inputs: 1.01 * np.tanh(inputs["x"]))
    widget = report.view()
    assert "only the outputs" in widget._repr_mimebundle_()[0]["text/html"]
    widget._answer({"action": "compare", "input": 1, "tolerance": {"rtol": "0.1"}})
    assert (report.result, widget.report.result) == ("different", "equal")
