// What every view needs of the notebook around it. common/__init__.py describes it.

const GONE_TEXT = "The kernel has restarted or stopped. Run this cell again to go on.";
const BUSY_TEXT =
  "Waiting for the kernel, which is busy. Your clicks are kept. If it has restarted, run this cell again.";

/** The module's default export, for a function that draws the view. */
function hosted(draw) {
  function render({ model, el }) {
    const [offers, status] = [h("div"), h("div", { role: "status" })];
    const busy = h("div.nnkit.nn-kernel-busy", { role: "status" }, BUSY_TEXT);
    const kernel = new Kernel(model, (state) => {
      if (state === "busy") el.append(busy);
      else busy.remove();
      if (state !== "gone") return;
      fill(status, h("p.nn-bad", {}, GONE_TEXT));
      el.prepend(notices);
      offers.remove();
    });
    const notices = h("div.nnkit.nn-host-notices", {}, status, offers);
    // A host's model may be of a class, whose methods a spread would not copy.
    const bound = ["get", "set", "on", "off"].map((name) => [name, model[name].bind(model)]);
    // What needs no kernel, such as panning, goes on working without one.
    const save_changes = () => kernel.isGone || model.save_changes();
    const ends = [
      listen(model, { "msg:custom": kernel.hear }),
      holdKeys(el),
      watchKernel(model, () => kernel.lose()),
      draw({ model: { ...Object.fromEntries(bound), save_changes }, el, kernel }),
      keepState(model, kernel, (rows) => {
        fill(offers, rows);
        if (rows.length) el.prepend(notices);
        else if (!kernel.isGone) notices.remove();
      }),
    ];
    const classes = ["nnkit-host", `nnkit-live-${model.get("_id") ?? ""}`];
    el.classList.add(...classes);
    return () => {
      el.classList.remove(...classes);
      for (const end of ends) end?.();
    };
  }
  return { render };
}

/** Keys stay in the view, except the one that saves the notebook. */
function holdKeys(el) {
  // A click on anything in it then takes the focus from the cell, where X would cut that.
  el.tabIndex = -1;
  const hasCommandKey = (event) => event.ctrlKey || event.metaKey;
  // Notebook 7 handles a key before the view sees it, unless it finds this attribute. Its
  // shortcuts match any focused element, so the attribute counts only on that one itself.
  const suppress = (event) => {
    const isSave = hasCommandKey(event) && event.key?.toLowerCase() === "s";
    if (el.contains(event.target)) event.target.toggleAttribute("data-lm-suppress-shortcuts", !isSave);
  };
  addEventListener("keydown", suppress, true);
  // VS Code takes whatever reaches the window, and needs the keys that copy and paste.
  el.onkeydown = (event) => {
    if (!hasCommandKey(event) || event.key === "Enter") event.stopPropagation();
  };
  return () => removeEventListener("keydown", suppress, true);
}

/** anywidget's own interface says nothing of the kernel, but hosts built on ipywidgets do. */
function watchKernel(model, onGone) {
  const manager = model.widget_manager;
  if (!manager?.get_model) return null;
  const { kernel } = manager;
  // That is also false for a view of the state that a notebook can be set to save.
  const check = async () => (await manager.get_model(model.get("_id"))).comm_live || onGone();
  const onStatus = (_, status) => /restarting|dead/.test(status) && onGone();
  check();
  kernel?.statusChanged?.connect(onStatus);
  kernel?.disposed?.connect(onGone);
  const stopListening = listen(model, { comm_live_update: check });
  return () => {
    stopListening();
    kernel?.statusChanged?.disconnect(onStatus);
    kernel?.disposed?.disconnect(onGone);
  };
}
