// The controls that the widgets share; forms.css styles them.

/** A message whose quoted names, which may be hundreds of characters long, are cut down. */
function briefly(message) {
  function shorten(quoted, name) {
    if (name.length <= 70) return quoted;
    // What TFLite's converter joins to a name are the names of other layers.
    let text = name.replace(/(?<=.);.*/s, ";…");
    // A step with a number in it tells repeated layers apart, and so do the last two.
    const plain = /(?<=^|[/…])[^/…\d]+\/(?=.*\/.)/;
    while (text.length > 70 && plain.test(text)) text = text.replace(plain, "…").replace("……", "…");
    return `'${text.length > 110 ? `${text.slice(0, 50)}…${text.slice(-55)}` : text}'`;
  }
  return message.replace(/(?<!\w)'([^']*)'/g, shorten);
}

function refusalText(refusal) {
  return `Refused: ${briefly(refusal)}${/[.?]$/.test(refusal) ? "" : "."}`;
}

function textInput(label, value, placeholder = "") {
  return h("input.nn-input", {
    type: "text",
    ariaLabel: label,
    value,
    placeholder,
    spellcheck: false,
  });
}

function submitButton(label) {
  return h("button.nn-primary", { type: "submit" }, label);
}

/** Enter in any of its fields submits it. */
function form(selector, onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return h(`form${selector}`, { onsubmit }, children);
}

/** Buttons of which one is pressed. `choices` maps their labels to their titles. */
function segments(selector, choices, onChoose) {
  const buttons = Object.entries(choices).map(([label, title]) =>
    h("button", { type: "button", title, onclick: () => onChoose(label) }, label),
  );
  const element = h(`div${selector}`, {}, buttons);
  element.press = (label) =>
    buttons.forEach((each) => (each.ariaPressed = each.textContent === label));
  return element;
}

function codePanel() {
  const code = h("pre.nn-code", { tabIndex: 0 });
  const copy = button("Copy", "Copy the code", () => {
    getSelection().selectAllChildren(code);
    // The clipboard's own interface is missing where a notebook is served over plain HTTP.
    document.execCommand("copy");
  });
  return { code, element: h("div.nn-code-panel", {}, code, copy) };
}

/** A function that calls `draw` only with data that differs from the last, which keeps what was
 * typed into the fields that it drew. */
function whenChanged(draw) {
  let last;
  return (...data) => {
    if (last === (last = JSON.stringify(data))) return;
    draw(...data);
  };
}
