"""A real JupyterLab on loopback, and a notebook in it."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import nbformat
import requests
from playwright.sync_api import expect

PATIENCE_MS = 120_000

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


class Server(NamedTuple):
    folder: Path
    """Holds the notebooks, and is their kernels' working directory."""
    address: str
    token: str

    def new_notebook(self, sources, app="lab"):
        """Its URL, in a workspace of its own, so that no earlier notebook opens with it."""
        name = secrets.token_hex(4)
        kernel = {"name": "python3", "display_name": "Python 3"}
        cells = [nbformat.v4.new_code_cell(source.strip()) for source in sources]
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        place = f"lab/workspaces/{name}/tree" if app == "lab" else "notebooks"
        return f"{self.address}/{place}/{name}.ipynb?token={self.token}"

    def has_idle_kernel(self):
        reply = requests.get(f"{self.address}/api/kernels", params={"token": self.token})
        kernels = reply.json() if reply.ok else []  # it fails while one is being started
        return any(x["connections"] and x["execution_state"] == "idle" for x in kernels)

    def stop_kernels(self):
        sessions, token = f"{self.address}/api/sessions", {"token": self.token}
        for session in requests.get(sessions, params=token).json():
            requests.delete(f"{sessions}/{session['id']}", params=token)


class Notebook:
    def __init__(self, page, server):
        self.page, self._runs = page, 0
        self.path = server.folder / Path(urlsplit(page.url).path).name
        page.set_default_timeout(PATIENCE_MS)
        self._wait_for_kernel()

    def _wait_for_kernel(self):
        self.page.get_by_text("| Idle").wait_for()

    def cell(self, number):
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(number)

    def start(self, number):
        self.cell(number).locator(".cm-content").click()
        self.page.keyboard.press("Control+Enter")
        self._runs += 1

    def run(self, number):
        """Run a cell to its end, and give its locator."""
        self.start(number)
        prompt = self.cell(number).locator(".jp-InputPrompt")
        expect(prompt).to_have_text(f"[{self._runs}]:", timeout=PATIENCE_MS)
        return self.cell(number)

    def menu(self, name, item):
        self.page.get_by_role("menuitem", name=name, exact=True).click()
        self.page.locator(".lm-Menu").get_by_text(item, exact=True).click()

    def restart(self):
        self.menu("Kernel", "Restart Kernel…")
        with self.page.expect_response("**/restart*"):
            self.page.locator(".jp-Dialog .jp-mod-accept").click()
        self._wait_for_kernel()
        self._runs = 0

    def save(self):
        """Press Ctrl+S wherever the focus is, and give the notebook in the file."""

        def is_saved(response):
            return response.request.method == "PUT" and "/api/contents/" in response.url

        with self.page.expect_response(is_saved):
            self.page.keyboard.press("Control+s")
        return nbformat.read(self.path, 4)

    def reload(self):
        self.page.reload()
        self._wait_for_kernel()


@contextmanager
def serving(folder):
    for plugin, settings in SETTINGS.items():
        path = folder / "config/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    environment = {
        **os.environ,
        **{f"JUPYTER_{k.upper()}_DIR": str(folder / k) for k in ("config", "data", "runtime")},
        "IPYTHONDIR": str(folder / "ipython"),
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "JUPYTER_TOKEN": (token := secrets.token_hex()),
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        "--LabApp.extension_manager=readonly",  # the default one asks a package index
        "--LanguageServerManager.autodetect=False",
    ]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            port = port_of(server, folder / "runtime")
            yield Server(folder, f"http://127.0.0.1:{port}", token)
        finally:
            server.terminate()


def port_of(server, runtime):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    # The server writes the page that opens a browser once its description is complete.
    while not any(runtime.glob("jpserver-*-open.html")):
        assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
        time.sleep(0.1)
    return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["port"]


def shows(locator, text):
    """Wait for text that takes the kernel's answer to appear."""
    expect(locator).to_contain_text(text, timeout=PATIENCE_MS)
