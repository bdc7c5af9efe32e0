"""The graph in a real JupyterLab."""

from playwright.sync_api import expect

from tests.widgets.jupyterlab import PATIENCE_MS

CELLS = [
    """
import nnkit
from tests.widgets.planted import network
view = nnkit.samples.mobilenet_v1(size=32, width=0.25, classes=4).view(expanded=["block_1"])
view
""",
    "print('clicked', view.selected, view.expanded)",
    "print(view.expanded); view.selected = 'block_9/depthwise'; view.color = 'macs'; view.run()",
    "network()",
    "view.close()",
]


def test_the_graph_talks_to_python_and_leaves_the_notebook_alone(open_notebook):
    notebook = open_notebook(CELLS)
    page, patient = notebook.page, {"timeout": PATIENCE_MS}

    graph = notebook.run(0)
    graph.locator('.box:has(> title:text-is("block_1/depthwise"))').click()
    expect(graph.locator(".nn-filters canvas")).to_be_visible(**patient)
    picture = graph.get_by_alt_text("The graph of mobilenet_v1")
    assert (picture.count(), picture.is_visible()) == (1, False)
    expect(notebook.run(1)).to_contain_text("clicked block_1/depthwise ('block_1',)", **patient)

    graph.get_by_label("Collapse block_1", exact=True).click()
    expect(graph.locator(".box.open")).to_have_count(0)
    expect(notebook.run(2).locator(".jp-OutputArea-output")).to_have_text("()", **patient)
    expect(graph.locator(".box.selected > title")).to_have_text("block_9/depthwise", **patient)
    expect(graph.locator(".nn-maps canvas")).to_be_attached(**patient)
    expect(graph.locator(".nn-graph-legend")).to_contain_text("MACs")

    other = notebook.run(3)
    other.locator('[data-box="1"]').click()
    page.keyboard.press("ArrowDown")
    assert page.locator(".nnkit h3").all_inner_texts() == ["block_9/depthwise", "middle"]
    expect(other.locator(".nn-graph-legend")).to_be_hidden()

    scroller = page.locator(".jp-WindowedPanel-outer").element_handle()
    scene = other.locator(".scene")
    top, transform = scroller.evaluate("e => e.scrollTop"), scene.get_attribute("transform")
    page.mouse.wheel(0, -200)
    page.wait_for_function("([e, top]) => e.scrollTop < top", arg=[scroller, top])
    assert scene.get_attribute("transform") == transform

    notebook.run(4)
    expect(picture).to_be_visible(**patient)
