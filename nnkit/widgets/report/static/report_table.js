// The report's table of layers.

const LINE_HEIGHT = 24;
// A narrower table shows the short labels.
const WIDE_TABLE = 700;
const PAGE_LINES = 50;
const STATUS_ORDER = ["not compared", "ok", "culprit"];
const MEASURE_COLUMNS = ["effect", "isolated", "accumulated", "sqnr"];
const COLUMN_TITLES = { number: "#", accumulated: "accum.", sqnr: "dB" };
const COLUMN_HINTS = {
  number: "Running order",
  effect: "How far this layer's isolated error alone moves the outputs",
  isolated: "The largest difference on equal inputs: in steps, or over the largest value",
  accumulated: "The largest difference of two free runs: in steps, or over the largest value",
  sqnr: "Signal over the isolated error's noise, in decibels",
};

/** The first click on a heading puts the worst on top. */
function startsFalling(column) {
  return ["effect", "accumulated", "isolated", "status"].includes(column);
}

/** The rows that hold every word. A TFLite name goes on with those of other layers, after a
 * semicolon, so that part counts only if nothing else is found. */
function rowsWith(rows, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const found = (nameOf) =>
    [...rows.keys()].filter((number) => {
      const { layer, op, module, node, status } = rows[number];
      const text = [nameOf(layer), op, module, nameOf(node), status].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
  const own = found((name) => name.split(";")[0]);
  return own.length ? own : found((name) => name);
}

class LayerTable {
  /** It starts with the worst of `column` on top. */
  constructor(onSelect, column) {
    this.onSelect = onSelect;
    this.column = column;
    this.isFalling = startsFalling(column);
    this.selected = null;
    this.element = h("div.nn-table", { tabIndex: 0, onscroll: () => this.drawLines() });
    this.query = h("input", {
      type: "search",
      ariaLabel: "Filter the layers",
      placeholder: "Filter by name, op or status",
      oninput: () => this.restart(),
    });
    this.count = h("span.nn-faint");
    this.filter = h("div.nn-filter", {}, this.query, this.count);
    const steps = { ArrowUp: () => this.step(-1), ArrowDown: () => this.step(1) };
    onKeys(this.element, steps);
    onKeys(this.query, { ...steps, Enter: () => this.order.length && onSelect(this.order[0]) });
  }

  show(content) {
    this.content = content;
    const hasSteps = content.rows.some(({ isolated }) => isolated.includes("step"));
    this.element.classList.toggle("nn-steps", hasSteps);
    this.heads = ["number", "layer", "op", ...MEASURE_COLUMNS, "status"].map((key) => {
      const title = COLUMN_HINTS[key] ?? "";
      const properties = { type: "button", title, onclick: () => this.sortBy(key) };
      return h(`th.nn-${key}`, { key }, h("button", properties, COLUMN_TITLES[key] ?? key));
    });
    this.body = h("tbody");
    fill(this.element, h("table", {}, h("thead", {}, h("tr", {}, this.heads)), this.body));
    this.arrange();
  }

  sortBy(column) {
    this.isFalling = column === this.column ? !this.isFalling : startsFalling(column);
    this.column = column;
    this.restart();
  }

  restart() {
    this.element.scrollTop = 0;
    this.arrange();
  }

  arrange() {
    const { column, isFalling, content } = this;
    const keys = content.rows.map((row, number) => {
      if (column === "layer") return row.label;
      if (column === "status") return STATUS_ORDER.indexOf(row.status);
      const value = content.numbers[column]?.[number];
      return value === undefined ? (row[column] ?? number) : value && Number(value);
    });
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a > b) - (a < b));
    // Rows without a number come last either way.
    const found = new Set(rowsWith(content.rows, this.query.value));
    // The numbers are rounded, so the ranking decides between effects that look equal.
    const order = new Set([...(column === "effect" ? content.ranked : []), ...keys.keys()]);
    this.order = [...order].filter((number) => found.has(number));
    this.order.sort(
      (a, b) =>
        (keys[a] === null) - (keys[b] === null) || compare(keys[a], keys[b]) * (isFalling ? -1 : 1),
    );
    const total = `${countText(keys.length)} layer${keys.length === 1 ? "" : "s"}`;
    fill(this.count, found.size < keys.length && `${countText(found.size)} of `, total);
    this.start = null;
    this.drawLines();
    const direction = isFalling ? "descending" : "ascending";
    for (const head of this.heads) head.ariaSort = head.key === column ? direction : null;
  }

  step(by) {
    const next = this.order[this.order.indexOf(this.selected) + by];
    if (next !== undefined) this.onSelect(next);
  }

  select(number) {
    this.selected = number;
    const { scrollTop, clientHeight } = this.element;
    const top = (this.order.indexOf(number) + 1) * LINE_HEIGHT;
    const isHidden = top < scrollTop + LINE_HEIGHT || top + LINE_HEIGHT > scrollTop + clientHeight;
    // Scroll the table alone: scrollIntoView would move the notebook too.
    if (top > 0 && isHidden) this.element.scrollTop = top - clientHeight / 2;
    this.drawLines();
    for (const line of this.body.rows) line.classList.toggle("nn-selected", line.number === number);
  }

  /** Only the lines around those in view exist, since a model may have thousands of layers. */
  drawLines() {
    const page = Math.floor(this.element.scrollTop / LINE_HEIGHT / PAGE_LINES);
    const start = Math.max(0, page - 1) * PAGE_LINES;
    const labelKey = this.element.clientWidth < WIDE_TABLE ? "short_label" : "label";
    if (start === this.start && labelKey === this.labelKey) return;
    Object.assign(this, { start, labelKey });
    const numbers = this.order.slice(start, start + 4 * PAGE_LINES);
    const gap = (count) => count > 0 && h("tr", { style: `height: ${count * LINE_HEIGHT}px` });
    const lines = numbers.map((number) => this.line(number));
    fill(this.body, gap(start), lines, gap(this.order.length - start - numbers.length));
  }

  line(number) {
    const row = this.content.rows[number];
    const measures = MEASURE_COLUMNS.map((key) => h(`td.nn-${key}`, {}, row[key]));
    const status = h("td.nn-status", { title: row.note }, row.status);
    const span = { colSpan: measures.length + 1, title: row.note };
    const reason = h("td.nn-reason", span, `${row.status}: ${row.note}`);
    return h(
      `tr.nn-${row.status.replace(" ", "-")}${number === this.selected ? ".nn-selected" : ""}`,
      { number, style: `height: ${LINE_HEIGHT}px`, onclick: () => this.onSelect(number) },
      h("td.nn-number", {}, String(number)),
      // Cut off at the start, since scoped names differ at the end.
      h("td.nn-layer", { title: row.layer }, h("bdi", {}, row[this.labelKey])),
      h("td.nn-op", { title: row.op }, row.op),
      row.status === "not compared" ? reason : [measures, status],
    );
  }
}
