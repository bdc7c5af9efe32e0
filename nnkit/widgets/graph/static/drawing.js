// A layout as SVG. The boxes match those of render/templates/graph.svg.

const MARK_ORDER = ["culprit", "removed", "added", "changed", "wider"];

/** A rectangle that is rounded at its top, or with a negative height at its bottom. */
function capPath(y, width, height) {
  const [r, sweep] = height > 0 ? [6, 1] : [-6, 0];
  const corner = (dx, dy) => `a6,6 0 0 ${sweep} ${dx},${dy}`;
  return `M0,${y + height}V${y + r}${corner(6, -r)}H${width - 6}${corner(6, r)}V${y + height}z`;
}

/** What is on screen of one scene: `boxes` by number, with their elements and places, and `lines`. */
class Drawing {
  constructor(tree, scene, open) {
    this.tree = tree;
    this.boxes = new Map();
    this.lines = [];
    const layout = layOut(tree, scene, open);
    [this.width, this.height] = [layout.width, layout.height];
    this.element = this.level(layout, 0, 0);
  }

  level({ items, edges, labels }, left, top) {
    const macs = [...items.keys()].map((number) => this.tree.nodes[number].cost?.[1] ?? 0);
    const mostMacs = macs.reduce((a, b) => Math.max(a, b), 0);
    const nodes = [...items.values()].map((item) => this.node(item, left, top, mostMacs));
    const [group, lines] = [svgElement("g"), svgElement("g")];
    for (const edge of edges) lines.append(this.line(edge));
    for (const part of [lines, ...labels.map(labelOf), ...nodes]) group.append(part);
    return group;
  }

  line({ path, end, links }) {
    const element = svgElement("g.arrow", {}, svgElement("path.line", { d: path }));
    if (end.item && !end.item.inner) {
      element.append(svgElement("path.tip", { d: `M${end.x},${end.item.y}l-3.2,-6.5h6.4z` }));
    }
    this.lines.push({ element, links });
    return element;
  }

  node(item, left, top, mostMacs) {
    const { number, inner, width, height, y } = item;
    const x = item.x - item.left;
    const node = this.tree.nodes[number];
    const element = svgElement(`g.box.${node.kind}`, { "data-box": number });
    const box = { number, element, x: left + x, y: top + y, width, height, isOpen: Boolean(inner) };
    this.boxes.set(number, box);
    element.append(svgElement("title", {}, node.name));
    const outline = svgElement("rect.outline", { width, height, rx: node.rows ? 6 : 12 });
    const transform = `translate(${x},${y})`;
    if (inner) {
      element.classList.add("open");
      element.append(...this.titleBar(node, width, true), outline);
      const frame = svgElement("rect.frame", { width, height, rx: 6, "data-frame": number });
      return svgElement("g", { transform }, frame, this.level(inner, box.x, box.y), element);
    }
    element.setAttribute("transform", transform);
    if (!node.rows) {
      element.append(outline, svgElement("text.name", { x: width / 2, y: 16 }, node.title));
    } else {
      if (node.children)
        element.append(svgElement("rect.stack", { x: 5, y: 4, width: width - 10, height, rx: 6 }));
      element.append(svgElement("rect.body", { width, height, rx: 6 }));
      element.append(
        ...this.titleBar(node, width, false),
        ...this.details(node, mostMacs),
        ...(node.children ? [largeTitle(node)] : []),
        outline,
      );
    }
    return element;
  }

  titleBar(node, width, isOpen) {
    const { TITLE_HEIGHT, MARGIN } = this.tree.style;
    const parts = [
      svgElement("path.cap", { d: capPath(0, width, TITLE_HEIGHT) }),
      svgElement("text.title", { x: node.children ? 28 : MARGIN, y: 16.5 }, node.title),
    ];
    if (!node.children) return parts;
    const toggle = svgElement(
      "g.toggle",
      { role: "button", "aria-label": `${isOpen ? "Collapse" : "Expand"} ${node.name}` },
      svgElement("rect", { width: 26, height: TITLE_HEIGHT, rx: 6 }),
      svgElement("path", { d: isOpen ? "M9.5,10l4.5,4.5l4.5,-4.5" : "M12,7.5l4.5,4.5l-4.5,4.5" }),
    );
    const costs = node.rows[0][1];
    const hasRoom = isOpen && width > 8 * node.title.length + 6 * costs.length + 50;
    return [
      ...parts,
      toggle,
      ...(hasRoom ? [svgElement("text.costs", { x: width - MARGIN, y: 16 }, costs)] : []),
    ];
  }

  details(node, mostMacs) {
    const { TITLE_HEIGHT, ROW_HEIGHT, ROW_MARGIN, FOOTER_HEIGHT, MARGIN } = this.tree.style;
    const [width, height] = node.size;
    const parts = node.rows.flatMap(([key, text], row) => {
      const y = TITLE_HEIGHT + ROW_MARGIN + (row + 1) * ROW_HEIGHT - 4;
      if (!key) return [svgElement("text.faint", { x: MARGIN, y }, text)];
      return [
        svgElement("text.key", { x: MARGIN, y }, key),
        svgElement("text.value", { x: width - MARGIN, y }, text),
      ];
    });
    if (node.footer) {
      parts.push(svgElement("path.foot", { d: capPath(height, width, -FOOTER_HEIGHT) }));
      parts.push(svgElement("text.fused", { x: MARGIN, y: height - 5.5 }, node.footer));
    }
    if (node.children) parts.push(this.pips(node));
    if (node.children && node.cost[1]) {
      const share = Math.max(2, ((width - 2 * MARGIN) * node.cost[1]) / mostMacs);
      parts.push(
        svgElement("rect.share", { x: MARGIN, y: height - 7.5, width: share, height: 3, rx: 1 }),
      );
    }
    return parts;
  }

  /** In a closed block's title bar, a strip of its layers' colours. */
  pips(node) {
    const { tree } = this;
    const leaves = node.children.flatMap((child) => tree.leaves(child));
    const room = Math.min(110, node.size[0] - 48 - 7.4 * node.title.length);
    const number = Math.max(0, Math.min(leaves.length, Math.floor(room / 8)));
    const pips = Array.from({ length: number }, (_, i) => {
      const { family } = tree.nodes[leaves[Math.floor((i * leaves.length) / number)]];
      const x = node.size[0] - tree.style.MARGIN - 8 * (number - i) + 2;
      return svgElement("rect", {
        x,
        y: 7,
        width: 6,
        height: 10,
        rx: 1.5,
        color: tree.colourOf(family),
      });
    });
    return svgElement("g.pips", {}, pips);
  }

  /** The box that stands for a node: its own, or that of the closed block around it. */
  boxFor(number) {
    return this.boxes.get(this.tree.path(number).findLast((node) => this.boxes.has(node)));
  }

  paint(overlay, marks) {
    const { tree } = this;
    const words = new Map();
    for (const word of MARK_ORDER.toReversed()) {
      const marked = Object.keys(marks ?? {}).filter((number) => marks[number] === word);
      for (const number of tree.withBlocks(marked.map(Number))) {
        // A block that only holds an added or a removed layer has itself changed.
        const isInside = tree.isBlock(number) && ["added", "removed"].includes(word);
        words.set(number, isInside ? "changed" : word);
      }
    }
    this.element.style.setProperty(
      "--foot",
      overlay ? tree.style.neutral : tree.colourOf("activation"),
    );
    this.element.classList.toggle("overlaid", Boolean(overlay));
    for (const box of this.boxes.values()) {
      const { element, number, width } = box;
      const cell = overlay?.cells[number];
      const plain = overlay ? tree.style.no_value : tree.colourOf(tree.nodes[number].family);
      const [fill, ink] = cell ? overlay.palette[cell[0]] : [plain, "#fff"];
      box.fill = fill;
      element.style.cssText = `--fill: ${fill}; --on-fill: ${ink}`;
      for (const old of element.querySelectorAll(".badge")) old.remove();
      const word = !box.isOpen && words.get(number);
      if (word) element.dataset.mark = word;
      else delete element.dataset.mark;
      if (word) element.append(badge("mark", word, -6, false));
      if (cell && !box.isOpen) element.append(badge("amount", cell[1], width + 6, true));
    }
  }

  /** Mark the selection, with what feeds it and what it feeds. */
  highlight(number, relatives) {
    const { own, upstream, downstream } = relatives ?? {};
    const chosen = number === null ? null : this.boxFor(number);
    const related = chosen && this.tree.withBlocks([...own, ...upstream, ...downstream]);
    for (const box of this.boxes.values()) {
      box.element.classList.toggle("selected", box === chosen);
      box.element.classList.toggle("unrelated", Boolean(chosen) && !related.has(box.number));
    }
    for (const { element, links } of this.lines) {
      const isUp =
        chosen &&
        links.some(([tail, head]) => upstream.has(tail) && (own.has(head) || upstream.has(head)));
      const isDown =
        chosen &&
        links.some(
          ([tail, head]) => downstream.has(head) && (own.has(tail) || downstream.has(tail)),
        );
      element.classList.toggle("upstream", Boolean(isUp));
      element.classList.toggle("downstream", Boolean(isDown && !isUp));
      // Lines share trunks, so a marked one has to lie over the others.
      if (isUp || isDown) element.parentNode.append(element);
    }
  }

  /** Fade all but these nodes and their blocks; with null, nothing. */
  spotlight(numbers) {
    const lit = numbers && this.tree.withBlocks(numbers);
    for (const { element, number } of this.boxes.values()) {
      element.classList.toggle("dimmed", Boolean(lit) && !lit.has(number));
    }
  }
}

/** What covers a closed block from afar: its name from the list that it is in, as `layer.1.mlp`. */
function largeTitle({ title, size: [width, height] }) {
  const text = title.match(/[^.…]+(\.\d+)+(\.[^.\d][^.]*)*$/)?.[0] ?? title;
  const size = Math.min(28, (width - 12) / (0.56 * text.length));
  const place = { x: width / 2, y: height / 2 + 0.35 * size, "font-size": size };
  return svgElement(
    "g.large",
    {},
    svgElement("rect", { width, height, rx: 6 }),
    svgElement("text", place, text),
  );
}

function labelOf({ label, x, y, left }) {
  const [, shape, dtype] = label.match(/^(.*) (\S+)$/s);
  return svgElement(
    "g.label",
    {},
    svgElement("rect", { x: x - left, y, width: 2 * left, height: LABEL_HEIGHT, rx: 7 }),
    svgElement("text", { x, y: y + 10.5 }, `${shape} `, svgElement("tspan", {}, dtype)),
  );
}

/** A pill on a box's top edge. */
function badge(kind, text, x, isRight) {
  const width = 6.2 * text.length + 10;
  return svgElement(
    `g.badge.${kind}`,
    { transform: `translate(${isRight ? x - width : x},-10)` },
    svgElement("rect", { width, height: 14, rx: 7 }),
    svgElement("text", { x: width / 2, y: 10.5 }, text),
  );
}
