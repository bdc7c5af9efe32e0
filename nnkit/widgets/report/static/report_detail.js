// The chosen layer of a report: its diagnosis, and its tensors as layer_tensors.py gives them.

const CHART_SIDE = 124;
// A click on a bar of an axis that the maps show zooms to this many of its indices.
const INDICES_AROUND_BAR = 32;

/** A slider and a number field for each axis that the maps do not show, unless it is fixed. */
function axisPickers(slice, isFixed, onPick) {
  const fields = slice.shape.map(() => []);
  const pickers = slice.shape.map((size, axis) => {
    if (size === 1 || slice.shown.includes(axis)) return null;
    const name = slice.axes[axis];
    if (isFixed) return h("div.nn-picker", {}, `${name} ${slice.index[axis]} of ${size}`);
    const inputs = (fields[axis] = ["range", "number"].map((type) =>
      h("input", { type, ariaLabel: name, min: 0, max: size - 1 }),
    ));
    for (const input of inputs) {
      input.oninput = () => {
        if (input.value === "" || !input.validity.valid) return;
        for (const other of inputs) if (other !== input) other.value = input.value;
        onPick(fields.map(([slider]) => slider?.valueAsNumber ?? null));
      };
    }
    return h("div.nn-picker", {}, name, inputs, h("span.nn-faint", {}, `of ${size}`));
  });
  const element = h("div", {}, pickers);
  element.point = (index) =>
    fields.forEach((inputs, axis) => inputs.forEach((input) => (input.value = index[axis])));
  return element;
}

function worstTable(worst, onPick) {
  if (!worst.length) return h("p.nn-faint", {}, "The two tensors are identical.");
  const value = (text) => {
    const short = /^-?\d*\.\d{4}/.test(text) ? numberText(Number(text), 5) : text;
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

function errorView(errors, points, onPick) {
  const { size, off_scale: offScale, histogram: bins, worst } = errors;
  const tolerance = errors.is_judged ? errors.tolerance : null;
  const panel = (selector, title, body, ...notes) =>
    h(
      `figure${selector}`,
      {},
      h("figcaption", {}, title),
      body,
      notes.map((note) => note && h("div.nn-legend", {}, note)),
    );
  const ends = finiteRange(points).map((end) => h("span", {}, numberText(end, 3)));
  return [
    panel(
      ".nn-histogram",
      "elements by |difference|",
      histogram(bins, tolerance, CHART_SIDE + 30, CHART_SIDE + 16),
      `${countText(size - bins.equal)} of ${countText(size)} differ`,
      bins.beyond > 0 && h("span.nn-bad", {}, `${countText(bins.beyond)} off the scale`),
    ),
    panel(
      ".nn-scatter",
      "second against first",
      scatter(points, tolerance, CHART_SIDE),
      h("div.nn-justified", {}, ends),
      points.length / 2 < size && `${countText(points.length / 2)} elements`,
      offScale > 0 && `${countText(offScale)} off the scale`,
    ),
    panel(".nn-worst", "worst elements", worstTable(worst, onPick)),
  ];
}

function layerHeading(row, reproducer) {
  const title = h(
    "div.nn-layer-title",
    {},
    h("h3.nn-cropped", { title: row.layer }, row.module || row.layer),
    h("div.nn-cropped.nn-faint", { title: row.facts }, row.facts),
  );
  const diagnosis = `p.nn-diagnosis.nn-notice${row.status === "culprit" ? ".nn-bad" : ""}`;
  const hasDiagnosis = row.status !== "not compared" && row.note;
  return [
    h("div.nn-row", {}, title, reproducer),
    hasDiagnosis && h(diagnosis, {}, h("b", {}, "Diagnosis: "), briefly(row.note)),
  ];
}

/** `isPage` if there is no kernel, and so only one slice of each tensor. */
function layerDetail(kernel, isPage) {
  const [about, pickers, charts] = ["about", "pickers", "charts"].map((x) => h(`div.nn-${x}`));
  const [message, summary] = [h("p.nn-message.nn-faint"), h("p.nn-summary.nn-faint")];
  const maps = new HeatMaps((window) => change({ window }));
  const profile = new ErrorProfile(pickBar);
  const cuts = h("div.nn-cuts", {}, maps.elements, pickers, maps.tools);
  const tensors = h("div.nn-tensors", {}, summary, profile.element, h("div.nn-plots", {}, cuts, charts));
  let [request, slice, isNew] = [null, null, true];

  const ask = kernel.newestOnly((reply) => {
    if (!request) return;
    message.textContent = reply.message ?? (reply.refusal ? refusalText(reply.refusal) : "");
    tensors.hidden = !reply.slice;
    if (!reply.slice) return;
    const { errors, buffers } = reply;
    tensors.ariaBusy = false;
    slice = decodeSlice(reply.slice, buffers);
    if (isPage && request.window) slice = croppedSlice(slice, request.window);
    if (isNew) {
      const points = new Float64Array(bytesOf(buffers[4]));
      fill(summary, errors.summary);
      fill(pickers, axisPickers(slice, isPage, (index) => change({ index })));
      fill(charts, errorView(errors, points, !isPage && ((index) => change({ index, window: null }))));
    }
    isNew = false;
    pickers.firstChild.point(slice.index);
    maps.show(slice, errors);
    profile.show(slice, errors, buffers.slice(5));
  });

  function change(choices) {
    ask((request = { ...request, ...choices }));
  }

  function pickBar(axis, indices) {
    const index = slice.shape.map((_, other) => (other === axis ? indices : null));
    if (slice.shown.length < 2 || !slice.shown.includes(axis)) return change({ index });
    const sizes = slice.shown.map((each) => (each === axis ? INDICES_AROUND_BAR : Infinity));
    change({ index, window: windowAround(slice, [indices[0], indices[0]], sizes) });
  }

  /** The slice and the zoom that were picked stay while the layer does. */
  function show(number, row, isolated) {
    const isSame = request?.row === number;
    const index = isSame ? request.index : null;
    const window = isSame && !isPage ? request.window : null;
    request = row ? { action: "tensors", row: number, isolated, index, window } : null;
    isNew = true;
    // The old maps go at once, or a busy kernel would leave them under the new name.
    tensors.ariaBusy = true;
    message.textContent = row ? "Waiting for the kernel…" : "Choose a layer.";
    if (!row) return fill(about);
    const notice = h("div", { role: "status" });
    const canSave = !isPage && row.status !== "not compared";
    fill(about, layerHeading(row, canSave && reproducerForm(number, kernel, notice)), notice);
    ask(request);
  }

  return {
    show,
    element: h("div.nn-detail", {}, about, h("div.nn-evidence", {}, message, tensors)),
    destroy: () => [maps, profile].forEach((each) => each.destroy()),
  };
}
