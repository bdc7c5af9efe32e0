// The graph as a widget or a page of its own; widget.py has the traits.

function render({ model, el }) {
  const kernel = new Kernel(model);
  const menu = h("select", { ariaLabel: "Colour by" });
  // The kernel checks a target only once it is chosen, so a saved page offers none.
  const targets = model.get("_targets") ?? [];
  const status = h("span.nn-faint");
  menu.onchange = async () => {
    const place = menu.selectedIndex - 1;
    fill(status, place < overlays.length ? null : " checking…");
    if (place < overlays.length) return store(model, "_overlay", place < 0 ? null : place);
    const { refusal } = await kernel.ask({ want: "check", target: targets.indexOf(menu.value) });
    fill(status, refusal && ` ${refusal}`);
    showOverlay();
  };
  const graph = mountGraph(el, JSON.parse(model.get("_content")), {
    embedded: false,
    open: model.get("_open"),
    tools: h("label", {}, h("span.nn-faint", {}, "colour by "), menu, status),
    onSelect: (number) => store(model, "_box", number),
    onOpen: (blocks) => store(model, "_open", blocks),
    ask: model.get("_is_page") ? null : (request) => kernel.ask(request),
    details: JSON.parse(model.get("_details")),
    hasRun: () => model.get("_runs") > 0,
  });

  let overlays = [];
  function showMenu() {
    overlays = JSON.parse(model.get("_overlays"));
    const labels = ["op family", ...overlays.map(({ label }) => label)];
    fill(
      menu,
      [...labels, ...targets.filter((name) => !labels.includes(name))].map((label) => h("option", {}, label)),
    );
    showOverlay();
  }
  function showOverlay() {
    const place = model.get("_overlay");
    menu.selectedIndex = (place ?? -1) + 1;
    graph.setOverlay(overlays[place] ?? null);
  }
  const showSelection = () => graph.select(model.get("_box"));
  const showMarks = () => graph.setMarks(model.get("_marks"));
  showMenu();
  showSelection();
  showMarks();

  const stopListening = listen(model, {
    "change:_box": showSelection,
    "change:_open": () => graph.setOpen(model.get("_open")),
    "change:_overlay": showOverlay,
    "change:_overlays": showMenu,
    "change:_marks": showMarks,
    "change:_runs": () => graph.showPanel(),
    "msg:custom": kernel.hear,
  });
  return () => {
    stopListening();
    graph.destroy();
  };
}

export default { render };
