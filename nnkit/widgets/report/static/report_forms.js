// The report's forms, which need a kernel.

function answerNotice({ done, refusal }) {
  if (refusal) return h("div.nn-notice.nn-bad", {}, refusalText(refusal));
  return done && h("div.nn-notice.nn-good", {}, done);
}

/** The tolerance and the input. A change has the kernel compare again. */
function comparisonForm(labels, kernel, notice) {
  const fields = Object.fromEntries(
    ["rtol", "atol", "steps"].map((key) => [key, textInput(key, "", "auto")]),
  );
  const labelled = (name, input) => h("label.nn-flag", {}, h("span.nn-faint", {}, name), input);
  const option = (text) =>
    h("option", { title: text }, text.length > 30 ? `…${text.slice(-29)}` : text);
  const choice = h(
    "select.nn-choice",
    { ariaLabel: "input", onchange: compare, disabled: labels.length < 2 },
    labels.map(option),
  );
  let [shown, isAsking] = [null, false];

  const ask = kernel.newestOnly((reply) => {
    isAsking = false;
    fill(notice, answerNotice(reply));
    // What was refused stays in its field, to be corrected.
    if (reply.refusal) choice.selectedIndex = shown.input;
    else element.show(shown);
  });

  function compare() {
    const texts = Object.entries(fields).map(([key, { value }]) => [key, value]);
    isAsking = true;
    fill(notice, h("div.nn-notice.nn-faint", {}, "Comparing again…"));
    ask({ action: "compare", input: choice.selectedIndex, tolerance: Object.fromEntries(texts) });
  }

  const inputs = Object.entries(fields).map(([key, input]) => labelled(key, input));
  const controls = [labelled("input", choice), inputs, submitButton("Apply")];
  const element = form(".nn-row.nn-comparison", compare, controls);
  element.show = (content) => {
    shown = content;
    if (isAsking) return;
    choice.selectedIndex = content.input;
    for (const [key, input] of Object.entries(fields)) input.value = content.tolerance_fields[key];
    fields.steps.parentElement.hidden = !content.has_steps;
  };
  return element;
}

function saveForm(kernel, notice) {
  const path = textInput("File for the report: .html, .csv or .json", "report.html");
  path.title = path.ariaLabel;
  // An offer to replace a file is for the name that it was made for.
  path.oninput = () => fill(notice);
  async function save(name, replace) {
    fill(notice, h("div.nn-notice.nn-faint", {}, "Saving…"));
    const reply = await kernel.ask({ action: "save", path: name, replace });
    if (!reply.exists) return fill(notice, answerNotice(reply));
    const confirm = button("Replace", "Replace", () => save(name, true));
    fill(notice, path.value === name && h("div.nn-notice.nn-row", {}, reply.exists, confirm));
  }
  return form(".nn-row.nn-save", () => save(path.value, false), path, submitButton("Save"));
}

function reproducerForm(number, kernel, notice) {
  const folder = textInput("Folder for the reproducer", `reproducer_${number}`);
  const save = submitButton("Save reproducer");
  async function onSubmit() {
    save.disabled = true;
    const reply = await kernel.ask({ action: "reproduce", row: number, folder: folder.value });
    save.disabled = false;
    fill(notice, answerNotice(reply));
  }
  return form(".nn-row.nn-reproducer", onSubmit, folder, save);
}

/** Says how many layers the ranking lacks, and offers to go on if there is a `kernel`. */
function rankingNotice(count, kernel, notice) {
  const text = h("span.nn-faint", {}, `${countText(count)} not ranked`);
  text.title = "There was no time for the layers with the least noise. report.ranking has all";
  const rank = button("Rank them", "Rank them", async () => {
    Object.assign(rank, { disabled: true, textContent: "Ranking…" });
    fill(notice, answerNotice(await kernel.ask({ action: "rank" })));
  });
  return [text, kernel && rank];
}
