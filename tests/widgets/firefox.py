"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a patched build."""

import base64
import io
import itertools
import json
import os
import subprocess
import time
from contextlib import closing, contextmanager

import websocket
from PIL import Image

from tests.widgets.jupyterlab import PATIENCE_MS

KEYS = {"Enter": "\ue007", "Control": "\ue009", "ArrowRight": "\ue014", "ArrowDown": "\ue015"}

# It resolves no name, so it reaches nothing but the address that a test gives it.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


def eventually(find, what):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not (found := find()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)
    return found


class Tab:
    def __init__(self, socket):
        self._socket, self._numbers, self.errors = socket, itertools.count(), []
        self._call("session.new", capabilities={"alwaysMatch": {}})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def _call(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != number:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def _in_tab(self, method, **params):
        return self._call(method, context=self._context, **params)

    def open(self, url, width, height, density):
        size = {"width": width, "height": height}
        self._in_tab("browsingContext.setViewport", viewport=size, devicePixelRatio=density)
        self._in_tab("browsingContext.navigate", url=url, wait="interactive")

    def _evaluate(self, expression):
        target = {"context": self._context}
        reply = self._call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return reply["result"]

    def value(self, expression):
        return self._evaluate(expression).get("value")

    def find(self, selector, text=""):
        """Wait for the first element that holds the text to lie still on the screen."""
        script = f"""{{
          const all = [...document.querySelectorAll({json.dumps(selector)})];
          const found = all.find((element) => element.textContent.includes({json.dumps(text)}));
          found?.scrollIntoView({{ block: "center", behavior: "instant" }});
          const place = () => JSON.stringify(found?.getBoundingClientRect());
          const before = place();
          new Promise((done) => setTimeout(() => done(place() === before ? found : null), 60));
        }}"""
        shared = eventually(lambda: self._evaluate(script).get("sharedId"), f"{selector} {text}")
        return {"type": "element", "element": {"sharedId": shared}}

    def click(self, selector, text=""):
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": self.find(selector, text)}
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act({"type": "pointer", "id": "mouse", "actions": [move, *press]})

    def press(self, *chords):
        for chord in chords:
            keys = [KEYS.get(key, key) for key in chord.split("+")]
            actions = [{"type": kind, "value": x} for kind in ("keyDown", "keyUp") for x in keys]
            self._act({"type": "key", "id": "keyboard", "actions": actions})

    def _act(self, source):
        self._in_tab("input.performActions", actions=[source])

    def screenshot(self, selector=None):
        clip = {"clip": self.find(selector)} if selector else {}
        data = self._in_tab("browsingContext.captureScreenshot", **clip)["data"]
        return Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")


@contextmanager
def running(executable, profile):
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(x)});" for k, x in PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [executable, "--headless", "--profile", profile, "--remote-debugging-port=0"]
    environment = {**os.environ, "HOME": str(profile), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    note = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, env=environment) as process:
        try:
            port = json.loads(eventually(lambda: note.exists() and note.read_text(), "Firefox"))
            url, seconds = f"ws://127.0.0.1:{port['ws_port']}/session", PATIENCE_MS / 1000
            socket = websocket.create_connection(url, seconds, suppress_origin=True)
            with closing(socket):
                yield Tab(socket)
        finally:
            process.terminate()
