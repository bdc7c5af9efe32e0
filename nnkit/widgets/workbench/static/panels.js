// The tabs below the graphs.

const LAYER_ACTIONS = {
  bypass: ["Bypass", "Take this layer out, and connect its input to its users"],
  start: ["Start here", "Cut: make this layer's result an input"],
  end: ["End here", "Cut: make this layer's result the only output"],
  input: ["Add as input", "Make this layer's result a further input"],
  output: ["Add as output", "Make this layer's result a further output"],
};

function editPanel(layer, act, enter) {
  const { graph, box } = layer;
  const edit = (kind, rest) => act({ action: "edit", edit: kind, graph, box, ...rest });
  const textEdit = (kind, label, value, verb) => {
    const input = textInput(label, value);
    const onSubmit = () => edit(kind, { text: input.value });
    return form(".nn-row.nn-text-edit", onSubmit, input, submitButton(verb));
  };
  const action = ([label, title], onclick) => h("button", { type: "button", title, onclick }, label);
  const attributes = layer.nodes.map((node) => {
    const { labels, read } = fieldInputs(node.fields);
    const onSubmit = () => edit("attributes", { node: node.id, fields: read() });
    return form(".nn-attributes", onSubmit, h("b", {}, node.op), labels, submitButton("Set"));
  });
  const openers = layer.subgraphs.map(([scene, role]) =>
    action([`Open ${role}`, "Show this subgraph, to edit its layers"], () => enter(scene)),
  );
  return [
    h(
      "div.nn-row",
      {},
      textEdit("rename", "Name", layer.name, "Rename"),
      layer.actions.map((kind) => action(LAYER_ACTIONS[kind], () => edit(kind))),
      layer.shape !== null && textEdit("shape", "Shape", layer.shape, "Set shape"),
    ),
    openers.length > 0 && h("div.nn-row", {}, openers),
    attributes,
  ];
}

/** `clear` takes away an outcome that is no longer about this model or the name in the field. */
function exportPanel(file, act) {
  const path = textInput("File", file);
  const outcome = h("div.nn-row.nn-name", { role: "status" });
  const clear = () => fill(outcome);
  async function save(text, replace) {
    const typed = path.value;
    clear();
    const reply = await act({ action: "export", path: text, replace });
    if (reply.done) fill(outcome, h("span.nn-good", {}, reply.done));
    if (!reply.exists) return;
    if (path.value !== typed) return fill(outcome, `Not saved: ${reply.exists}`);
    fill(outcome, reply.exists, button("Replace", "Replace", () => save(reply.path, true)));
  }
  path.oninput = clear;
  const hint = "Saves the model after the last step as .onnx or .tflite, where the kernel runs.";
  const element = h(
    "div.nn-tab",
    {},
    form(".nn-row.nn-text-edit", () => save(path.value, false), path, submitButton("Save")),
    h("p.nn-faint", {}, hint),
    outcome,
  );
  return { element, clear };
}
