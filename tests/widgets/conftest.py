import os
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest

import nnkit
from tests.widgets.jupyterlab import Notebook, serving

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def chromium():
    if (path := shutil.which("chromium")) is None:
        give_up = pytest.fail if os.environ.get("NNKIT_REQUIRE_ALL") else pytest.skip
        give_up("browser tests need chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium):
    """Opens a URL. The test fails on a console error, or a request to another file or host."""
    context = chromium.new_context(viewport={"width": 1200, "height": 900})
    problems = []

    def hear(entry):
        # JupyterLab logs that of any widget in a saved notebook.
        if entry.type == "error" and "widget model not found" not in entry.text:
            problems.append(entry.text)

    def visit(url):
        home = urlsplit(url)

        def screen(route):
            asked = urlsplit(route.request.url)
            if asked == home or (home.netloc and asked.netloc == home.netloc):
                route.continue_()
            else:
                problems.append(f"a request for {route.request.url}")
                route.abort()

        page = context.new_page()
        page.route("**", screen)
        page.on("pageerror", problems.append)
        page.on("console", hear)
        page.goto(url)
        return page

    yield visit
    context.close()
    assert problems == []


@pytest.fixture
def show(visit, tmp_path):
    """Opens HTML from a file."""

    def show(html):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        return visit(path.as_uri())

    return show


@pytest.fixture(scope="session")
def jupyterlab(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("jupyterlab")) as server:
        yield server


@pytest.fixture
def open_notebook(visit, jupyterlab):
    """Opens a new notebook with these cells, under the checks of `visit`."""
    opened = []

    def open_notebook(sources, app="lab"):
        opened.append(Notebook(visit(jupyterlab.new_notebook(sources, app)), jupyterlab))
        return opened[-1]

    yield open_notebook
    for notebook in opened:
        notebook.page.close()
    jupyterlab.stop_kernels()


@pytest.fixture(scope="session")
def mobilenet():
    return nnkit.samples.mobilenet_v1(size=32, width=0.25, classes=10)


@pytest.fixture
def offset_report():
    """Makes a report of `x + 0` against `x + offset`."""

    def offset_report(x, offset):
        def model(addend):
            b = nnkit.Builder()
            return b.build(b.op("Add", b.input("x", x.shape, x.dtype), addend, name="y"))

        return nnkit.compare(model(np.zeros_like(offset)), model(offset), inputs={"x": x})

    return offset_report
