"""What the four widgets keep in a cell's metadata, at version 1."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnkit

ROWS = np.linspace(-1, 1, 40, dtype=np.float32).reshape(20, 2)


def source(offset=0.0):
    b = nnkit.Builder("net")
    y = b.op("MatMul", b.input("x", (1, 2)), np.float32([[1, 2], [3, 4]]), name="product")
    return b.build(b.op("Add", b.op("Tanh", y), np.float32([offset, 1]), name="sum"))


WIDGETS = {
    "graph": lambda: source().view(),
    "workbench": lambda: nnkit.explore(source()),
    "quantization": lambda: nnkit.explore_quantization(source(), ROWS),
    "report": lambda: nnkit.compare(source(), source(0.5), inputs=ROWS[:1]).view(),
}


def restored(name, **changes):
    widget = WIDGETS[name]()
    records = json.loads(Path(__file__).with_name("kept_state_1.json").read_bytes())
    [record] = (record for record in records if record["key"] == widget._kept["key"])
    widget._answer_host({"want": "restore", **record, **changes})
    return widget


def test_the_graph_view_gets_its_colours():
    assert restored("graph").color == "macs"


def test_the_workbench_gets_its_steps():
    [y] = restored("workbench").model.run(ROWS[:1]).values()
    expected = np.add(np.tanh(ROWS[:1] @ [[1, 2], [3, 4]]), [0, 1]) / 2
    np.testing.assert_allclose(y, expected, atol=1e-6)


def test_the_quantization_widget_gets_its_layers():
    assert restored("quantization").recipe["layers"] == {"product": "float32"}


def test_the_diff_widget_gets_its_tolerance():
    assert not WIDGETS["report"]().report.ok
    assert restored("report").report.ok


@pytest.mark.parametrize(("version", "cause"), [(2, "upgrade nnkit"), ("1", "damaged")])
def test_another_version_is_refused(version, cause):
    with pytest.raises(nnkit.InputError, match=f"is of version {version!r}, not 1; .*{cause}"):
        restored("graph", version=version)
