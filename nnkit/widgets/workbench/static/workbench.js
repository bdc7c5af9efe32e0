// The workbench's view. All its state is in the kernel: see workbench/widget.py.

const CHECK_SIGNS = { same: "✓", close: "≈", different: "≠", unknown: "?", waiting: "…" };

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
      : h("label.nn-field", {}, h("span.nn-faint", {}, name), inputs[at]),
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
  const submit = label && submitButton(label);
  return form(
    ".nn-details",
    () => onSubmit(read()),
    step.doc && h("p.nn-faint", {}, withCode(step.doc)),
    labels,
    h("div.nn-row", {}, submit, buttons),
  );
}

function tickBox(name, checked, onTick) {
  const box = h("input", { type: "checkbox", checked, ariaLabel: name });
  // The kernel's answer draws the tick, so that a refused one never shows.
  box.onclick = (event) => {
    event.preventDefault();
    onTick(!checked);
  };
  return box;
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

function listedStep(step, number, state, act) {
  const isShown = number === state.shown;
  const mover = (label, title, to) => {
    const element = button(label, title, () => act({ action: "move", number, to }));
    element.disabled = !(to in state.steps);
    return element;
  };
  const details = () =>
    stepDetails(
      step,
      step.fields.length > 0 && "Apply",
      (fields) => act({ action: "configure", number, fields }),
      mover("↑", "Move up", number - 1),
      mover("↓", "Move down", number + 1),
      !step.is_edit && button("+", "Repeat at the end", () => act({ action: "repeat", number })),
      button("✕", "Remove", () => act({ action: "remove", number })),
    );
  return h(
    `div.nn-step${isShown ? ".nn-shown" : ""}${step.ticked ? "" : ".nn-off"}`,
    {},
    tickBox(step.name, step.ticked, (ticked) => act({ action: "tick", number, ticked })),
    stepTitle(() => act({ action: "show", number }), step.name, step.arguments, step.summary),
    h("span.nn-check"),
    isShown && details(),
  );
}

function spareStep(step, number, act) {
  const add = async (fields) => {
    const reply = await act({ action: "add", number, fields });
    if (reply?.refusal) details.hidden = false;
  };
  const details = Object.assign(stepDetails(step, "Add", add), { hidden: true });
  const title = stepTitle(() => (details.hidden = !details.hidden), step.name, step.arguments);
  title.title = step.doc;
  return h(
    "div.nn-step.nn-spare",
    {},
    tickBox(step.name, false, () => add({})),
    title,
    details,
  );
}

/** An edit needs arguments, so it has a form and no tick box. */
function spareEdit(edit, number, act) {
  const add = (fields) => act({ action: "add_edit", number, fields });
  const details = Object.assign(stepDetails(edit, "Add", add), { hidden: true });
  const toggle = () => {
    details.hidden = !details.hidden;
    details.scrollIntoView({ block: "nearest" });
  };
  const title = Object.assign(stepTitle(toggle, edit.name), { title: edit.doc });
  return h("div.nn-step.nn-spare-edit", {}, h("span.nn-faint", {}, "+"), title, details);
}

function stepList(state, act) {
  const source = h(
    `div.nn-step${state.shown < 0 ? ".nn-shown" : ""}`,
    {},
    h("span.nn-origin"),
    stepTitle(() => act({ action: "show", number: -1 }), "source", "", state.name),
  );
  return [
    h("div.nn-heading", {}, "Steps"),
    source,
    h(
      "div.nn-listed",
      {},
      state.steps.map((step, at) => listedStep(step, at, state, act)),
    ),
    h("div.nn-heading", {}, "Tick to add"),
    state.spare.map((step, number) => spareStep(step, number, act)),
    h("div.nn-heading", {}, "Edits for shipping"),
    state.edits.map((edit, number) => spareEdit(edit, number, act)),
  ];
}

function editPanel(layer, hint, act) {
  if (!layer) return h("p.nn-faint.nn-name", {}, hint);
  const edit = (kind, rest) => act({ action: "edit", edit: kind, ...rest });
  const textEdit = (kind, label, value, verb) => {
    const input = textInput(label, value);
    const onSubmit = () => edit(kind, { text: input.value });
    return form(".nn-row.nn-text-edit", onSubmit, input, submitButton(verb));
  };
  const action = (label, kind, title) =>
    h("button", { type: "button", title, onclick: () => edit(kind) }, label);
  const attributes = layer.nodes.map((node) => {
    const { labels, read } = fieldInputs(node.fields);
    const onSubmit = () => edit("attributes", { node: node.id, fields: read() });
    return form(".nn-attributes", onSubmit, h("b", {}, node.op), labels, submitButton("Set"));
  });
  const actions = () => [
    action("Bypass", "bypass", "Take this layer out, and connect its input to its users"),
    action("Start here", "start", "Cut: make this layer's result an input"),
    action("End here", "end", "Cut: make this layer's result the only output"),
    action("Add as input", "input", "Make this layer's result a further input"),
    action("Add as output", "output", "Make this layer's result a further output"),
  ];
  return [
    h(
      "div.nn-row",
      {},
      textEdit("rename", "Name", layer.name, "Rename"),
      layer.shape === null ? actions() : textEdit("shape", "Shape", layer.shape, "Set shape"),
    ),
    attributes,
  ];
}

function exportPanel(stem, act) {
  const path = textInput("File", `${stem}_changed.onnx`);
  const outcome = h("div.nn-row.nn-name", { role: "status" });
  async function save(text, replace) {
    fill(outcome);
    const reply = await act({ action: "export", path: text, replace });
    if (reply?.done) fill(outcome, h("span.nn-good", {}, reply.done));
    if (reply?.exists)
      fill(
        outcome,
        reply.exists,
        button("Replace", "Replace", () => save(text, true)),
      );
  }
  const hint = "Saves the model after the last step as .onnx or .tflite, where the kernel runs.";
  return [
    form(".nn-row.nn-text-edit", () => save(path.value, false), path, submitButton("Save")),
    h("p.nn-faint", {}, hint),
    outcome,
  ];
}

/** One graph, or those before and after a step. One that stays keeps its view. */
function graphPanes(onSelect) {
  const element = h("div.nn-sides");
  let panes = [];
  function mount({ key, data }) {
    const [caption, holder] = [h("div.nn-caption"), h("div.nn-holder")];
    const pane = { key, caption, element: h("div.nn-side", {}, caption, holder) };
    pane.graph = mountGraph(holder, data, {
      onSelect: (node) => onSelect(panes.indexOf(pane), node),
    });
    pane.mark = whenChanged((marks) => pane.graph.setMarks(marks));
    return pane;
  }
  function show(graphs, captions) {
    const old = panes;
    if (`${old.map(({ key }) => key)}` !== `${graphs.map(({ key }) => key)}`) {
      for (const pane of old) pane.graph.destroy();
      panes = graphs.map(mount);
      fill(
        element,
        panes.map((pane) => pane.element),
      );
    }
    const titles = panes.length === 2 ? ["Before", "After"] : ["Model"];
    panes.forEach(({ caption }, at) =>
      fill(caption, h("b", {}, titles[at]), h("span.nn-faint.nn-cropped", {}, captions[at])),
    );
  }
  function select({ nodes, marks }) {
    panes.forEach((pane, at) => {
      pane.mark(marks[at]);
      pane.graph.select(nodes[at]);
    });
  }
  return { element, show, select };
}

function render({ model, el, kernel }) {
  const state = () => model.get("_state");
  const ask = (request) => kernel.ask({ ...request, revision: state().revision });
  const notice = h("div.nn-notice.nn-bad", { role: "alert" });

  /** One change at a time, since each renumbers the steps. */
  async function act(request) {
    if (root.ariaBusy === "true") return null;
    root.ariaBusy = true;
    fill(notice);
    const reply = await ask(request);
    root.ariaBusy = false;
    if (reply.refusal) fill(notice, `${refusalText(reply.refusal)} Nothing has changed.`);
    // What had the focus may have been drawn anew.
    if (document.activeElement === document.body) root.focus({ preventScroll: true });
    checkNext();
    return reply;
  }

  // Asked for one by one, so that the user's own requests get their turn in between.
  let isChecking = false;
  async function checkNext() {
    if (isChecking || !model.get("verify") || root.ariaBusy === "true") return;
    const { steps, shown } = state();
    const isDue = (number) => steps[number]?.ticked && !model.get("_checks")[number];
    const number = [shown, ...steps.keys()].find(isDue);
    if (number === undefined) return;
    isChecking = true;
    const { refusal } = await ask({ action: "check", number });
    isChecking = false;
    if (!refusal) return checkNext();
    store(model, "verify", false);
    fill(notice, `The check has stopped. ${refusal}`);
  }

  const steps = h("div.nn-steps");
  const [stageTitle, verdict] = [
    h("div.nn-stage-title.nn-cropped"),
    h("div.nn-verdict.nn-cropped"),
  ];
  const stepBy = (by) => act({ action: "show", number: state().shown + by });
  const back = button("‹", "Previous stage", () => stepBy(-1));
  const forward = button("›", "Next stage", () => stepBy(1));
  const undo = button("Undo", "Undo", () => act({ action: "undo" }));
  const redo = button("Redo", "Redo", () => act({ action: "redo" }));
  const verify = h("input", {
    type: "checkbox",
    onchange: () => store(model, "verify", verify.checked),
  });
  const panes = graphPanes((side, node) => {
    showTab("Edit");
    ask({ action: "select", side, node });
  });

  const { code, element: codeElement } = codePanel();
  const panels = {
    Edit: h("div.nn-tab"),
    Code: h("div.nn-tab", {}, codeElement),
    Export: h("div.nn-tab", {}, exportPanel(state().stem, act)),
  };
  const titles = { Edit: "Edit by hand", Code: "The steps as Python", Export: "Save the model" };
  const tabs = segments(".nn-tabs", titles, showTab);
  const about = h("span.nn-about.nn-faint.nn-cropped");
  tabs.append(about);
  function showTab(label) {
    tabs.press(label);
    for (const [name, panel] of Object.entries(panels)) panel.hidden = name !== label;
    about.hidden = label !== "Edit";
  }

  const drawEditor = whenChanged((layer, hint) => {
    fill(about, layer?.about);
    fill(panels.Edit, editPanel(layer, hint, act));
  });
  const drawSteps = whenChanged((now) => {
    fill(steps, stepList(now, act));
    const { offsetTop, offsetHeight } = steps.querySelector(".nn-shown");
    const least = offsetTop + offsetHeight - steps.clientHeight;
    steps.scrollTop = Math.min(offsetTop - 30, Math.max(steps.scrollTop, least));
  });

  function drawChecks() {
    const { steps: listed, shown } = state();
    const checkOf = (number) => {
      if (!listed[number]?.ticked) return { status: "none", verdict: "" };
      const waiting = { status: "waiting", verdict: "Comparing the numbers…" };
      const off = { status: "none", verdict: "The numbers are not checked." };
      return model.get("_checks")[number] ?? (model.get("verify") ? waiting : off);
    };
    steps.querySelectorAll(".nn-check").forEach((sign, number) => {
      const { status, verdict: title } = checkOf(number);
      Object.assign(sign, { textContent: CHECK_SIGNS[status] ?? "", title });
      sign.dataset.status = status;
    });
    const { status, verdict: text } = checkOf(shown);
    const hint = shown < 0 && "Tick a pass, or click a layer to edit it.";
    Object.assign(verdict, { textContent: hint || briefly(text), title: text });
    verdict.dataset.status = status;
  }

  function draw() {
    const now = state();
    const step = now.steps[now.shown];
    drawSteps(now);
    fill(
      stageTitle,
      h("b", {}, step ? `${now.shown + 1}. ${step.name}` : "Source"),
      step && h("span.nn-faint", {}, `  ${step.summary}`),
    );
    stageTitle.title = stageTitle.textContent;
    [back.disabled, forward.disabled] = [now.shown < 0, now.shown === now.steps.length - 1];
    [undo.disabled, redo.disabled] = [!now.can_undo, !now.can_redo];
    verify.checked = model.get("verify");
    code.textContent = now.code;
    const selection = model.get("_selection");
    panes.show(model.get("_graphs"), now.captions);
    panes.select(selection);
    drawEditor(selection.form, selection.hint);
    drawChecks();
    checkNext();
  }

  const root = h(
    "div.nnkit.nnkit-workbench",
    { tabIndex: -1 },
    h(
      "header",
      {},
      h("div.nn-title", {}, h("h2.nn-cropped", {}, state().name)),
      h("span.nn-working.nn-faint", {}, "Working…"),
      h("label.nn-flag", {}, verify, "check the numbers"),
      h("div.nn-row", {}, undo, redo),
    ),
    h(
      "div.nn-bench",
      {},
      steps,
      h(
        "div.nn-workspace",
        {},
        h("div.nn-stage-bar", {}, back, forward, h("div.nn-stage-text", {}, stageTitle, verdict)),
        panes.element,
        notice,
        tabs,
        Object.values(panels),
      ),
    ),
  );
  root.addEventListener("keydown", (event) => {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
    if (!isUndo || event.target.matches(":read-write")) return;
    event.preventDefault();
    event.stopPropagation();
    (event.shiftKey ? redo : undo).click();
  });
  el.append(root);
  showTab("Edit");
  draw();

  const traits = ["_state", "_checks", "_selection", "verify"];
  const stopListening = listen(model, {
    ...Object.fromEntries(traits.map((trait) => [`change:${trait}`, draw])),
  });
  return () => {
    stopListening();
    panes.show([], []);
  };
}

export default hosted(render);
