"""The widgets in Notebook 7 and Firefox, on a laptop's high-density screen."""

import numpy as np

from tests.widgets.firefox import eventually

CELLS = [
    "import nnkit\nfrom tests.widgets.planted import *\nnnkit.explore(network())",
    "network().view(height=400)",
    """
def model(addend):
    b = nnkit.Builder()
    return b.build(b.op("Add", b.input("x", (300, 1500)), addend, name="y"))
fault = np.zeros((300, 1500), "f4")
fault[:, 701] = 5
nnkit.compare(model(0 * fault), model(fault))
""",
]


def run(tab, number, prompt):
    tab.click(".jp-CodeCell .cm-content", CELLS[number].strip().split("\n")[0])
    tab.press("Control+Enter")
    tab.find(".jp-InputPrompt", f"[{prompt}]")


def wait_for_kernel(tab, server):
    eventually(server.has_idle_kernel, "the kernel")
    tab.find('[data-jp-item-name="kernelName"]', "ipykernel")
    tab.find(".jp-Notebook-ExecutionIndicator", "Kernel status: Idle")


def test_the_widgets_draw_take_keys_and_keep_their_steps(firefox, jupyterlab):
    tab = firefox
    tab.open(jupyterlab.new_notebook(CELLS, "notebook"), 1366, 768, density=2)
    wait_for_kernel(tab, jupyterlab)
    tab.errors.clear()  # Notebook 7 logs one of its own as it starts

    run(tab, 0, 1)
    tab.click(".nnkit-workbench .box.layer", "middle")
    tab.click('.nnkit-workbench input[aria-label="Name"]')
    tab.press("Control+a", *"xyz", "Enter")
    tab.find(".nn-stage-title", "1. rename")

    tabs = 'getComputedStyle(document.querySelector(".nn-tabs > button")).borderTopWidth'
    run(tab, 1, 2)
    tab.click(".nnkit-graph:not(.nn-embedded) .box.layer", "start")
    tab.press("x", "ArrowDown")  # the notebook would cut the cell, and go to the next
    tab.find(".nn-panel h3", "middle")
    tab.find(".nn-filters canvas")
    assert tab.value(tabs) == "0px", "the graph's styles have changed the workbench"

    run(tab, 2, 3)
    difference = '.nnkit-report canvas[aria-label="|difference|"]'
    tab.find(".nnkit-report .nn-cut", "[")

    def bright_columns():
        pixels = np.asarray(tab.screenshot(difference))[8:-8, 8:-8]
        return (np.flatnonzero(pixels.mean(axis=(0, 2)) > 128) / pixels.shape[1]).tolist()

    places = eventually(bright_columns, "the one column that differs")
    assert all(abs(place - 701 / 1500) < 0.03 for place in places)

    tab.click('[data-command="notebook:restart-kernel"]')
    tab.click(".jp-Dialog .jp-mod-accept")
    tab.find(".nn-host-notices", "The kernel has restarted")
    wait_for_kernel(tab, jupyterlab)
    run(tab, 0, 1)
    tab.click(".nn-host-notices button", "Restore")
    tab.find(".nnkit-workbench", 'rename("middle", "xyz")')
    tab.find(".jp-CodeCell", CELLS[1])
    jupyterlab.stop_kernels()
