// The report's view: the outcome; a chart, a table and a graph with one selection; and its layer.

const DEPTH_CHART_HEIGHT = 112;
const MEASURES = {
  effect: "How far each layer's isolated error alone moves the outputs, as in report.ranking",
  isolated: "What each layer adds itself, given equal inputs",
  accumulated: "The difference of two free runs",
};

function chartKey(kind, ranking) {
  const isEffect = kind === "effect";
  const entries = isEffect ? [] : ["accumulated", "isolated", "tolerance", "culprit"];
  return [
    h("b", {}, isEffect ? "effect on the outputs, by depth" : "error / peak, by depth"),
    isEffect && ranking,
    entries.map((key) => h(`span.nn-faint.nn-key-${key}`, {}, key)),
  ];
}

function render({ model, el, kernel }) {
  const pageLimit = model.get("_page_limit");
  const content = () => model.get("_content");
  const kind = () => {
    if (!model.get("isolated")) return "accumulated";
    return model.get("_by_effect") ? "effect" : "isolated";
  };
  const select = (number) => store(model, "_row", number);
  const choose = (measure) => {
    if (measure !== "accumulated") store(model, "_by_effect", measure === "effect");
    store(model, "isolated", measure !== "accumulated");
  };

  const part = (name) => h(`div.nn-${name}`);
  const [title, pair, outcome, changed] = ["title", "pair", "outcome", "changed"].map(part);
  const [key, depth, holder] = ["chart-key", "depth", "holder"].map(part);
  const [notice, saved] = [h("div", { role: "alert" }), h("div.nn-saved", { role: "status" })];
  const modes = segments(".nn-switch", MEASURES, choose);
  const comparison = !pageLimit && comparisonForm(model.get("_inputs"), kernel, notice);
  const table = new LayerTable(select, kind() === "effect" ? "effect" : "number");
  const detail = layerDetail(kernel, Boolean(pageLimit));
  const graph = mountGraph(holder, model.get("_graph"), {
    onSelect(node) {
      const number = node === null ? -1 : content().nodes.indexOf(node);
      // The background, an input or an output is no row.
      if (number < 0) graph.select(content().nodes[model.get("_row")] ?? null);
      else select(number);
    },
  });
  const errors = h("div.nn-errors", {}, key, depth, table.filter, table.element);
  const overview = h("div.nn-overview", {}, errors, holder);
  const limits = pageLimit && h("span.nn-limits.nn-faint", {}, pageLimit);
  const root = h(
    "div.nnkit.nnkit-report",
    {},
    h("header", {}, title, !pageLimit && saveForm(kernel, saved), pair),
    saved,
    outcome,
    h("div.nn-row.nn-controls", {}, modes, comparison, limits),
    notice,
    changed,
    overview,
    detail.element,
  );

  function drawChart() {
    if (!depth.clientWidth || overview.hidden) return;
    const draw = kind() === "effect" ? effectChart : depthChart;
    const size = [depth.clientWidth, DEPTH_CHART_HEIGHT];
    fill(depth, draw(content(), ...size, select, kind()));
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
    const { unranked, overlays } = content();
    modes.press(kind());
    fill(key, chartKey(kind(), unranked > 0 && rankingNotice(unranked, !pageLimit && kernel, notice)));
    graph.setOverlay(overlays[kind()]);
    drawChart();
  }

  function showTensors() {
    showKind();
    showSelection();
  }

  function showOutput(number) {
    choose("accumulated");
    select(number);
  }

  async function showOriginal() {
    fill(notice, answerNotice(await kernel.ask({ action: "original" })));
  }

  function showContent() {
    const { rows, marks, original } = content();
    fill(title, verdictTitle(content()));
    fill(pair, whatWasCompared(content()));
    fill(outcome, reasonList(content(), select), outputTable(content(), showOutput));
    fill(changed, original && changeNotice(original, showOriginal));
    fill(saved); // that was another report
    overview.hidden = rows.every(({ status }) => status === "not compared");
    detail.element.hidden = modes.hidden = overview.hidden;
    if (comparison) comparison.show(content());
    table.show(content());
    graph.setMarks(marks);
    showTensors();
  }

  el.append(root);
  const stopListening = listen(model, {
    "change:_content": showContent,
    "change:_row": showSelection,
    "change:isolated": showTensors,
    "change:_by_effect": showKind,
  });
  const stopResizing = onResize(depth, () => {
    drawChart();
    table.select(model.get("_row"));
  });
  showContent();
  return () => {
    stopResizing();
    stopListening();
    detail.destroy();
    graph.destroy();
  };
}

export default hosted(render);
