// The quantization widget's view. All its state is in the kernel: see quantization/widget.py.

const FIGURE_TITLES = {
  weights: "The size of the weights, with their scales",
  agreement: "The share of held-out inputs that get the float model's answer",
  "expected agreement": "The agreement that is expected of many more inputs",
  "output error": "The outputs' relative error on the held-out inputs",
};

function figureTiles({ figures, plain }) {
  return Object.entries(figures).map(([label, text]) =>
    h(
      "div.nn-figure",
      { title: FIGURE_TITLES[label] },
      h("div.nn-faint", {}, label),
      h("b", {}, text),
      plain && h("span.nn-faint", {}, ` from ${plain[label]}`),
    ),
  );
}

/** A bar for each layer. Its length is the error, divided as the squared error is. */
function costRows(rows, onSelect) {
  const worst = rows[0]?.error || 1;
  return rows.map((row) => {
    const part = (kind) => {
      const share = row[kind] ** 2 / (row.error || 1) / worst;
      return h(`span.nn-of-${kind}`, { style: `width: ${100 * share}%` });
    };
    const element = h(
      `button.nn-cost${row.kept ? ".nn-kept" : ""}`,
      { type: "button", title: `${row.op} ${row.layer}`, onclick: () => onSelect(row.node) },
      h("span.nn-cropped.nn-cost-name", {}, h("bdi", {}, row.short)),
      h("span.nn-bar", {}, part("activations"), part("weights")),
      h("span.nn-amount", {}, row.kept ?? `${(100 * row.error).toFixed(2)}%`),
    );
    element.dataset.node = row.node;
    return element;
  });
}

function layerPanel(layer, precisions, role, { keep, keepReaders, showRole }) {
  if (!layer.name) return h("p.nn-faint", {}, "Click a layer or a bar.");
  const { cost, tensors = {} } = layer;
  const titles = precisions.map((each, at) => [each, at ? `Keep it in ${each}` : "Quantize it"]);
  const choice = segments(".nn-switch", Object.fromEntries(titles), keep);
  choice.press(layer.precision);
  const roles = Object.keys(tensors);
  const shown = roles.includes(role) ? role : roles[0];
  const tabs = segments(".nn-tabs", Object.fromEntries(roles.map((x) => [x, x])), showRole);
  tabs.press(shown);
  return [
    longText("h3", layer.name),
    cost &&
      h(
        "p.nn-faint",
        {},
        `${cost.op}. Quantized alone, it moves the outputs by ${percent(cost.error)}, ` +
          `which is ${percent(cost.share)} of all layers' squared error.`,
      ),
    layer.precision && h("div.nn-row", {}, "Keep in", choice),
    layer.readers?.length > 0 &&
      h(
        "div.nn-row.nn-name",
        {},
        `Its output is still rounded, to be read by ${layer.readers.join(", ")}.`,
        button(`Keep its readers in ${layer.precision}`, "Keep its readers wider too", keepReaders),
      ),
    layer.notes.map((note) => h("p.nn-name", {}, note)),
    shown && [tabs, tensorCharts(tensors[shown])],
  ];
}

function render({ model, el, kernel }) {
  const notice = h("div.nn-notice.nn-bad", { role: "alert" });
  // Until the kernel has answered, the panel's buttons are those of another layer.
  const askToSelect = kernel.newestOnly(() => (panel.inert = false));
  function select(node) {
    panel.inert = true;
    askToSelect({ action: "select", node });
  }

  let unanswered = 0;
  async function act(request) {
    if (!unanswered++) fill(notice);
    root.ariaBusy = true;
    const { refusal } = await kernel.ask(request);
    root.ariaBusy = --unanswered > 0;
    if (refusal && !kernel.isGone) fill(notice, `${refusalText(refusal)} That changed nothing.`);
  }

  const [about, figures, costs] = [h("div.nn-faint"), h("div.nn-figures"), h("div.nn-costs")];
  const [holder, panel] = [h("div.nn-holder"), h("aside.nn-layer")];
  const ruin = h("div.nn-notice.nn-bad.nn-ruin");
  const reset = button("Reset", "Keep no layer wider", () => act({ action: "reset" }));
  const { code, element: codeElement } = codePanel();
  const key = (kind) => h("span", {}, h(`span.nn-key.nn-of-${kind}`), kind);
  const keys = h("span.nn-keys.nn-faint", {}, key("activations"), key("weights"));
  const panels = { Sensitivity: costs, Code: h("div.nn-tab", {}, codeElement) };
  const titles = {
    Sensitivity: "The outputs' error if one layer alone is quantized",
    Code: "Python that gives this model",
  };
  const tabs = segments(".nn-tabs", titles, showTab);
  tabs.append(keys);
  function showTab(label) {
    tabs.press(label);
    for (const [name, each] of Object.entries(panels)) each.hidden = name !== label;
    keys.hidden = costs.hidden;
  }

  const root = h(
    "div.nnkit.nnkit-quantization",
    {},
    h(
      "header",
      {},
      h("div.nn-title", {}, h("h2.nn-cropped", {}, model.get("_state").name), about),
      h("span.nn-working.nn-faint", {}, "Quantizing…"),
      figures,
      reset,
    ),
    ruin,
    notice,
    h("div.nn-columns", {}, h("div.nn-overview", {}, holder, tabs, Object.values(panels)), panel),
  );
  el.append(root);
  const graph = mountGraph(holder, model.get("_graph").data, { onSelect: select });
  graph.setOverlay(model.get("_graph").overlay);

  let role = "output";
  function drawLayer() {
    const layer = model.get("_layer");
    const actions = {
      keep: (precision) => act({ action: "keep", node: layer.node, precision }),
      keepReaders: () =>
        act({ action: "keep", node: layer.node, precision: layer.precision, readers: true }),
      showRole(label) {
        role = label;
        drawLayer();
      },
    };
    fill(panel, layerPanel(layer, model.get("_state").precisions, role, actions));
    graph.select(layer.node ?? null);
    for (const row of costs.children) {
      row.ariaPressed = Number(row.dataset.node) === layer.cost?.node;
      if (row.ariaPressed !== "true") continue;
      // Not scrollIntoView, which would also move the notebook.
      const least = row.offsetTop + row.offsetHeight - costs.clientHeight;
      costs.scrollTop = Math.min(row.offsetTop, Math.max(costs.scrollTop, least));
    }
  }

  function draw() {
    const state = model.get("_state");
    const { precisions, float_size, held_out } = state;
    fill(about, `${precisions[0]} from ${float_size} · ${held_out} held-out inputs`);
    fill(figures, figureTiles(state));
    fill(ruin, state.is_ruined && "This model is ruined. Keep its costliest layers wider.");
    fill(costs, costRows(state.rows, select));
    reset.disabled = !state.plain;
    code.textContent = state.code;
    drawLayer();
    graph.setMarks(state.marks);
  }

  showTab("Sensitivity");
  draw();
  const stopListening = listen(model, {
    "change:_state": draw,
    "change:_layer": drawLayer,
  });
  return () => {
    stopListening();
    graph.destroy();
  };
}

export default hosted(render);
