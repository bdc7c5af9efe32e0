// What a report's view says first: the verdict, its reasons and the outputs; see outcome.py.

const MOST_CULPRITS_LISTED = 20;

function verdictTitle({ tone, verdict }) {
  const line = h(`h2.nn-folded.nn-${tone}`, { title: verdict }, briefly(verdict));
  line.onclick = () => line.classList.remove("nn-folded");
  return line;
}

function whatWasCompared({ sides, inputs, tolerance }) {
  return Object.entries({ first: sides[0], second: sides[1], inputs, tolerance }).map(
    ([name, text]) => h("span.nn-name", {}, h("span.nn-faint", {}, `${name} `), text),
  );
}

function reasonList({ rows, reasons }, onSelect) {
  const sentence = (text) => briefly(text[0].toUpperCase() + text.slice(1));
  const culprits = culpritsOf(rows);
  const remarks = reasons.filter(([tone]) => tone === "good").map(([, text]) => text);
  const culprit = (number) => {
    const { label, layer, note } = rows[number];
    const properties = { type: "button", title: layer, onclick: () => onSelect(number) };
    const name = h("button.nn-link", properties, label);
    // A weight's name could fill both lines.
    const text = briefly(note).replace(/\S{50,}/g, (word) => `…${word.slice(-36)}`);
    return h("li.nn-bad", {}, h("div.nn-folded", { title: note }, name, `: ${text}`));
  };
  const unlisted = culprits.length - MOST_CULPRITS_LISTED;
  return h(
    "ul.nn-reasons",
    {},
    reasons.map(([tone, text]) => tone !== "good" && h(`li.nn-${tone}`, {}, sentence(text))),
    culprits.slice(0, MOST_CULPRITS_LISTED).map(culprit),
    unlisted > 0 && h("li.nn-bad", {}, `The table has ${unlisted} more culprits`),
    h("li.nn-faint", {}, sentence(remarks.join("; "))),
  );
}

function outputTable({ outputs, output_count: count }, onSelect) {
  const hints = {
    output: "The first model's outputs, the worst first",
    error: "At the worst element. A percentage is the root mean square, over the output's spread",
    allowed: "The error that still counts as equal",
    result: "",
  };
  const line = ({ name, facts, error, allowed, result, tone, row }) =>
    h(
      `tr${row === null ? "" : ".nn-pickable"}`,
      { title: [name, facts].join("\n"), onclick: () => row !== null && onSelect(row) },
      h("td", {}, name),
      h("td", {}, error),
      h("td", {}, allowed),
      h(`td.nn-${tone}`, {}, result),
    );
  const heads = Object.entries(hints).map(([key, title]) => h("th", { title }, key));
  const table = h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, outputs.map(line)));
  const more = count > outputs.length && h("p.nn-faint", {}, `and ${count - outputs.length} more`);
  return count > 0 && h("div.nn-outputs", {}, table, more);
}

/** Which report this is, once it is no longer the one that Python made. */
function changeNotice({ result, tone, inputs, tolerance }, onBack) {
  const text = h(
    "span",
    {},
    h("b", {}, "This is a new comparison. "),
    "The original report is unchanged: ",
    h(`b.nn-${tone}`, {}, result),
    ` on ${inputs}, with ${tolerance}. Its `,
    h("code", {}, "save"),
    " writes that one, and Save above writes this one.",
  );
  return h("div.nn-notice", {}, text, button("Show the original", "Show the original", onBack));
}
