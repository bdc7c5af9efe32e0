import os
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest

import nnkit
from tests.widgets.firefox import running
from tests.widgets.jupyterlab import Notebook, serving

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def browser_called(*names):
    if (path := next(filter(None, map(shutil.which, names)), None)) is None:
        give_up = pytest.fail if os.environ.get("NNKIT_REQUIRE_ALL") else pytest.skip
        give_up(f"browser tests need {' or '.join(names)} on PATH")
    return path


@pytest.fixture
def firefox(tmp_path):
    """A tab. The test fails on a console error."""
    with running(browser_called("firefox-esr", "firefox"), tmp_path) as tab:
        yield tab
    assert tab.errors == []


# Playwright's event loop must have ended before other tests start their own.
@pytest.fixture(scope="package")
def window():
    """One for all tests, since a window is slow to open and its cache holds JupyterLab."""
    path = browser_called("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET_FLAGS)
        context = browser.new_context(viewport={"width": 1200, "height": 900})
        context.new_page()  # it would close with its last tab
        yield context
        browser.close()


@pytest.fixture
def visit(window):
    """Opens a URL. The test fails on a console error, or a request to another file or host."""
    pages, problems = [], []

    def hear(entry):
        # JupyterLab logs that of any widget in a saved notebook.
        if entry.type == "error" and "widget model not found" not in entry.text:
            problems.append(entry.text)

    def visit(url):
        home = urlsplit(url)

        def screen(request):
            asked = urlsplit(request.url)
            is_home = asked == home or (home.netloc and asked.netloc == home.netloc)
            if not is_home and asked.scheme not in ("blob", "data"):
                problems.append(f"a request for {request.url}")

        pages.append(page := window.new_page())
        page.on("request", screen)
        page.on("pageerror", problems.append)
        page.on("console", hear)
        page.goto(url)
        return page

    yield visit
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def show(visit, tmp_path):
    """Opens HTML from a file."""

    def show(html):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        return visit(path.as_uri())

    return show


@pytest.fixture(scope="package")
def jupyterlab(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("jupyterlab")) as server:
        yield server


@pytest.fixture
def open_notebook(visit, jupyterlab):
    """Opens a new notebook with these cells, under the checks of `visit`."""
    opened = []

    def open_notebook(sources):
        opened.append(Notebook(visit(jupyterlab.new_notebook(sources)), jupyterlab))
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
