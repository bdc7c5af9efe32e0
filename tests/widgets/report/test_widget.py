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
from nnkit.comparison.metrics import gaps
from nnkit.widgets.report.error_histogram import error_histogram_of
from tests.render.names import AWKWARD_NAMES, chain_named
from tests.support.graphs import one_op
from tests.widgets.planted import network, planted_report

VIEW = "application/vnd.jupyter.widget-view+json"


def cells(markup):
    return [html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", markup)]


def test_a_saved_report_shows_a_picture_and_a_table():
    data, _ = planted_report()._repr_mimebundle_()
    assert data.keys() == {VIEW, "text/html", "text/plain"}
    assert "data:image/png;base64,iVBOR" in data["text/html"]
    assert cells(data["text/html"])[5:10] == ["middle", "Conv", "4.2e-01", "4.2e-01", "culprit"]


def test_names_are_text_in_a_saved_report(recwarn):
    first, second = (chain_named(AWKWARD_NAMES, "<script>卷积", op) for op in ("Relu", "Sigmoid"))
    data, _ = nnkit.compare(first, second)._repr_mimebundle_()
    assert cells(data["text/html"])[::5] == list(AWKWARD_NAMES.values())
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
        gap = gaps(first, second)
        header, points = error_histogram_of(first, second, gap, 10)
        json.dumps(header, allow_nan=False)
        bins = header["histogram"]
        assert sum(bins["counts"]) + bins["equal"] + bins["infinite"] == first.size
        listed = [gap[tuple(element["index"])] for element in header["worst"]]
        assert listed == sorted(gap[gap > 0], reverse=True)[:8]
        pairs = set(zip(first.ravel().tolist(), second.ravel().tolist(), strict=True))
        assert set(map(tuple, np.frombuffer(points).reshape(-1, 2).tolist())) <= pairs

    check()


def test_the_scatter_keeps_a_lone_outlier_and_steps_are_counted_one_by_one():
    first = np.zeros(100_000, "i1")
    second = first.copy()
    second[[5, 6, 77_777]] = [1, -1, 3]
    header, points = error_histogram_of(first, second, gaps(first, second), 50)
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
