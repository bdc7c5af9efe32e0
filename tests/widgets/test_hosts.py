"""What all widgets share, in real notebooks with their default settings."""

import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.widgets.jupyterlab import PATIENCE_MS, shows

PATIENT = {"timeout": PATIENCE_MS}
CELLS = [
    """
import nnkit, os, time
view = nnkit.samples.mobilenet_v1(size=32, width=0.25, classes=4).view(height=420)
view
""",
    "while not os.path.exists(view.model_id): time.sleep(0.05)",
    "print(view.color, view.expanded)",
]


def box(cell, name):
    return cell.locator(f'.box:has(> title:text-is("{name}"))')


def brightness(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("L")).mean()


def test_clicks_outlast_a_busy_kernel_a_restart_and_a_reload(open_notebook, jupyterlab):
    notebook = open_notebook(CELLS)
    page, graph = notebook.page, notebook.run(0)
    graph.get_by_label("Expand block_1", exact=True).click()
    flag = notebook.save().cells[0].outputs[0].data["application/vnd.jupyter.widget-view+json"]

    notebook.start(1)
    graph.get_by_label("Colour by").select_option("litert:gpu")
    graph.get_by_label("Colour by").select_option("MACs")
    shows(graph, "Waiting for the kernel, which is busy")
    (jupyterlab.folder / flag["model_id"]).touch()
    expect(graph.get_by_text("which is busy")).to_have_count(0, **PATIENT)
    shows(notebook.run(2), "macs ('block_1',)")

    # With the kernel alive, a reloaded page must still bring the saved picture up to date.
    notebook.save()
    notebook.reload()
    picture = graph.get_by_alt_text("The graph of mobilenet_v1")
    graph.get_by_label("Colour by").wait_for()
    source = picture.get_attribute("src")
    graph.get_by_label("Colour by").select_option("parameters")
    expect(picture).not_to_have_attribute("src", source, **PATIENT)

    graph.locator(".nn-title").click()
    for key in ("x", "b", "m", "ArrowDown", "Shift+Enter"):
        page.keyboard.press(key)
    saved = notebook.save()
    assert [cell.source for cell in saved.cells] == [source.strip() for source in CELLS]
    assert (saved.cells[0].cell_type, saved.cells[0].execution_count) == ("code", 1)

    notebook.restart()
    shows(graph, "The kernel has restarted or stopped. Run this cell again")
    box(graph, "block_1/depthwise").click()
    shows(graph.locator(".nn-filters"), "run this cell again")

    notebook.reload()
    notebook.menu("Settings", "Theme")
    page.get_by_text("JupyterLab Dark", exact=True).click()
    page.locator("body[data-jp-theme-light=false]").wait_for(state="attached")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0, **PATIENT)
    expect(picture).to_be_visible(**PATIENT)
    expect(graph.get_by_text("Error displaying widget")).to_be_hidden()
    assert brightness(picture) < 80
    notebook.menu("Settings", "Theme")
    page.get_by_text("JupyterLab Light", exact=True).click()

    notebook.run(0)
    shows(graph, "Kept from an earlier run of this cell: 1 open block, coloured by parameters.")
    graph.get_by_role("button", name="Restore").click()
    expect(box(graph, "block_1/depthwise")).to_be_attached(**PATIENT)
    shows(graph.locator(".nn-graph-legend"), "parameters")
    expect(graph.get_by_text("Kept from")).to_have_count(0)
