// The search box, the legend, and the trail of graphs that have been stepped into.

const ICONS = {
  plus: "M3,8h10M8,3v10",
  minus: "M3,8h10",
  fit: "M2.5,6V2.5H6M10,2.5h3.5V6M13.5,10v3.5H10M6,13.5H2.5V10",
  top: "M3,2.5h10M8,13.5v-8M4.5,9L8,5.5L11.5,9",
  expand: "M4.5,6L8,2.5L11.5,6M4.5,10L8,13.5L11.5,10",
  collapse: "M4.5,2.5L8,6L11.5,2.5M4.5,13.5L8,10L11.5,13.5",
};

function iconButton(icon, title, onclick) {
  const picture = svgElement(
    "svg.nn-icon",
    { viewBox: "0 0 16 16" },
    svgElement("path", { d: ICONS[icon] }),
  );
  return button(picture, title, onclick);
}

/** How well the text matches a lower-case query: 0 is best, and Infinity not at all. */
function matchRank(text, query) {
  const whole = text.toLowerCase();
  if (!whole.includes(query)) return Infinity;
  // What TFLite's converter joins to a name are the names of other layers.
  const [own] = whole.split(";", 1);
  if (whole === query || own === query) return 0;
  if (!own.includes(query)) return 3;
  const continues = (inner, outer = "") => /^(\d\d|\p{L}\p{L})$/u.test(inner + outer);
  const gaps = own.split(query);
  const isWord = (after, at) =>
    !continues(query[0], gaps[at].at(-1)) && !continues(query.at(-1), after[0]);
  return gaps.slice(1).some(isWord) ? 1 : 2;
}

/** Reports the nodes whose name or op holds the text; Enter steps through them, best first. */
function searchBox(tree, onMatches, onStep) {
  const matchCount = h("span.nn-match-count.nn-faint", { ariaLive: "polite" });
  const input = h("input", { type: "search", placeholder: "Find a name or op", ariaLabel: "Find" });
  let [matches, at] = [[], -1];
  input.oninput = () => {
    const query = input.value.trim().toLowerCase();
    const ranks = tree.nodes.map(({ name = "", op = "", also_found_by = [] }) =>
      Math.min(
        ...[name, op].map((text) => matchRank(text, query)),
        ...also_found_by.map((text) => matchRank(text, query) + 0.5),
      ),
    );
    const found = query ? [...ranks.keys()].filter((n) => ranks[n] < Infinity) : [];
    // A module that matches stands for all that is in it, since those names start with its own.
    const modules = new Set(found.filter((n) => tree.nodes[n].is_module));
    const isCovered = (n) => tree.path(n).some((outer) => outer !== n && modules.has(outer));
    const outermost = found.filter((n) => !isCovered(n));
    // Another block whose layers match too would only be a stop on the way to them.
    const around = tree.withBlocks(outermost.map((n) => tree.parents[n]).filter((n) => n !== null));
    matches = outermost.filter((n) => !around.has(n)).sort((a, b) => ranks[a] - ranks[b]);
    at = -1;
    matchCount.textContent = query && `${matches.length} found`;
    onMatches(query ? found : null);
  };
  const step = (event) => {
    if (!matches.length) return;
    at = (event.shiftKey ? Math.max(at, 0) + matches.length - 1 : at + 1) % matches.length;
    matchCount.textContent = `${at + 1} of ${matches.length}`;
    onStep(matches[at]);
  };
  onKeys(input, { Enter: step });
  return { input, element: h("div.nn-search", {}, input, matchCount) };
}

function legendOf({ label, palette, scales, categories, note }) {
  const gradient = `background: linear-gradient(to right, ${palette.map(([fill]) => fill)})`;
  const ramps = scales.map(([what, low, high]) => [
    h("span.nn-faint", {}, what),
    h("span.nn-low", {}, low),
    h("span.nn-gradient", { style: gradient }),
    h("span", {}, high),
  ]);
  const keys = categories.map((category, place) =>
    h("div", {}, h("span.nn-swatch", { style: `background: ${palette[place][0]}` }), category),
  );
  const isEmpty = !scales.length && !categories.length;
  return [
    h("b", {}, label),
    ramps.length > 0 && h("div.nn-ramps", {}, ramps),
    keys,
    h("div.nn-faint", {}, isEmpty ? "no layer has a value" : note),
  ];
}

/** The signature, as a menu if there are several, and each subgraph on the way to `scene`. */
function trailOf(tree, scene, enter) {
  const steps = [scene];
  while (tree.scenes[steps[0]].owner !== null)
    steps.unshift(tree.sceneOf[tree.scenes[steps[0]].owner]);
  const signatures = [...tree.scenes.keys()].filter((number) => tree.scenes[number].owner === null);
  if (steps.length === 1 && signatures.length > 1) {
    const options = signatures.map((number) =>
      h("option", { value: number, selected: number === scene }, tree.scenes[number].title),
    );
    const onchange = (event) => enter(Number(event.target.value));
    return [
      h("span.nn-faint", {}, "signature"),
      h("select", { ariaLabel: "Signature", onchange }, options),
    ];
  }
  if (steps.length === 1) return [];
  return steps.map((number, depth) => {
    const { title, owner } = tree.scenes[number];
    const text = depth ? `${tree.nodes[owner].title}: ${title}` : title || "main";
    const back = () => enter(number, tree.scenes[steps[depth + 1]].owner);
    return number === scene ? h("b", {}, text) : [button(text, `Back to ${text}`, back), "›"];
  });
}
