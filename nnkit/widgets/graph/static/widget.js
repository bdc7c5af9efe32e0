// The graph as a widget or a page of its own; widget.py has the traits.

function render({ model, el, kernel }) {
  const menu = h("select", { ariaLabel: "Colour by" });
  // The kernel times the model or checks a target only once that is chosen, so a page offers none.
  const onDemand = model.get("_on_demand") ?? [];
  const status = h("span.nn-faint");
  // Choices are requests, which the kernel answers in order. The newest shows until it has.
  let [chosen, choices, overlays] = [null, [], []];
  const isTime = ({ label }) => /^time\b/.test(label);
  menu.onchange = async () => {
    const choice = (chosen = choices[menu.selectedIndex]);
    const isReady = "place" in choice;
    fill(status, !isReady && " working…");
    showOverlay();
    if (isReady && (model.get("_is_page") || kernel.isGone)) return;
    const { refusal } = await kernel.ask({ want: "color", ...choice });
    if (chosen !== choice) return;
    chosen = null;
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
    times: () => overlays.filter(isTime),
    hasRun: () => model.get("_runs") > 0,
  });

  function showMenu() {
    overlays = JSON.parse(model.get("_overlays"));
    const labels = ["op family", ...overlays.map(({ label }) => label)];
    const rank = ({ label }) => (/^(op family|MACs)$/.test(label) ? 0 : isTime({ label }) ? 1 : 2);
    choices = [
      ...labels.map((label, at) => ({ label, place: at - 1 })),
      ...onDemand.filter((label) => !labels.includes(label)).map((label) => ({ label })),
    ].sort((a, b) => rank(a) - rank(b));
    fill(
      menu,
      choices.map(({ label }) => h("option", {}, label)),
    );
    showOverlay();
  }
  function showOverlay() {
    const place = chosen?.place ?? model.get("_overlay") ?? -1;
    const isMaking = chosen && !("place" in chosen);
    menu.selectedIndex = choices.findIndex((x) =>
      isMaking ? x.label === chosen.label : x.place === place,
    );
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
  });
  return () => {
    stopListening();
    graph.destroy();
  };
}

export default hosted(render);
