// The workbench's view. All its state is in the kernel: see workbench/widget.py.

const CHECK_SIGNS = { same: "✓", close: "≈", different: "≠", unknown: "?", waiting: "…" };
// Asking for one of these again before its answer is impatience, and not a second change.
const ONCE = ["edit", "add_edit", "remove", "export"];

/** By the second click of a double click, another control may lie under the pointer. */
function ignoreSecondClicks(element) {
  const ignore = (event) => {
    if (event.detail < 2 || !event.target.closest("button, .nn-step > input")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  element.addEventListener("click", ignore, true);
}

function render({ model, el, kernel }) {
  const state = () => model.get("_state");
  const notice = h("div.nn-notice.nn-bad", { role: "alert" });
  const warning = h("div.nn-notice.nn-warning", { role: "note" });

  const unanswered = [];
  async function act(request) {
    const text = JSON.stringify(request);
    const twin = ONCE.includes(request.action) && unanswered.find((each) => each.text === text);
    if (twin) return twin.reply;
    // The refusal of a request stays until those behind it have been answered too.
    if (!unanswered.length) fill(notice);
    const asked = { text, reply: kernel.ask(request) };
    unanswered.push(asked);
    root.ariaBusy = true;
    const reply = await asked.reply;
    unanswered.splice(unanswered.indexOf(asked), 1);
    root.ariaBusy = unanswered.length > 0;
    if (reply.refusal && !kernel.isGone)
      notice.append(h("div", {}, `${refusalText(reply.refusal)} That has changed nothing.`));
    // What had the focus may have been drawn anew.
    if (document.activeElement === document.body) root.focus({ preventScroll: true });
    checkNext();
    return reply;
  }

  // Asked for one by one, so that the user's own requests get their turn in between.
  let isChecking = false;
  async function checkNext() {
    if (isChecking || !model.get("verify") || unanswered.length || kernel.isGone) return;
    const { steps, shown } = state();
    const isDue = (number) => steps[number]?.ticked && !model.get("_checks")[number];
    const number = [shown, ...steps.keys()].find(isDue);
    if (number === undefined) return;
    isChecking = true;
    const { refusal } = await kernel.ask({ action: "check", key: steps[number].key });
    isChecking = false;
    if (!refusal) return checkNext();
    if (kernel.isGone) return drawChecks();
    store(model, "verify", false);
    fill(notice, `The check has stopped. ${refusal}`);
  }

  // Until the kernel has heard of the last click on a graph, its selection is an earlier one.
  let selecting = 0;
  const panes = graphPanes(async (selection) => {
    showTab("Edit");
    selecting += 1;
    drawSelection();
    await kernel.ask({ action: "select", ...selection });
    if (kernel.isGone) return;
    selecting -= 1;
    drawSelection();
  });

  const [steps, offers] = [stepList(act), offerList(act)];
  const stageTitle = h("div.nn-stage-title.nn-cropped");
  const verdict = h("div.nn-verdict");
  const back = button("‹", "Previous stage", () => act({ action: "step", by: -1 }));
  const forward = button("›", "Next stage", () => act({ action: "step", by: 1 }));
  const undo = button("Undo", "Undo", () => act({ action: "undo" }));
  const redo = button("Redo", "Redo", () => act({ action: "redo" }));
  const verify = h("input", {
    type: "checkbox",
    onchange: () => store(model, "verify", verify.checked),
  });

  const { code, element: codeElement } = codePanel();
  const exporting = exportPanel(state().file, act);
  const panels = {
    Edit: h("div.nn-tab"),
    Code: h("div.nn-tab.nn-code-tab", {}, codeElement),
    Export: exporting.element,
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
    fill(panels.Edit, layer ? editPanel(layer, act, panes.enter) : h("p.nn-faint.nn-name", {}, hint));
  });
  function drawSelection() {
    const { nodes, marks, form: layer, hint } = model.get("_selection");
    if (!selecting) panes.select(nodes);
    panes.mark(marks);
    drawEditor(selecting ? null : layer, selecting ? "…" : hint);
  }
  const drawCode = whenChanged((text) => {
    code.textContent = text;
    exporting.clear();
  });

  function drawChecks() {
    const { steps: listed, shown } = state();
    const checkOf = (number) => {
      if (!listed[number]?.ticked) return { status: "none", verdict: "" };
      const waiting = { status: "waiting", verdict: "Comparing the numbers…" };
      const off = { status: "none", verdict: "The numbers are not checked." };
      return model.get("_checks")[number] ?? (model.get("verify") && !kernel.isGone ? waiting : off);
    };
    steps.element.querySelectorAll(".nn-check").forEach((sign, number) => {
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
    steps.draw(now.name, now.steps, now.shown);
    offers.draw(now);
    fill(
      stageTitle,
      h("b", {}, step ? `${now.shown + 1}. ${step.name}` : "Source"),
      step && h("span.nn-faint", {}, `  ${step.summary}`),
    );
    stageTitle.title = stageTitle.textContent;
    fill(warning, briefly(now.warning));
    [back.disabled, forward.disabled] = [now.shown < 0, now.shown === now.steps.length - 1];
    [undo.disabled, redo.disabled] = [!now.can_undo, !now.can_redo];
    verify.checked = model.get("verify");
    drawCode(now.code);
    panes.show(model.get("_graphs"), now);
    drawSelection();
    drawChecks();
    checkNext();
  }

  const column = h("div.nn-column", {}, steps.element, offers.element);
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
      column,
      h(
        "div.nn-workspace",
        {},
        h("div.nn-stage-bar", {}, back, forward, h("div.nn-stage-text", {}, stageTitle, verdict)),
        panes.element,
        warning,
        notice,
        tabs,
        Object.values(panels),
      ),
    ),
  );
  [column, panels.Edit, panels.Export].forEach(ignoreSecondClicks);
  root.addEventListener("keydown", (event) => {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
    if (!isUndo || event.target.matches(":read-write")) return;
    event.preventDefault();
    event.stopPropagation();
    act({ action: event.shiftKey ? "redo" : "undo" });
  });
  el.append(root);
  showTab("Edit");
  draw();

  const traits = ["_state", "_checks", "_selection", "verify"];
  const stopListening = listen(model, Object.fromEntries(traits.map((x) => [`change:${x}`, draw])));
  return () => {
    stopListening();
    steps.destroy();
    panes.show([]);
  };
}

export default hosted(render);
