// Three heat maps of a slice, which zoom together: both sides, and their difference.

const MAP_TITLES = { first: "first", second: "second", difference: "|difference|" };
// No cell is narrower than this, on the page or on the screen, so no scaling can drop one.
const LEAST_CELL_PIXELS = 2;
const LEAST_DRAG_PIXELS = 5;

class HeatMaps {
  /** `onWindow` hears which part of the slice is wanted, or null for all of it. */
  constructor(onWindow) {
    this.onWindow = onWindow;
    this.figures = Object.keys(MAP_TITLES).map((key) => this.figure(key));
    this.maps = h("div.nn-maps", { tabIndex: 0 }, this.figures);
    this.line = h("p.nn-cut.nn-faint");
    this.keys = h("div.nn-colour-keys.nn-faint");
    this.sameSpan = h("input", { type: "checkbox", onchange: () => this.draw() });
    this.zoomOut = [
      button("−", "Zoom out of the maps", () => this.zoom(2)),
      button("Fit", "Show the whole slice", () => onWindow(null)),
    ];
    this.tools = h(
      "div.nn-row.nn-map-tools.nn-faint",
      {},
      button("+", "Zoom in on the worst element", () => this.zoom(0.5)),
      this.zoomOut,
      h("span.nn-hint", {}, "or drag a box"),
      h("label.nn-flag", {}, this.sameSpan, "difference on the tensors' scale"),
    );
    onKeys(this.maps, {
      "+": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      ArrowUp: () => this.zoom(1, [-1, 0]),
      ArrowDown: () => this.zoom(1, [1, 0]),
      ArrowLeft: () => this.zoom(1, [0, -1]),
      ArrowRight: () => this.zoom(1, [0, 1]),
    });
    this.elements = [this.maps, this.keys, this.line];
    const stops = this.figures.map(({ frame }) => onResize(frame, () => this.draw()));
    this.destroy = () => stops.forEach((stop) => stop());
  }

  figure(key) {
    const canvas = h("canvas", { role: "img", ariaLabel: MAP_TITLES[key] });
    const [box, legend] = [h("div.nn-drag", { hidden: true }), h("div.nn-legend")];
    const frame = h("div.nn-map", { ondblclick: () => this.onWindow(null) }, canvas, box);
    const enlarge = button("enlarge", `Enlarge or shrink the map: ${key}`, () => this.enlarge(key));
    const caption = h("figcaption", {}, MAP_TITLES[key], enlarge);
    const figure = h("figure", { key, canvas, frame, box, legend, enlarge }, caption, frame, legend);
    this.followPointer(figure);
    return figure;
  }

  enlarge(key) {
    this.large = this.large === key ? null : key;
    for (const figure of this.figures) {
      figure.classList.toggle("nn-large", figure.key === this.large);
      figure.enlarge.textContent = figure.key === this.large ? "shrink" : "enlarge";
    }
  }

  followPointer(figure) {
    const { canvas } = figure;
    let start = null;
    /** As fractions of the map: down, and across. */
    const placeOf = ({ clientX, clientY }) => {
      const { left, top, width, height } = canvas.getBoundingClientRect();
      const place = [(clientY - top) / height, (clientX - left) / width];
      return place.map((fraction) => Math.max(0, Math.min(1 - 1e-9, fraction)));
    };
    const draggedTo = (event) => {
      const moved = start && Math.hypot(event.x - start.x, event.y - start.y);
      if (moved < LEAST_DRAG_PIXELS) return null;
      const [from, to] = [start, event].map(placeOf);
      return [Math.min, Math.max].flatMap((pick) => [0, 1].map((at) => pick(from[at], to[at])));
    };
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      start = event;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      this.outline(draggedTo(event));
      this.describe(figure.drawn, placeOf(event));
    };
    canvas.onpointerup = (event) => {
      const part = draggedTo(event);
      if (part) this.zoomTo(part);
    };
    canvas.onlostpointercapture = () => this.outline((start = null));
    canvas.onpointerleave = () => this.describe();
  }

  outline(part) {
    const inset = part && [part[0], 1 - part[3], 1 - part[2], part[1]].map((x) => `${100 * x}%`);
    for (const { box } of this.figures) {
      box.hidden = !part;
      if (part) box.style.inset = inset.join(" ");
    }
  }

  zoomTo(part) {
    const { window, block, rows, columns } = this.slice;
    const sizes = [rows * block[0], columns * block[1]];
    const ends = part.map((fraction, at) => {
      const element = Math.floor(window[at % 2] + fraction * sizes[at % 2]);
      return Math.min(element, window[2 + (at % 2)] - 1) + (at >= 2);
    });
    this.onWindow(ends);
  }

  /** Closer in it centres on the worst element. `steps` move it down and across. */
  zoom(factor, steps = [0, 0]) {
    const { slice } = this;
    const sizes = [0, 1].map((at) => slice.window[at + 2] - slice.window[at]);
    let centre = sizes.map((size, at) => slice.window[at] + size / 2);
    centre = centre.map((middle, at) => middle + steps[at] * Math.ceil(sizes[at] / 4));
    const worst = worstCell(slice, 0, 0, slice.rows, slice.columns);
    if (factor < 1 && slice.difference[worst]) {
      const [place, across] = [slice.places[worst], slice.grid[1]];
      centre = [Math.floor(place / across) + 0.5, (place % across) + 0.5];
    }
    const scaled = sizes.map((size) => Math.max(Math.min(size, 4), size * factor));
    this.onWindow(windowAround(slice, centre, scaled));
  }

  show(slice, errors) {
    Object.assign(this, { slice, errors });
    const [rows, columns] = slice.grid;
    this.maps.style.setProperty("--nn-aspect", Math.max(1, Math.min(rows > 4 ? 1.25 : 4, columns / rows)));
    const isWhole = String(slice.window) === String([0, 0, rows, columns]);
    for (const each of this.zoomOut) each.disabled = isWhole;
    this.draw();
  }

  draw() {
    const { slice, errors } = this;
    if (!slice) return;
    const values = valueScale(slice, errors.far ?? Infinity);
    const difference = this.sameSpan.checked
      ? differenceScale(slice, values.span, null)
      : differenceScale(slice, errors.top, errors.tolerance);
    const fitting = (pixels) =>
      Math.max(1, Math.floor((pixels * Math.min(1, devicePixelRatio)) / LEAST_CELL_PIXELS));
    for (const figure of this.figures) {
      const { canvas, key } = figure;
      const scale = key === "difference" ? difference : values;
      const drawn = reducedSlice(slice, fitting(canvas.clientHeight), fitting(canvas.clientWidth));
      const image = new ImageData(drawn.columns, drawn.rows);
      drawn[key].forEach((value, cell) => {
        if (drawn.places[cell] >= 0) image.data.set([...scale.colourOf(value), 255], 4 * cell);
      });
      Object.assign(canvas, { width: drawn.columns, height: drawn.rows });
      canvas.getContext("2d").putImageData(image, 0, 0);
      fill(figure.legend, scaleLegend(scale));
      figure.drawn = drawn;
    }
    fill(this.keys, colourKeys(slice, values));
    this.describe();
  }

  /** The line below the maps: the cell at `place`, or else the slice. */
  describe(drawn, place) {
    const { slice } = this;
    const cell =
      drawn && Math.floor(place[0] * drawn.rows) * drawn.columns + Math.floor(place[1] * drawn.columns);
    if (!drawn || drawn.places[cell] < 0) {
      const [top, left, bottom, right] = slice.window;
      const isReduced = this.figures.some(
        ({ drawn }) => drawn.rows * drawn.columns < (bottom - top) * (right - left),
      );
      const reduction = isReduced ? " A cell shows its worst element." : "";
      this.line.title = `${subscriptsOf(slice)}. ${slice.note}${reduction}`;
      return fill(this.line, this.line.title);
    }
    const [first, second] = [drawn.first[cell], drawn.second[cell]];
    const digits = slice.bytes_per_value === 4 ? 7 : 15;
    // A masked element's colour is relative to its own size.
    const isFar = Math.abs(first) >= (this.errors.far ?? NaN) && Number.isFinite(first - second);
    const texts = {
      first: numberText(first, digits),
      second: numberText(second, digits),
      difference: numberText(isFar ? Math.abs(first - second) : drawn.difference[cell], 4),
    };
    const parts = Object.entries(texts).map(([key, text]) => [` ${key} `, h("b", {}, text)]);
    fill(this.line, h("b", {}, `[${indexOfCell(drawn, cell).join(", ")}]`), parts);
  }
}
