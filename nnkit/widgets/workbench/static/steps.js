// The list of steps, and below it the passes and edits that can be added.

/** Inputs for options or attributes, and a function that reads them. */
function fieldInputs(fields) {
  const inputs = fields.map(({ name, value, hint = "default" }) =>
    typeof value === "boolean"
      ? h("input", { type: "checkbox", checked: value })
      : textInput(name, value, hint),
  );
  const labels = fields.map(({ name }, at) =>
    inputs[at].type === "checkbox"
      ? h("label.nn-flag", {}, inputs[at], name)
      : h("label.nn-field", {}, h("span.nn-faint", { title: name }, name), inputs[at]),
  );
  const valueOf = (input) => (input.type === "checkbox" ? input.checked : input.value);
  const read = () => Object.fromEntries(fields.map(({ name }, at) => [name, valueOf(inputs[at])]));
  return { labels, read };
}

/** A docstring, whose backticks mark code. */
function withCode(doc) {
  return doc.split("`").map((part, at) => (at % 2 ? h("i", {}, part) : part));
}

function stepDetails(step, label, onSubmit, ...buttons) {
  const { labels, read } = fieldInputs(step.fields);
  const [, lead, rest] = step.doc.match(/^(.*?(?:\.(?=\s)|$))\s*(.*)/s);
  const element = form(
    ".nn-details",
    () => onSubmit(read()),
    labels,
    h("div.nn-row", {}, label && submitButton(label), buttons),
    lead && h("p.nn-faint", {}, withCode(lead)),
    rest && h("details.nn-faint", {}, h("summary", {}, "more"), h("p", {}, withCode(rest))),
  );
  return Object.assign(element, { read });
}

function stepTitle(onclick, name, argumentText, summary) {
  const call = argumentText ? `${name}(${argumentText})` : name;
  return h(
    "button.nn-step-title",
    { type: "button", onclick, title: [call, summary].filter(Boolean).join("\n") },
    h("div.nn-cropped", {}, h("b", {}, name)),
    argumentText && h("div.nn-cropped.nn-arguments", {}, h("bdi", {}, argumentText)),
    summary && h("div.nn-cropped.nn-faint", {}, summary),
  );
}

/** A function that gives a row for each [key, ...data]. A row is drawn again only if its data has
 * changed, so the others keep what was typed and ticked in them. */
function keptRows(holder, draw) {
  let rows = new Map();
  return (items) => {
    const keyed = items.map((item) => [JSON.stringify(item), item]);
    rows = new Map(keyed.map(([key, item]) => [key, rows.get(key) ?? draw(...item)]));
    const wanted = [...rows.values()];
    for (const row of [...holder.children]) if (!wanted.includes(row)) row.remove();
    // A row that is moved loses the focus.
    wanted.forEach((row, at) => holder.children[at] === row || holder.insertBefore(row, holder.children[at] ?? null));
  };
}

function scrollWithin(pane, row) {
  const least = row.offsetTop + row.offsetHeight - pane.clientHeight;
  pane.scrollTop = Math.min(row.offsetTop - 30, Math.max(pane.scrollTop, least));
}

function stepList(act) {
  const [origin, listed] = [h("div"), h("div.nn-listed")];
  const element = h("div.nn-steps", {}, h("div.nn-heading", {}, "Steps"), origin, listed);
  let steps = [];
  // By a step's key, the last tick that the kernel has not answered.
  const waiting = new Map();
  function drawTicks() {
    steps.forEach(({ key, ticked }, at) => {
      const row = listed.children[at];
      row.firstChild.checked = waiting.get(key)?.ticked ?? ticked;
      row.classList.toggle("nn-pending", waiting.has(key));
    });
  }
  async function tick(key, ticked) {
    const request = { action: "tick", key, ticked };
    waiting.set(key, request);
    drawTicks();
    await act(request);
    if (waiting.get(key) === request) waiting.delete(key);
    drawTicks();
  }

  function row(step, shown) {
    const { key } = step;
    const mover = (label, title, by, disabled) =>
      Object.assign(button(label, title, () => act({ action: "move", key, by })), { disabled });
    const box = h("input", { type: "checkbox", ariaLabel: step.name });
    box.onchange = () => tick(key, box.checked);
    return h(
      `div.nn-step${shown ? ".nn-shown" : ""}${step.ticked ? "" : ".nn-off"}`,
      {},
      box,
      stepTitle(() => act({ action: "show", key }), step.name, step.arguments, step.summary),
      h("span.nn-check"),
      shown &&
        stepDetails(
          step,
          step.fields.length > 0 && "Apply",
          (fields) => act({ action: "configure", key, fields }),
          mover("↑", "Move up", -1, shown.isFirst),
          mover("↓", "Move down", 1, shown.isLast),
          !step.is_edit && button("+", "Repeat at the end", () => act({ action: "repeat", key })),
          button("✕", "Remove", () => act({ action: "remove", key })),
        ),
    );
  }
  const drawRows = keptRows(listed, row);
  const reveal = () => scrollWithin(element, element.querySelector(".nn-shown"));
  const draw = whenChanged((name, now, shown) => {
    steps = now;
    const source = stepTitle(() => act({ action: "show" }), "source", "", name);
    fill(origin, h(`div.nn-step${shown < 0 ? ".nn-shown" : ""}`, {}, h("span.nn-origin"), source));
    const place = { isFirst: shown === 0, isLast: shown === steps.length - 1 };
    drawRows(steps.map((step, at) => [step, at === shown && place]));
    drawTicks();
    reveal();
  });
  return { element, draw, destroy: onResize(element, reveal) };
}

/** It scrolls by itself and keeps the passes that were added, so nothing moves under the pointer. */
function offerList(act) {
  const [passes, edits] = [h("div"), h("div")];
  const element = h(
    "div.nn-offers",
    {},
    h("div.nn-heading", {}, "Tick to add"),
    passes,
    h("div.nn-heading", {}, "Edits for shipping"),
    edits,
  );
  function foldingTitle(step, details) {
    details.hidden = true;
    const toggle = () => {
      details.hidden = !details.hidden;
      scrollWithin(element, details.parentElement);
    };
    return Object.assign(stepTitle(toggle, step.name, step.arguments), { title: step.doc });
  }

  function pass(step) {
    if (step.is_listed) {
      const title = stepTitle(null, step.name, step.arguments);
      Object.assign(title, { disabled: true, title: "It is among the steps above" });
      return h("div.nn-step.nn-spare", {}, h("span.nn-faint", {}, "✓"), title);
    }
    const box = h("input", { type: "checkbox", ariaLabel: step.name });
    async function add(fields) {
      box.checked = true;
      if (row.classList.contains("nn-pending")) return;
      row.classList.add("nn-pending");
      const { refusal } = await act({ action: "add", pass: step.pass, fields });
      row.classList.remove("nn-pending");
      box.checked = false;
      if (refusal) details.hidden = false;
    }
    const details = stepDetails(step, "Add", add);
    box.onchange = () => add(details.read());
    const row = h("div.nn-step.nn-spare", {}, box, foldingTitle(step, details), details);
    return row;
  }

  /** An edit needs arguments, so it has a form and no tick box. */
  function edit(step) {
    const details = stepDetails(step, "Add", async (fields) => {
      const { refusal } = await act({ action: "add_edit", edit: step.name, fields });
      details.hidden = !refusal;
    });
    const sign = h("span.nn-faint", {}, "+");
    return h("div.nn-step.nn-spare-edit", {}, sign, foldingTitle(step, details), details);
  }

  const [drawPasses, drawEdits] = [keptRows(passes, pass), keptRows(edits, edit)];
  function draw(state) {
    drawPasses(state.offered.map((step) => [step]));
    drawEdits(state.edits.map((step) => [step]));
  }
  return { element, draw };
}
