// The side panel of the graph: a scene as a whole, a block, a layer or a tensor.
// `actions` has `go(node)`, `enter(scene)`, `toggle(block)`, `details` by node, `times()` for the
// overlays of measured times and, with a kernel, `ask` and `hasRun`.

const MOST_RANKED = 6;

function count(number) {
  return number === null ? "not known" : number.toLocaleString("en-US");
}

function bytes(number) {
  if (number === null) return "not known";
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, number)) / 3));
  return `${Number((number / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function section(title, ...children) {
  const present = children.flat(Infinity).filter(Boolean);
  return present.length > 0 && h("section", {}, h("h4", {}, title), present);
}

function pairs(entries) {
  const rows = entries
    .filter(Boolean)
    .map(([key, value]) => [h("dt", {}, key), h("dd", {}, value)]);
  return rows.length > 0 && h("dl", {}, rows);
}

function chip(label, colour) {
  return h("span.nn-chip", { style: `background: ${colour}` }, label);
}

/** A total that misses an unknown part gives the rest as a bound, and has no shares. */
function costs({ cost, at_least }, whole) {
  const amount = (text, at) =>
    cost[at] === null && at_least[at] ? `at least ${text(at_least[at])}` : text(cost[at]);
  const percent = (at) => Number(((100 * cost[at]) / whole[at]).toPrecision(2));
  const share = (at) =>
    whole?.[at] > 0 && cost[at] > 0 && h("span.nn-faint.nn-share", {}, `${percent(at)}%`);
  return [
    ["parameters", [share(0), count(cost[0])]],
    ["MACs", [share(1), amount(count, 1)]],
    ["weights", bytes(cost[2])],
    ["outputs", amount(bytes, 3)],
  ];
}

function statisticsOf({ statistics, histogram, zeros = 0, size, not_finite }) {
  const tallest = histogram && Math.max(...histogram);
  // Square roots keep the tails visible beside the peak.
  const bars = histogram?.map((n) => h("i", { style: `height: ${100 * Math.sqrt(n / tallest)}%` }));
  const figure = (key, value) => h("span", {}, h("span.nn-faint", {}, `${key} `), value);
  const { min, max, mean, std } = statistics ?? {};
  return [
    bars && h("div.nn-histogram", { title: "Histogram; heights are square roots of counts" }, bars),
    statistics && h("div.nn-justified", {}, figure("min", min), figure("max", max)),
    statistics &&
      h(
        "div.nn-justified",
        {},
        figure("mean", mean),
        figure("std", std),
        zeros && figure("zeros", `${Number(((100 * zeros) / size).toPrecision(3))}%`),
      ),
    not_finite && h("div.nn-bad", {}, `${count(not_finite)} NaN or infinite`),
  ];
}

function tensorCard(tensor, role, note) {
  return h(
    "div.nn-card",
    {},
    h("div.nn-justified", {}, role && h("b", {}, role), `${tensor.dtype} ${tensor.shape}`),
    longText("div.nn-faint", tensor.name ?? ""),
    note,
    pairs(tensor.quantization ?? []),
    statisticsOf(tensor),
    tensor.statistics && tensor.quantization && h("div.nn-faint", {}, "after dequantizing"),
  );
}

/** A picture that the kernel makes when it is asked, a page at a time. */
function thumbnailCard(ask, want, node) {
  const card = h(
    `div.nn-card.nn-thumbnails.nn-${want}`,
    {},
    h("span.nn-faint", {}, "Waiting for the kernel…"),
  );
  async function show(page) {
    const reply = await ask({ want, node, page });
    if (reply.refusal)
      return fill(card, h("span.nn-faint", {}, `Nothing to draw: ${reply.refusal}.`));
    const [{ buffer, byteOffset, byteLength }] = reply.buffers;
    const image = new ImageData(new Uint8ClampedArray(buffer, byteOffset, byteLength), reply.width);
    const canvas = h("canvas", { width: image.width, height: image.height });
    canvas.getContext("2d").putImageData(image, 0, 0);
    canvas.style.maxWidth = `${Math.min(28 * image.width, (300 * image.width) / image.height)}px`;
    const turn = (by) => () => show((page + by + reply.pages) % reply.pages);
    const pager = reply.pages > 1 && [
      button("‹", "Previous page", turn(-1)),
      button("›", "Next page", turn(1)),
    ];
    const largest = (reply.largest ?? []).map(([index, value]) => [`[${index}]`, value]);
    const caption = h("div.nn-pager", {}, h("span.nn-faint", {}, reply.caption), pager);
    fill(
      card,
      canvas,
      caption,
      statisticsOf(reply),
      largest.length > 1 && [h("b", {}, "largest"), pairs(largest)],
    );
  }
  show(0);
  return card;
}

function featureMaps(tree, number, { ask, hasRun }) {
  if (!ask || tree.sceneOf[number] !== 0 || tree.scenes[0].missing_weights) return null;
  if (hasRun()) return thumbnailCard(ask, "maps", number);
  const status = h("div.nn-faint", {}, "Or on your own data: model.view(inputs=x).");
  const run = button("Run on seeded noise", "Run on seeded noise", async () => {
    run.disabled = true;
    fill(status, "Running…");
    fill(status, (await ask({ want: "run" })).refusal);
  });
  return [run, status];
}

function layerLink(tree, number, { go }) {
  const { rows, name, op } = tree.nodes[number];
  const properties = { title: `${op} ${name}`, tabIndex: 0, onclick: () => go(number) };
  const link = h("a", properties, rows[0][1]);
  onKeys(link, { Enter: properties.onclick });
  return link;
}

/** The layers that lead in what the colours show, or else in MACs, or else in parameters. */
function costliest(tree, leaves, overlay, actions) {
  const own = new Set(leaves);
  const amount = (leaf, at) => tree.nodes[leaf].cost?.[at] ?? 0;
  const share = (leaf, at) => {
    const whole = tree.scenes[tree.sceneOf[leaf]].cost[at];
    const percent = Number(((100 * amount(leaf, at)) / whole).toPrecision(2));
    return whole > 0 && percent > 0 ? `${percent}% of the ${at ? "MACs" : "parameters"}` : "";
  };
  const ranked = (overlay?.ranking ?? []).filter((leaf) => own.has(leaf) && tree.nodes[leaf].op);
  const at = leaves.some((leaf) => amount(leaf, 1)) ? 1 : 0;
  const byCost = () =>
    leaves.filter((leaf) => amount(leaf, at)).sort((a, b) => amount(b, at) - amount(a, at));
  const row = (leaf) => {
    const value = ranked.length ? overlay.cells[leaf][1] : count(amount(leaf, at));
    const about = [tree.nodes[leaf].title, share(leaf, at)].filter(Boolean).join(", ");
    return h(
      "div.nn-ranked",
      {},
      layerLink(tree, leaf, actions),
      h("div.nn-justified", {}, h("span.nn-faint", {}, about), h("b", {}, value)),
    );
  };
  const label = ranked.length ? overlay.label : at ? "MACs" : "parameters";
  return section(`Most ${label}`, (ranked.length ? ranked : byCost()).slice(0, MOST_RANKED).map(row));
}

function scenePanel(tree, scene, overlay, actions) {
  const { details } = actions;
  const { layers, unsupported, children, owner, missing_weights } = tree.scenes[scene];
  const cards = (kind) =>
    children
      .filter((number) => tree.nodes[number].kind === kind)
      .map((number) => tensorCard(details[number].outputs[0]));
  const numbers = children.flatMap((number) => tree.leaves(number));
  const leaves = numbers.map((number) => tree.nodes[number]);
  const families = new Set(leaves.filter((node) => node.op).map((node) => node.family));
  if (leaves.some((node) => node.footer)) families.add("activation");
  const legend = [...families].map((f) =>
    chip(f.replace("opaque", "unsupported"), tree.colourOf(f)),
  );
  const keys = [
    ["pan, zoom", "drag, Ctrl + wheel"],
    ["open a block", "double click, Enter"],
    ["walk the graph", "arrow keys"],
    ["find, fit", "/, F"],
  ];
  return [
    unsupported &&
      h("p.nn-alert", {}, `Unsupported layers: ${count(unsupported)}. It cannot be run.`),
    missing_weights && h("p.nn-faint", {}, "The file has no weights, only their shapes."),
    section(
      owner === null ? "Model" : "Subgraph",
      pairs([["layers", count(layers)], ...costs(tree.scenes[scene])]),
    ),
    costliest(tree, numbers, overlay, actions),
    section("Inputs", cards("input")),
    section("Outputs", cards("output")),
    section("Op families", !overlay && legend),
    section("Keys", pairs(keys)),
  ];
}

function blockSections(tree, number, actions) {
  const byOp = Map.groupBy(tree.leaves(number), (leaf) => tree.nodes[leaf].op);
  const ops = [...byOp].sort((a, b) => b[1].length - a[1].length);
  return [
    button("Open or close", "Open or close the block", () => actions.toggle(number)),
    section("Layers", pairs(ops.map(([op, leaves]) => [op, count(leaves.length)]))),
    costliest(tree, tree.leaves(number), null, actions),
  ];
}

/** Those of a large graph come from the kernel, after the rest of the panel. */
function layerSections(tree, number, actions) {
  const holder = h("div.nn-sections", {}, h("p.nn-faint", {}, "Waiting for the kernel…"));
  const show = (facts) => fill(holder, facts.refusal ?? detailsOf(tree, number, facts, actions));
  if (number in actions.details) show(actions.details[number]);
  else
    actions
      .ask({ want: "details", node: number })
      .then((facts) => holder.isConnected && show(facts));
  return holder;
}

function detailsOf(tree, number, facts, actions) {
  const { ops, settings, weights, inputs, outputs, sources, unsupported, added_by } = facts;
  const cards = (tensors) => tensors.map((tensor) => tensorCard(tensor));
  const card = (title, ...children) => h("div.nn-card", {}, h("b", {}, title), children);
  const subgraphs = [...tree.scenes.entries()].filter(([, scene]) => scene.owner === number);
  const stepInto = ([scene, { title }]) =>
    button(title, `Step into ${title}`, () => actions.enter(scene));
  const sharing = (owner) =>
    owner !== null &&
    h("div.nn-name", {}, "Shared, and counted at ", layerLink(tree, owner, actions));
  const hasFilters = facts.has_filters && actions.ask;
  return [
    unsupported && h("p.nn-alert", {}, `Unsupported: ${unsupported}`),
    pairs([
      facts.module && ["module", facts.module],
      facts.module_class && ["class", facts.module_class],
      facts.node && ["node", facts.node],
      added_by && ["added by", added_by],
    ]),
    section("Subgraphs", subgraphs.map(stepInto)),
    section(
      "Ops",
      ops.map(([op, attributes]) => card(op, pairs(Object.entries(attributes)))),
      settings.length > 0 && card("", pairs(settings)),
    ),
    section("Feature maps", featureMaps(tree, number, actions)),
    section(
      "Weights",
      weights.map(([role, tensor, owner]) => tensorCard(tensor, role, sharing(owner))),
    ),
    section("Filters", hasFilters && thumbnailCard(actions.ask, "filters", number)),
    section("Inputs", cards(inputs)),
    section("Outputs", cards(outputs)),
    section(
      "Source layers",
      sources.map(([op, ...names]) =>
        card(op, ...names.filter(Boolean).map((name) => longText("div.nn-faint", name))),
      ),
    ),
  ];
}

function nodePanel(tree, number, { upstream, downstream }, overlay, actions) {
  const node = tree.nodes[number];
  const label = node.op ?? (node.children ? `block of ${count(node.layers)} layers` : node.kind);
  const layers = (nodes) => count([...nodes].filter((other) => tree.nodes[other].op).length);
  const shown = [...new Set([...actions.times(), overlay])].filter(
    (each) => each?.cells[number] && !["MACs", "parameters"].includes(each.label),
  );
  const figures = [
    node.module_class && ["class", node.module_class],
    ...(node.cost ? costs(node, tree.scenes[tree.sceneOf[number]].cost) : []),
    ...shown.map(({ label, cells }) => [label, cells[number][1]]),
    [[h("span.nn-swatch.nn-upstream"), "layers upstream"], layers(upstream)],
    [[h("span.nn-swatch.nn-downstream"), "layers downstream"], layers(downstream)],
  ];
  const tensorSections = () => [
    section("Tensor", tensorCard(actions.details[number].outputs[0])),
    section("Feature maps", featureMaps(tree, number, actions)),
  ];
  return [
    chip(label, tree.colourOf(node.family)),
    longText("h3", node.name ?? ""),
    pairs(figures),
    ...(overlay?.remarks[number] ?? []).map((remark) => h("p.nn-alert", {}, remark)),
    (node.children ? blockSections : node.op ? layerSections : tensorSections)(
      tree,
      number,
      actions,
    ),
  ];
}
