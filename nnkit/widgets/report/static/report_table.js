// The report's table of layers.

const LINE_HEIGHT = 24;
const PAGE_LINES = 50;
const STATUS_ORDER = ["not compared", "ok", "culprit"];
const COLUMN_TITLES = { number: "#", sqnr: "dB" };
const COLUMN_HINTS = {
  number: "Running order",
  accumulated: "The largest difference of two free runs, over the tensor's largest value",
  isolated: "The largest difference on equal inputs, over the tensor's largest value",
  sqnr: "Signal over the isolated error's noise, in decibels",
};

class LayerTable {
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.column = "number";
    this.isFalling = false;
    this.selected = null;
    this.element = h("div.nn-table", { tabIndex: 0, onscroll: () => this.drawLines() });
    onKeys(this.element, { ArrowUp: () => this.step(-1), ArrowDown: () => this.step(1) });
  }

  show(content) {
    this.content = content;
    const isPartial = content.rows.some(({ status }) => status === "not compared");
    this.element.classList.toggle("nn-partial", isPartial);
    this.heads = ["number", "layer", "op", "accumulated", "isolated", "sqnr", "status"].map(
      (key) => {
        const properties = {
          type: "button",
          title: COLUMN_HINTS[key] ?? "",
          onclick: () => this.sortBy(key),
        };
        return h(`th.nn-${key}`, { key }, h("button", properties, COLUMN_TITLES[key] ?? key));
      },
    );
    this.body = h("tbody");
    fill(this.element, h("table", {}, h("thead", {}, h("tr", {}, this.heads)), this.body));
    this.arrange();
  }

  /** The first click puts the worst on top. */
  sortBy(column) {
    const startsFalling = ["accumulated", "isolated", "status"].includes(column);
    this.isFalling = column === this.column ? !this.isFalling : startsFalling;
    this.column = column;
    this.arrange();
    this.element.scrollTop = 0;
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
    this.order = [...keys.keys()].sort(
      (a, b) =>
        (keys[a] === null) - (keys[b] === null) || compare(keys[a], keys[b]) * (isFalling ? -1 : 1),
    );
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
    if (number !== null && isHidden) this.element.scrollTop = top - clientHeight / 2;
    this.drawLines();
    for (const line of this.body.rows) line.classList.toggle("nn-selected", line.number === number);
  }

  /** Only the lines around those in view exist, since a model may have thousands of layers. */
  drawLines() {
    const page = Math.floor(this.element.scrollTop / LINE_HEIGHT / PAGE_LINES);
    const start = Math.max(0, page - 1) * PAGE_LINES;
    if (start === this.start) return;
    this.start = start;
    const numbers = this.order.slice(start, start + 4 * PAGE_LINES);
    const gap = (count) => count > 0 && h("tr", { style: `height: ${count * LINE_HEIGHT}px` });
    const lines = numbers.map((number) => this.line(number));
    fill(this.body, gap(start), lines, gap(this.order.length - start - numbers.length));
  }

  line(number) {
    const row = this.content.rows[number];
    return h(
      `tr.nn-${row.status.replace(" ", "-")}${number === this.selected ? ".nn-selected" : ""}`,
      { number, style: `height: ${LINE_HEIGHT}px`, onclick: () => this.onSelect(number) },
      h("td.nn-number", {}, String(number)),
      // Cut off at the start, since scoped names differ at the end.
      h("td.nn-layer", { title: row.layer }, h("bdi", {}, row.label)),
      h("td.nn-op", { title: row.op }, row.op),
      ["accumulated", "isolated", "sqnr"].map((key) => h(`td.nn-${key}`, {}, row[key])),
      h("td.nn-status", { title: row.note }, row.status),
    );
  }
}
