"""The workbench in a real JupyterLab."""

import numpy as np
import onnx
from playwright.sync_api import expect

from tests.support.oracles import run_onnxruntime
from tests.widgets.jupyterlab import PATIENCE_MS, shows
from tests.widgets.workbench.test_view import listed

CELLS = [
    """
import os, time, nnkit, numpy
from tests.widgets.planted import network
net = network()
bench = nnkit.explore(net, inputs=[numpy.arange(240, dtype="f4").reshape(1, 6, 8, 5)] * 2)
other = nnkit.explore(network(fault=1))
display(bench, other)
""",
    "while not os.path.exists('go'): time.sleep(0.05)",
    "print(list(bench.model.summary().op), other.passes)",
]


def test_steps_are_clicked_exported_kept_and_restored(open_notebook, jupyterlab):
    notebook = open_notebook(CELLS)
    views = notebook.run(0).locator(".nnkit-host")
    bench, other = views.nth(0), views.nth(1)

    notebook.start(1)
    for name in "simplify", "to_nchw":
        bench.get_by_role("checkbox", name=name).check()
    (jupyterlab.folder / "go").touch()
    expect(bench.locator(".nn-check")).to_have_text(["✓", "✓"], timeout=PATIENCE_MS)
    assert listed(other) == []

    bench.locator('.box:has(> title:text-is("middle"))').last.click()
    bench.get_by_role("textbox", name="Name").fill("centre")
    notebook.page.keyboard.press("Enter")
    shows(bench.locator(".nn-stage-title"), "3. rename")
    bench.get_by_role("button", name="Export").click()
    bench.get_by_role("textbox", name="File").fill("exported.onnx")
    notebook.page.keyboard.press("Enter")
    shows(bench.locator(".nn-tab").get_by_role("status"), "Saved")
    x = np.arange(240, dtype="f4").reshape(1, 6, 8, 5)
    results = run_onnxruntime(onnx.load(jupyterlab.folder / "exported.onnx"), {"x": x})
    np.testing.assert_array_equal(results["end"], x)

    renaming, saved = (
        'edits.rename("middle", "centre")',
        notebook.page.locator("[class^=nnkit-saved]"),
    )
    shows(saved.first, renaming)
    expect(saved.first).to_be_hidden()
    assert len(notebook.save().cells[0].outputs) == 4  # and no closed progress bar
    notebook.restart()
    notebook.reload()
    expect(saved.first.locator("pre")).to_be_visible(timeout=PATIENCE_MS)
    shows(saved.first.locator("pre"), "changed = net.apply(")

    notebook.run(0)
    shows(bench.locator(".nn-host-notices"), renaming)
    other.get_by_role("button", name="Restore").click()
    shows(other, "made for another model, sound")
    assert listed(bench) == listed(other) == []
    bench.get_by_role("button", name="Restore").click()
    shows(bench.locator(".nn-stage-title"), "3. rename")
    shows(notebook.run(2), "['Transpose', 'Conv', 'Conv', 'Conv', 'Transpose'] []")
