// The report's view: a chart, a table and a graph with one selection, over the chosen layer.

const DEPTH_CHART_HEIGHT = 118;
const ERROR_KINDS = {
  accumulated: "The difference of two free runs",
  isolated: "What each layer adds itself, given equal inputs",
};

/** The tolerance and the input. A change has the kernel compare again. */
function comparisonForm(labels, kernel, notice) {
  const fields = Object.fromEntries(
    ["rtol", "atol", "steps"].map((key) => [key, textInput(key, "", "auto")]),
  );
  const labelled = (name, input) => h("label.nn-flag", {}, h("span.nn-faint", {}, name), input);
  const choice = h("select.nn-choice", {
    ariaLabel: "input",
    onchange: compare,
    disabled: labels.length < 2,
  });
  labels.forEach((text) =>
    choice.append(h("option", { title: text }, text.length > 30 ? `…${text.slice(-29)}` : text)),
  );
  const apply = submitButton("Apply");
  let shown;

  async function compare() {
    if (apply.disabled) return;
    const tolerance = Object.fromEntries(
      Object.entries(fields).map(([key, { value }]) => [key, value]),
    );
    apply.disabled = choice.disabled = true;
    fill(notice, h("div.nn-notice.nn-faint", {}, "Comparing again…"));
    const { refusal } = await kernel.ask({
      action: "compare",
      input: choice.selectedIndex,
      tolerance,
    });
    [apply.disabled, choice.disabled, choice.selectedIndex] = [
      false,
      labels.length < 2,
      shown.input,
    ];
    fill(notice, refusal && h("div.nn-notice.nn-bad", {}, refusalText(refusal)));
  }

  const inputs = Object.entries(fields).map(([key, input]) => labelled(key, input));
  const element = form(".nn-row.nn-comparison", compare, labelled("input", choice), inputs, apply);
  element.show = (content) => {
    shown = content;
    choice.selectedIndex = content.input;
    for (const [key, input] of Object.entries(fields)) input.value = content.tolerance[key];
    fields.steps.parentElement.hidden = !content.is_quantized;
  };
  return element;
}

function chartKey() {
  const entries = ["accumulated", "isolated", "tolerance", "culprit"];
  return h(
    "div.nn-chart-key",
    {},
    h("b", {}, "error by depth"),
    entries.map((key) => h(`span.nn-faint.nn-key-${key}`, {}, key)),
  );
}

function render({ model, el, kernel }) {
  const pageLimit = model.get("_page_limit");
  const content = () => model.get("_content");
  const kind = () => (model.get("isolated") ? "isolated" : "accumulated");
  const select = (number) => store(model, "_row", number);

  const [title, depth, holder] = [h("div.nn-title"), h("div.nn-depth"), h("div.nn-holder")];
  const notice = h("div", { role: "alert" });
  const modes = segments(".nn-switch", ERROR_KINDS, (label) =>
    store(model, "isolated", label === "isolated"),
  );
  const labels = model.get("_inputs") ?? [];
  const comparison = labels.length > 0 && comparisonForm(labels, kernel, notice);
  const table = new LayerTable(select);
  const detail = layerDetail(kernel, Boolean(pageLimit));
  const graph = mountGraph(holder, model.get("_graph"), {
    onSelect(node) {
      const number = node === null ? -1 : content().nodes.indexOf(node);
      // The background, an input or an output is no row.
      if (number < 0) graph.select(content().nodes[model.get("_row")] ?? null);
      else select(number);
    },
  });
  const overview = h(
    "div.nn-overview",
    {},
    h("div.nn-errors", {}, chartKey(), depth, table.element),
    holder,
  );
  const root = h(
    "div.nnkit.nnkit-report",
    {},
    h("header", {}, title),
    h(
      "div.nn-row.nn-controls",
      {},
      modes,
      comparison,
      pageLimit && h("span.nn-limits.nn-faint", {}, pageLimit),
    ),
    notice,
    overview,
    detail.element,
  );

  function drawChart() {
    if (!depth.clientWidth || overview.hidden) return;
    fill(depth, depthChart(content(), kind(), depth.clientWidth, DEPTH_CHART_HEIGHT, select));
    depth.firstChild.point(model.get("_row"));
  }

  function showSelection() {
    const number = model.get("_row");
    const node = content().nodes[number] ?? null;
    table.select(number);
    depth.firstChild?.point(number);
    if (graph.selected !== node) graph.select(node);
    detail.show(number, content().rows[number], model.get("isolated"));
  }

  function showKind() {
    modes.press(kind());
    root.dataset.kind = kind();
    graph.setOverlay(content().overlays[kind()]);
    drawChart();
    showSelection();
  }

  function showContent() {
    const { finding, verdict, details, sides, rows, marks } = content();
    const line = h(`h2.nn-cropped.nn-${finding}`, { title: verdict }, briefly(verdict));
    line.onclick = () => line.classList.toggle("nn-cropped");
    const names = ["first", "second"].map((side, at) => [
      h("span.nn-faint", {}, side),
      h("span", {}, sides[at]),
    ]);
    fill(title, line, h("div.nn-details", {}, briefly(details)), h("div.nn-pair.nn-name", {}, names));
    overview.hidden = detail.element.hidden = rows.every(({ status }) => status === "not compared");
    if (comparison) comparison.show(content());
    table.show(content());
    graph.setMarks(marks);
    showKind();
  }

  el.append(root);
  const stopListening = listen(model, {
    "change:_content": showContent,
    "change:_row": showSelection,
    "change:isolated": showKind,
  });
  const stopResizing = onResize(depth, () => {
    drawChart();
    table.select(model.get("_row"));
  });
  showContent();
  return () => {
    stopResizing();
    stopListening();
    graph.destroy();
  };
}

export default hosted(render);
