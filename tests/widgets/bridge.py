"""A widget's view in a bare page, wired to its Python object: a kernel without Jupyter's cost."""

import base64
import json

PAGE = """<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,"><main></main>"""

MOUNT = """async ([script, json]) => {
  const state = JSON.parse(json), handlers = {};
  const emit = (name, ...detail) => [...(handlers[name] ?? [])].forEach((f) => f(...detail));
  const adopt = (next) => {
    const differs = (key) => JSON.stringify(next[key]) !== JSON.stringify(state[key]);
    const changed = Object.keys(next).filter(differs);
    changed.forEach((key) => (state[key] = next[key]));
    changed.forEach((key) => emit(`change:${key}`));
  };
  const decode = (text) => new DataView(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
  let [unsaved, queue] = [{}, Promise.resolve()];
  window.tell = (message) => (queue = queue.then(async () => {
    const { changes, replies } = JSON.parse(await window.kernel(message));
    adopt(changes);
    for (const [reply, buffers] of replies) emit("msg:custom", reply, buffers.map(decode));
  }));
  // It has only what anywidget's specification promises, and is of a class, as some hosts' are.
  const model = new (class {
    #state = state;
    get(key) { return this.#state[key]; }
    set(key, value) { unsaved[key] = value; adopt({ [key]: value }); }
    save_changes() { tell({ state: unsaved }); unsaved = {}; }
    send(request) { tell({ request }); }
    on(name, handler) { (handlers[name] ??= new Set()).add(handler); }
    off(name, handler) { handlers[name].delete(handler); }
  })();
  const module = await import(URL.createObjectURL(new Blob([script], { type: "text/javascript" })));
  module.default.render({ model, el: document.querySelector("main") });
}"""


def mount(page, widget):
    """Show `widget` in a page that holds PAGE. Gives the list of the requests that it makes."""
    requests, replies, known = [], [], widget.get_state()
    widget.send = lambda reply, buffers=None: replies.append(
        (reply, [base64.b64encode(buffer).decode() for buffer in buffers or ()])
    )

    def kernel(message):
        if "request" in message:
            requests.append(message["request"])
            widget._handle_custom_msg(message["request"], [])
        known.update(message.get("state", {}))
        widget.set_state(message.get("state", {}))
        changes = {key: value for key, value in widget.get_state().items() if value != known[key]}
        known.update(changes)
        answer = json.dumps({"changes": changes, "replies": replies}, allow_nan=False)
        replies.clear()
        return answer

    page.expose_function("kernel", kernel)
    page.add_style_tag(content=widget._css)
    page.evaluate(MOUNT, [widget._esm, json.dumps(known, allow_nan=False)])
    return requests


def catch_up(page):
    """Bring the view what Python has changed."""
    page.evaluate("tell({})")
