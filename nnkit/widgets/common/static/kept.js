// Keeping what was clicked with the notebook. common/__init__.py describes it.

// The user's own requests go before the stand-in, which takes a layout to draw.
const STAND_IN_DELAY_MS = 100;
const VIEW_TYPE = "application/vnd.jupyter.widget-view+json";

function outputsOf(cell) {
  return Array.from({ length: cell.outputs?.length ?? 0 }, (_, at) => cell.outputs.get(at));
}

function widgetsIn(cell) {
  return outputsOf(cell).map(({ data }) => data[VIEW_TYPE]?.model_id);
}

/** JupyterLab's models of the cells that show the widget. Other hosts give none. */
function cellsOf(model) {
  const cells = model.widget_manager?.context?.model?.cells ?? [];
  return [...cells].filter((cell) => widgetsIn(cell).includes(model.get("_id")));
}

/** A cell's records, oldest first, with `id`, `key`, `version`, `state` and `summary`. */
function recordsOf(cell) {
  const records = cell.getMetadata("nnkit");
  return Array.isArray(records) ? records.filter(Boolean) : [];
}

function setRecords(cell, records) {
  if (JSON.stringify(records) === JSON.stringify(recordsOf(cell))) return;
  if (records.length) cell.setMetadata("nnkit", records);
  else cell.deleteMetadata("nnkit");
}

/** A page that was reloaded no longer knows which output the kernel's update is meant for. */
function replaceStandIn(model, data) {
  for (const cell of cellsOf(model)) {
    const at = widgetsIn(cell).indexOf(model.get("_id")) + 1;
    const html = `${outputsOf(cell)[at]?.data["text/html"]}`;
    if (html.includes(`nnkit-saved-${model.get("_id")}`) && html !== data["text/html"])
      cell.outputs.set(at, { output_type: "display_data", data, metadata: {} });
  }
}

/** `showOffers` gets a row for each state that an earlier widget in the cell has left. */
function keepState(model, kernel, showOffers) {
  if (!model.widget_manager || !model.get("_kept")?.key) return null;
  const id = model.get("_id");
  const earlierIn = (cell) =>
    recordsOf(cell).filter(
      (record) => record.key === model.get("_kept").key && !widgetsIn(cell).includes(record.id),
    );

  function remove(cell, records) {
    const isRemoved = (record) => records.some((x) => x.id === record.id && x.key === record.key);
    setRecords(
      cell,
      recordsOf(cell).filter((record) => !isRemoved(record)),
    );
  }

  function write() {
    const { key, most, version, state, summary, details, is_changed } = model.get("_kept");
    for (const cell of cellsOf(model)) {
      const others = recordsOf(cell).filter((record) => record.id !== id);
      const own = { id, key, version, state, summary, details };
      setRecords(cell, is_changed ? [...others, own] : others);
      if (!is_changed) continue;
      const earlier = earlierIn(cell);
      const isSurplus = (record, at) => record.state === state || at <= earlier.length - most;
      remove(cell, earlier.filter(isSurplus));
    }
  }

  function offer(cell, record) {
    const text = h("span", {}, `Kept from an earlier run of this cell: ${record.summary}.`);
    const discard = () => {
      remove(cell, [record]);
      offerAll();
    };
    const restore = button("Restore", "Restore", async () => {
      restore.disabled = true;
      const { version, state } = record;
      const { refusal } = await kernel.ask({ for: "host", want: "restore", version, state });
      if (!refusal) return discard();
      restore.disabled = false;
      fill(text, `Could not restore ${record.summary}: ${refusal}`);
    });
    const details = record.details && h("pre.nn-code", {}, `${record.details}`);
    return h("div", {}, h("p", {}, text, restore, button("Discard", "Discard", discard)), details);
  }

  function offerAll() {
    const rows = cellsOf(model).flatMap((cell) =>
      earlierIn(cell)
        .filter((record) => record.state !== model.get("_kept").state)
        .map((record) => offer(cell, record)),
    );
    showOffers(rows.reverse());
  }

  const redraw = kernel.newestOnly(({ output }) => output && replaceStandIn(model, output));
  let timer;
  function update() {
    write();
    offerAll();
    clearTimeout(timer);
    timer = setTimeout(() => redraw({ for: "host", want: "stand-in" }), STAND_IN_DELAY_MS);
  }

  // Later cells may have changed the widget before this view was drawn.
  if (model.get("_kept").is_changed) update();
  else offerAll();
  const stopListening = listen(model, { "change:_kept": update });
  return () => {
    clearTimeout(timer);
    stopListening();
  };
}
