// The graph view: its state, and what the pointer and the keys do to it.

const ZOOM_STEP = 1.3;
const PAN_STEP = 80;
// Marks open the blocks around them only if they are in this few.
const MOST_BLOCKS_OPENED = 3;

/**
 * Draw a GraphContent's `data` in `el`. An `embedded` graph fills `el`, and has no header and no
 * inspector. `onSelect(node)` and `onOpen(blocks)` hear what the user does; `ask(request)` and
 * `hasRun()` reach a kernel; `details` and `times` are for inspector.js; `tools` go in the header.
 */
function mountGraph(el, content, options = {}) {
  return new GraphView(el, content, options);
}

class GraphView {
  constructor(el, content, options) {
    this.options = { embedded: true, onSelect() {}, onOpen() {}, ...options };
    this.tree = new Tree(content);
    this.open = new Set(this.options.open ?? content.open);
    this.scene = 0;
    this.selected = this.overlay = this.marks = this.matches = null;
    this.build(content);
    this.redraw();
    el.append(this.root);
    this.stopResizing = onResize(this.pane, () => this.resized());
  }

  /** Open the blocks around the node and bring it into view. */
  select(number) {
    if (number === this.selected) return;
    this.selected = number;
    if (number !== null) this.uncover([number]);
    this.showSelection();
    if (number !== null) this.goTo(number);
  }

  setOpen(blocks) {
    if (blocks.length === this.open.size && blocks.every((block) => this.open.has(block))) return;
    const opened = blocks.filter((block) => !this.open.has(block));
    this.open = new Set(blocks);
    this.redraw(this.boxInMiddle());
    if (opened.length === 1) this.admit(opened[0]);
  }

  setOverlay(overlay) {
    this.overlay = overlay;
    fill(this.legend, overlay && legendOf(overlay));
    this.repaint();
    this.showPanel();
  }

  setMarks(marks) {
    this.marks = marks;
    const marked = Object.keys(marks ?? {})
      .map(Number)
      .filter((n) => this.tree.sceneOf[n] === this.scene);
    const isFew = new Set(marked.map((n) => this.tree.parents[n])).size <= MOST_BLOCKS_OPENED;
    if (marked.length && isFew) this.uncover(marked);
    this.repaint();
    if (marked.length && this.selected === null) this.goTo(marked[0]);
  }

  /**
   * From now on, pan, zoom and open blocks together with the view `other`. `pairs` has
   * [own node, its node] for the layers that correspond; by default those of the same name.
   */
  moveWith(other, pairs) {
    this.pairing = other.pairing = new Pairing(this, other, pairs);
  }

  destroy() {
    this.pairing?.end();
    this.stopResizing();
    this.root.remove();
  }

  build({ name, description, height }) {
    const { embedded, tools } = this.options;
    this.stage = svgElement("g.scene");
    const svg = svgElement("svg.nn-drawing", { "aria-label": `The graph of ${name}` }, this.stage);
    const surface = h("div.nn-surface", { tabIndex: 0 }, svg);
    this.pane = h("div.nn-pane", {}, surface);
    const viewport = new Viewport(this.pane, svg, this.stage, () => {
      this.minimap.follow();
      this.pairing?.lead(this);
    });
    [this.viewport, this.minimap, this.surface] = [viewport, new Minimap(viewport), surface];
    [this.legend, this.trail] = [h("div.nn-graph-legend"), h("div.nn-trail")];
    this.sizes = h("div.nn-sizes.nn-faint");
    this.panel = h("aside.nn-panel");
    const onMatches = (matches) => this.drawing.spotlight((this.matches = matches));
    this.search = searchBox(this.tree, onMatches, (number) => this.choose(number));

    const blocks = [...this.tree.nodes.keys()].filter((number) => this.tree.isBlock(number));
    const setAll = (numbers) => () => {
      this.setOpen(numbers);
      this.tellOpen();
    };
    const buttons = h(
      "div.nn-buttons",
      {},
      iconButton("plus", "Zoom in", () => viewport.zoom(ZOOM_STEP)),
      iconButton("minus", "Zoom out", () => viewport.zoom(1 / ZOOM_STEP)),
      iconButton("fit", "Fit the whole graph", () => viewport.fit()),
      iconButton("top", "Go to the top", () => this.home()),
      blocks.length > 0 && [
        iconButton("expand", "Expand all blocks", setAll(blocks)),
        iconButton("collapse", "Collapse all blocks", setAll([])),
      ],
    );
    const bar = h("div.nn-float", {}, embedded && this.search.element, this.trail);
    this.pane.append(buttons, bar, this.legend, this.sizes, this.minimap.element);
    const title = h("div.nn-title", {}, h("h2", {}, name), h("div.nn-faint", {}, description));
    const header =
      !embedded && h("header", {}, title, h("div.nn-tools", {}, tools, this.search.element));
    const body = h("div.nn-stage", {}, this.pane, !embedded && this.panel);
    this.root = h(`div.nnkit.nnkit-graph${embedded ? ".nn-embedded" : ""}`, {}, header, body);
    if (height) this.root.style.setProperty("--nn-height", `${height}px`);

    svg.onclick = (event) => viewport.hasDragged || this.click(event);
    onKeys(surface, this.keys());
  }

  click({ target, detail }) {
    const element = target.closest("[data-box], [data-frame]");
    const number = element ? Number(element.dataset.box ?? element.dataset.frame) : null;
    // After the first click of two, something else may lie under the pointer.
    if (detail > 1) return detail === 2 && this.clicked !== null && this.activate(this.clicked);
    const isBlock = number !== null && this.tree.isBlock(number);
    const toggles =
      target.closest(".toggle") || (isBlock && this.options.embedded && "box" in element.dataset);
    this.clicked = toggles || element?.dataset.frame ? null : number;
    if (toggles) return this.toggle(number);
    // What was clicked must not move away from under the pointer.
    this.selected = element?.dataset.frame ? null : number;
    this.showSelection();
    this.options.onSelect(this.selected);
  }

  keys() {
    const { viewport } = this;
    const arrow = (dx, dy) => (event) => {
      const isPan = event.shiftKey || this.selected === null;
      if (isPan) viewport.pan(-dx * PAN_STEP, -dy * PAN_STEP);
      else this.walk(dx, dy);
    };
    const zoomIn = () => viewport.zoom(ZOOM_STEP);
    const first = () => this.choose(this.boxInMiddle());
    const { scenes, sceneOf } = this.tree;
    return {
      ArrowUp: arrow(0, -1),
      ArrowDown: arrow(0, 1),
      ArrowLeft: arrow(-1, 0),
      ArrowRight: arrow(1, 0),
      PageUp: () => viewport.pan(0, 0.8 * viewport.room.height),
      PageDown: () => viewport.pan(0, -0.8 * viewport.room.height),
      Home: () => this.home(),
      Enter: () => (this.selected === null ? first() : this.activate(this.selected)),
      Escape: () => this.choose(null),
      Backspace: () => {
        const { owner } = scenes[this.scene];
        const parent = this.tree.parents[this.selected] ?? null;
        if (parent !== null) this.toggle(parent, true);
        else if (owner !== null) this.enter(sceneOf[owner], owner);
      },
      "+": zoomIn,
      "=": zoomIn,
      "-": () => viewport.zoom(1 / ZOOM_STEP),
      f: () => viewport.fit(),
      F: () => viewport.fit(),
      "/": () => this.search.input.focus(),
    };
  }

  /** Select a box that feeds the selected one, that it feeds, or that stands beside it. */
  walk(dx, dy) {
    const { tree, drawing } = this;
    const from = drawing.boxFor(this.selected);
    if (from.isOpen && dy > 0) return this.choose(tree.nodes[from.number].children[0]);
    const linked = tree
      .leaves(from.number)
      .flatMap((n) => (dy < 0 ? tree.incoming : tree.outgoing)[n])
      .filter((n) => !this.relatives.own.has(n));
    const isBeside = (box) =>
      box.y < from.y + from.height && from.y < box.y + box.height && dx * (box.x - from.x) > 0;
    const choices = dy
      ? linked.map((n) => drawing.boxFor(n))
      : [...drawing.boxes.values()].filter(isBeside);
    const distance = (box) =>
      Math.hypot(box.x + box.width / 2 - from.x - from.width / 2, box.y - from.y);
    const [nearest] = choices
      .filter((box) => box !== from && !box.isOpen)
      .sort((a, b) => distance(a) - distance(b));
    if (nearest) this.choose(nearest.number);
  }

  /** The user's own choice. An embedding widget knows of layers only. */
  choose(number) {
    this.select(number);
    if (number === null || !this.options.embedded || !this.tree.isBlock(number))
      this.options.onSelect(number);
  }

  /** Open or close a block, or step into a layer's first subgraph. */
  activate(number) {
    const inner = this.tree.scenes.findIndex((scene) => scene.owner === number);
    if (this.tree.isBlock(number)) this.toggle(number);
    else if (inner >= 0) this.enter(inner);
  }

  toggle(block, selectsIt = false) {
    if (!this.open.delete(block)) this.open.add(block);
    this.redraw(block);
    this.admit(block);
    this.tellOpen();
    if (selectsIt) this.choose(block);
  }

  enter(scene, selection = null) {
    this.scene = scene;
    this.choose(null);
    this.redraw();
    this.home();
    if (selection !== null) this.choose(selection);
    this.surface.focus({ preventScroll: true });
  }

  tellOpen() {
    this.pairing?.openAlike(this);
    this.options.onOpen([...this.open].sort((a, b) => a - b));
  }

  /** Give each of the nodes a box of its own. They are of one scene. */
  uncover(numbers) {
    const { tree } = this;
    const closed = numbers
      .flatMap((n) => tree.path(n).slice(0, -1))
      .filter((n) => !this.open.has(n));
    const isElsewhere = tree.sceneOf[numbers[0]] !== this.scene;
    for (const block of closed) this.open.add(block);
    this.scene = tree.sceneOf[numbers[0]];
    if (closed.length || isElsewhere) this.redraw(closed[0]);
    if (isElsewhere) this.home();
    if (closed.length) this.tellOpen();
  }

  /** Lay out and draw anew, with the box for `anchor` staying where it is on screen. */
  redraw(anchor = null) {
    const { viewport } = this;
    const before = anchor !== null && this.drawing?.boxFor(anchor);
    this.drawing = new Drawing(this.tree, this.tree.scenes[this.scene], this.open);
    this.stage.replaceChildren(this.drawing.element);
    [viewport.width, viewport.height] = [this.drawing.width, this.drawing.height];
    fill(
      this.trail,
      trailOf(this.tree, this.scene, (...where) => this.enter(...where)),
    );
    fill(this.sizes, this.tree.scenes[this.scene].sizes);
    this.drawing.spotlight(this.matches);
    this.repaint();
    this.showSelection();
    this.pairing?.enterAlike(this);
    const after = before && this.drawing.boxFor(anchor);
    if (!after || !viewport.room.width) return;
    const dx = before.x + before.width / 2 - after.x - after.width / 2;
    viewport.pan(dx * viewport.scale, (before.y - after.y) * viewport.scale);
  }

  repaint() {
    this.drawing.paint(this.overlay, this.marks);
    if (this.viewport.room.width) this.minimap.draw(this.drawing);
  }

  showSelection() {
    const number = this.selected;
    this.relatives = number === null ? null : this.tree.relatives(number);
    this.drawing.highlight(number, this.relatives);
    if (this.inspected === `${this.scene} ${number}`) return;
    this.inspected = `${this.scene} ${number}`;
    this.showPanel();
    this.panel.scrollTop = 0;
  }

  showPanel() {
    if (this.options.embedded) return;
    const { tree, selected } = this;
    const actions = {
      ...this.options,
      go: (number) => this.choose(number),
      enter: (scene) => this.enter(scene),
      toggle: (block) => this.toggle(block),
    };
    if (selected === null) fill(this.panel, scenePanel(tree, this.scene, this.overlay, actions));
    else fill(this.panel, nodePanel(tree, selected, this.relatives, this.overlay, actions));
  }

  boxInMiddle() {
    const { x, y, scale, room } = this.viewport;
    const distance = (box) =>
      Math.hypot(
        x + (box.x + box.width / 2) * scale - room.width / 2,
        y + box.y * scale - room.height / 3,
      );
    const closed = [...this.drawing.boxes.values()].filter((box) => !box.isOpen);
    return closed.reduce((a, b) => (distance(b) < distance(a) ? b : a)).number;
  }

  // A notebook renders a view before it attaches it; until then, moves only note where to go.
  goTo(number) {
    this.destination = number;
    if (!this.viewport.room.width) return;
    const parent = this.drawing.boxes.get(this.tree.parents[number]);
    const box = this.drawing.boxFor(number);
    const { dx, dy } = this.viewport.overhang(box);
    if (!dx && !dy && this.viewport.scale >= READABLE_ZOOM) return;
    this.viewport.reveal(box);
    // With as much of its block's width as leaves the box itself in the pane.
    if (parent) this.viewport.admit({ ...box, x: parent.x, width: parent.width });
    this.viewport.admit(box);
    this.pairing?.keepSelectionInView(this);
  }

  admit(block) {
    const box = this.drawing.boxFor(block);
    if (!box || !this.viewport.room.width) return;
    this.viewport.admit(box);
    // The top left of a very wide block may be empty.
    if (box.isOpen) this.viewport.admit(this.drawing.boxFor(this.tree.nodes[block].children[0]));
  }

  home() {
    const [first] = this.drawing.boxes.values();
    const top = this.options.embedded || this.trail.hasChildNodes() ? 26 : 0;
    // Two layers of a transformer show how it repeats.
    const second = this.drawing.boxes.get(this.tree.scenes[this.scene].attentions[1]);
    if (this.viewport.room.width) this.viewport.home(first, top, second);
  }

  resized() {
    const { viewport, pane } = this;
    const before = viewport.room.width;
    viewport.room = { width: pane.clientWidth, height: pane.clientHeight };
    this.minimap.draw(this.drawing);
    if (before) return viewport.pan((pane.clientWidth - before) / 2, 0);
    if (this.pairing?.catchUp(this)) return;
    this.home();
    if (this.tree.sceneOf[this.destination] === this.scene) this.goTo(this.destination);
  }
}
