// Heat maps of a slice of two tensors; tensor_slice.py describes the header and the buffers.

// Both ramps grow steadily lighter, so they can be read without distinguishing hues.
const VALUE_RAMP = ["#3b1459", "#3b528b", "#21908c", "#5dc863", "#fae72a"];
const DIFFERENCE_RAMP = ["#0b0b16", "#5a1a5e", "#b8364f", "#f58518", "#fcf5b0"];
const NOT_FINITE = "#ff2bd6";

function channelsOf(hex) {
  return [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
}

function colourScale(ramp, low, high) {
  const stops = ramp.map(channelsOf);
  const colourOf = (value) => {
    if (!Number.isFinite(value)) return channelsOf(NOT_FINITE);
    const fraction = high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0;
    const position = Math.max(0, Math.min(1, fraction)) * (stops.length - 1);
    const below = Math.min(Math.floor(position), stops.length - 2);
    return stops[below].map((from, i) => from + (stops[below + 1][i] - from) * (position - below));
  };
  return { ramp, low, high, colourOf };
}

function finiteRange(...arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const array of arrays) {
    for (const value of array) {
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  return low <= high ? [low, high] : [0, 0];
}

function numberText(value, digits) {
  if (Number.isSafeInteger(value) || !Number.isFinite(value)) return String(value);
  const isPlain = Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6;
  return isPlain ? String(Number(value.toPrecision(digits))) : value.toExponential(digits - 1);
}

/** A copy, since a view into a message need not be aligned. */
function bytesOf(view) {
  return view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength);
}

function decodeSlice(header, buffers) {
  const Values = header.bytes_per_value === 4 ? Float32Array : Float64Array;
  const [first, second, difference, places] = [Values, Values, Values, Uint32Array].map(
    (Type, at) => new Type(bytesOf(buffers[at])).subarray(0, header.cells),
  );
  return { ...header, first, second, difference, places };
}

/** The index, in the whole tensor, of the element that a cell shows. */
function indexOfCell(slice, cell) {
  const index = [...slice.index];
  let place = slice.places[cell];
  for (const axis of [...slice.shown].reverse()) {
    index[axis] = place % slice.shape[axis];
    place = Math.floor(place / slice.shape[axis]);
  }
  return index;
}

function heatMap(slice, title, values, scale, onHover) {
  const { rows, columns } = slice;
  const canvas = h("canvas", { width: columns, height: rows, role: "img", ariaLabel: title });
  const image = new ImageData(columns, rows);
  values.forEach((value, cell) => image.data.set([...scale.colourOf(value), 255], 4 * cell));
  canvas.getContext("2d").putImageData(image, 0, 0);
  canvas.style.aspectRatio = Math.max(1, Math.min(8, columns / rows));
  canvas.onpointermove = (event) => {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    const along = (fraction, size) => Math.max(0, Math.min(size - 1, Math.floor(fraction * size)));
    const row = along((event.clientY - top) / height, rows);
    const cell = row * columns + along((event.clientX - left) / width, columns);
    onHover(cell < slice.cells ? cell : null);
  };
  canvas.onpointerleave = () => onHover(null);
  return h("figure", {}, h("figcaption", {}, title), canvas);
}

function legend({ ramp, low, high }) {
  return h(
    "div.nn-legend",
    {},
    h("div.nn-ramp", { style: `background: linear-gradient(to right, ${ramp})` }),
    h(
      "div.nn-justified",
      {},
      [low, high].map((end) => h("span", {}, numberText(end, 3))),
    ),
  );
}

/** Both sides on one scale, and their difference on its own or on one of the same span. */
function heatMaps(slice, hasSameSpan, onHover) {
  const { first, second, difference } = slice;
  const shared = colourScale(VALUE_RAMP, ...finiteRange(first, second));
  const span = hasSameSpan ? shared.high - shared.low : finiteRange(difference)[1];
  const own = colourScale(DIFFERENCE_RAMP, 0, span);
  const isFinite = [first, second, difference].every((values) => values.every(Number.isFinite));
  const swatch = h("span.nn-swatch", { style: `background: ${NOT_FINITE}` });
  return h(
    "div.nn-maps",
    {},
    heatMap(slice, "first", first, shared, onHover),
    heatMap(slice, "second", second, shared, onHover),
    heatMap(slice, "|difference|", difference, own, onHover),
    legend(shared),
    legend(own),
    !isFinite && h("div.nn-key", {}, swatch, "NaN or infinite"),
  );
}
