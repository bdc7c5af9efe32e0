"""Take a screenshot of a model's default graph view, in the `chromium` on PATH.

usage: python docs/make_picture.py bert_dynamo.onnx docs/images/transformer.png
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import nnkit


def main(model: str, picture: str) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        nnkit.load(model).view().save(path := Path(folder, "view.html"))
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1000, "height": 860})
        page.goto(path.as_uri())
        page.wait_for_selector(".nn-minimap canvas")
        page.screenshot(path=picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
