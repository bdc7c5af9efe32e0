"""Take the manual's screenshots of the widgets, in the `chromium` on PATH.

usage: python -m docs.make_pictures [NAME ...]
"""

import io
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import nnkit
from nnkit import edits, passes
from tests.widgets import bridge
from tests.widgets.digits import SAMPLES, digits


def rings():
    y, x = np.mgrid[-1:1:299j, -1:1:299j]
    planes = [np.cos(turns * np.hypot(x, y)) for turns in (8, 13, 21)]
    return np.stack(planes, axis=-1)[None].astype(np.float32)


def miscounted_padding(model):
    pool = next(node for node in model.graph.nodes if node.op == "AveragePool")
    return edits.set_attributes(pool.layer_name, count_include_pad=True)


def graph():
    model = nnkit.samples.inception_v3()
    view = model.view(inputs=rings(), height=820)
    view.selected = model.summary().query("op == 'Conv'").layer.iloc[6]
    return view, ".nn-maps canvas"


def transformer():
    return nnkit.load(SAMPLES / "digits_vit.onnx").view(height=820), ".nn-minimap canvas"


def report():
    model = nnkit.samples.inception_v3()
    faulty = model.apply(miscounted_padding(model))
    return nnkit.compare(model, faulty, inputs=rings()).view(), ".nn-maps canvas"


def workbench():
    model, _ = digits("inception.onnx")
    steps = [passes.simplify, passes.to_nhwc, miscounted_padding(model)]
    return nnkit.explore(model, steps), '.nn-verdict[data-status="different"]'


def quantization():
    widget = nnkit.explore_quantization(*digits())
    widget.keep(widget.sensitivity["layer"][0])
    return widget, ".nn-kept"


def main(names):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        for make in (graph, transformer, report, workbench, quantization):
            if names and make.__name__ not in names:
                continue
            widget, last_part = make()
            page = browser.new_page(
                viewport={"width": 1180, "height": 1400}, device_scale_factor=1.5
            )
            page.set_content(bridge.PAGE)
            bridge.mount(page, widget)
            page.wait_for_selector(last_part, state="attached")
            page.wait_for_timeout(1500)  # for the graph to glide to its selection
            picture = Image.open(io.BytesIO(page.locator("main").screenshot())).convert("RGB")
            path = Path(__file__).parent / "images" / f"{make.__name__}.png"
            picture.save(path, optimize=True)
            page.close()


if __name__ == "__main__":
    main(sys.argv[1:])
