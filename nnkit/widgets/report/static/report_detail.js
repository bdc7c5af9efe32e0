// The chosen layer of a report: its diagnosis, a slice of its tensors, and their error histogram.

const CHART_SIDE = 132;

/** A slider and a number field for each axis that the maps do not show, unless it is fixed. */
function axisPickers(slice, isFixed, onPick) {
  const index = [...slice.index];
  return slice.shape.map((size, axis) => {
    if (size === 1 || slice.shown.includes(axis)) return null;
    const name = slice.axes[axis];
    if (isFixed) return h("div.nn-picker", {}, `${name} ${index[axis]} of ${size}`);
    const shared = { min: 0, max: size - 1, value: index[axis] };
    const inputs = ["range", "number"].map((type) =>
      h("input", { type, ariaLabel: name, ...shared }),
    );
    for (const input of inputs) {
      input.oninput = () => {
        if (input.value === "" || !input.validity.valid) return;
        index[axis] = input.valueAsNumber;
        for (const other of inputs) other.value = index[axis];
        onPick([...index]);
      };
    }
    return h("div.nn-picker", {}, name, inputs, h("span.nn-faint", {}, `of ${size}`));
  });
}

function sliceView(slice, hasSameSpan) {
  const subscripts = slice.index.map((at, axis) => (slice.shown.includes(axis) ? ":" : at));
  const note = `[${subscripts.join(", ")}]. ${slice.note}`;
  const line = h("p.nn-cut.nn-faint", { title: note }, note);
  const digits = slice.bytes_per_value === 4 ? 7 : 15;
  const onHover = (cell) => {
    if (cell === null) return fill(line, note);
    const texts = {
      first: numberText(slice.first[cell], digits),
      second: numberText(slice.second[cell], digits),
      difference: numberText(slice.difference[cell], 4),
    };
    const parts = Object.entries(texts).map(([key, text]) => [` ${key} `, h("b", {}, text)]);
    fill(line, h("b", {}, `[${indexOfCell(slice, cell).join(", ")}]`), parts);
  };
  return [heatMaps(slice, hasSameSpan, onHover), line];
}

function worstTable(worst, onPick) {
  if (!worst.length) return h("p.nn-faint", {}, "The two tensors are identical.");
  const value = (text) => {
    const short = /^-?\d*\.\d{5}/.test(text) ? numberText(Number(text), 5) : text;
    return h("td", { title: text }, short);
  };
  const lines = worst.map(({ index, first, second, difference }) =>
    h(
      `tr${onPick ? ".nn-pickable" : ""}`,
      { onclick: onPick && (() => onPick(index)) },
      h("td", {}, `[${index}]`),
      [first, second, difference].map(value),
    ),
  );
  const head = ["index", "first", "second", "|diff|"].map((title) => h("th", {}, title));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, lines));
}

function errorView({ size, histogram: bins, worst, tolerance: limit }, points, onPick) {
  const tolerance = limit && Number(limit);
  const count = (number) => number.toLocaleString("en");
  const panel = (selector, title, body, ...notes) =>
    h(
      `figure${selector}`,
      {},
      h("figcaption", {}, title),
      body,
      notes.map((note) => note && h("div.nn-legend", {}, note)),
    );
  const ends = finiteRange(points).map((end) => numberText(end, 3));
  return [
    panel(
      ".nn-histogram",
      "elements by |difference|",
      histogram(bins, tolerance, CHART_SIDE + 38, CHART_SIDE + 16),
      `${count(size - bins.equal)} of ${count(size)} differ`,
      bins.infinite > 0 && `${count(bins.infinite)} by NaN or infinity`,
    ),
    panel(
      ".nn-scatter",
      "second against first",
      scatter(points, tolerance, CHART_SIDE),
      h(
        "div.nn-justified",
        {},
        ends.map((end) => h("span", {}, end)),
      ),
      points.length / 2 < size && `${count(points.length / 2)} elements`,
    ),
    panel(".nn-worst", "worst elements", worstTable(worst, onPick)),
  ];
}

function reproducerForm(number, kernel, notice) {
  const folder = textInput("Folder for the reproducer", `reproducer_${number}`);
  const save = submitButton("Save reproducer");
  async function onSubmit() {
    save.disabled = true;
    const { done, refusal } = await kernel.ask({
      action: "reproduce",
      row: number,
      folder: folder.value,
    });
    save.disabled = false;
    fill(
      notice,
      h(`div.nn-notice.${done ? "nn-good" : "nn-bad"}`, {}, done ?? refusalText(refusal)),
    );
  }
  return form(".nn-row.nn-reproducer", onSubmit, folder, save);
}

/** `isPage` if there is no kernel, and so only one slice of each tensor. */
function layerDetail(kernel, isPage) {
  const [about, pickers, maps, charts] = ["about", "pickers", "slice", "charts"].map((name) =>
    h(`div.nn-${name}`),
  );
  const message = h("p.nn-message.nn-faint");
  const sameSpan = h("input", { type: "checkbox", onchange: drawMaps });
  const sameSpanLabel = h(
    "label.nn-flag.nn-faint",
    {},
    sameSpan,
    "difference on the tensors' scale",
  );
  const tensors = h(
    "div.nn-tensors",
    {},
    h("div.nn-cuts", {}, maps, pickers, sameSpanLabel),
    charts,
  );
  let [request, slice, hasPickers, hasCharts] = [null, null, false, false];

  const ask = kernel.newestOnly((reply) => {
    if (!request) return;
    message.textContent = reply.message ?? reply.refusal ?? "";
    tensors.hidden = !reply.slice;
    if (!reply.slice) return;
    tensors.ariaBusy = false;
    slice = decodeSlice(reply.slice, reply.buffers);
    drawMaps();
    if (!hasPickers) fill(pickers, axisPickers(slice, isPage, pick));
    if (!hasCharts) {
      const points = new Float64Array(bytesOf(reply.buffers.at(-1)));
      fill(charts, errorView(reply.errors, points, isPage ? null : jump));
    }
    hasPickers = hasCharts = true;
  });

  function drawMaps() {
    fill(maps, sliceView(slice, sameSpan.checked));
  }

  function pick(index) {
    ask((request = { ...request, index }));
  }

  function jump(index) {
    hasPickers = false;
    pick(index);
  }

  /** The slice that was picked stays while the layer does. */
  function show(number, row, isolated) {
    const index = request?.row === number ? request.index : null;
    request = row ? { action: "tensors", row: number, isolated, index } : null;
    hasPickers = hasCharts = false;
    // The old maps go at once, or a busy kernel would leave them under the new name.
    tensors.ariaBusy = true;
    message.textContent = row ? "Waiting for the kernel…" : "Choose a layer.";
    if (!row) return fill(about);
    const notice = h("div", { role: "status" });
    const isCompared = row.status !== "not compared";
    const title = h(
      "div.nn-layer-title",
      {},
      h("h3.nn-cropped", { title: row.layer }, row.module || row.layer),
      h("div.nn-cropped.nn-faint", { title: row.facts }, row.facts),
    );
    const diagnosis = `.nn-diagnosis.nn-notice${row.status === "culprit" ? ".nn-bad" : ""}`;
    fill(
      about,
      h("div.nn-row", {}, title, !isPage && isCompared && reproducerForm(number, kernel, notice)),
      isCompared &&
        row.note &&
        h(`p${diagnosis}`, {}, h("b", {}, "Diagnosis: "), briefly(row.note)),
      notice,
    );
    ask(request);
  }

  return {
    show,
    element: h("div.nn-detail", {}, about, h("div.nn-evidence", {}, message, tensors)),
  };
}
