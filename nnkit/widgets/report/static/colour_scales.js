// From a tensor's numbers to colours, and the legends that say how.

// Both ramps grow steadily lighter, so they can be read without distinguishing hues.
const VALUE_RAMP = ["#3b1459", "#3b528b", "#21908c", "#5dc863", "#fae72a"];
const DIFFERENCE_RAMP = ["#0b0b16", "#741f70", "#c53b4f", "#f58518", "#fcf08a"];
const NOT_FINITE = "#ff2bd6";
const OFF_SCALE = "#a9afba";
// The tolerance is at least this far up the ramp, so that no larger error blacks out a real one.
const TOLERANCE_PLACE = 0.25;

function channelsOf(hex) {
  return [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
}

function finiteRange(values, far = Infinity) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (Math.abs(value) < far) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : [0, 0];
}

function numberText(value, digits) {
  if (Number.isSafeInteger(value) || !Number.isFinite(value)) return String(value);
  const isPlain = Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6;
  return isPlain ? String(Number(value.toPrecision(digits))) : value.toExponential(digits - 1);
}

/** Halves, since the span of two floats may overflow. */
function linear(from, to, start, end) {
  return (value) =>
    start + (to > from ? (value / 2 - from / 2) / (to / 2 - from / 2) : 0.5) * (end - start);
}

function rampColours(ramp, fractionOf) {
  const stops = ramp.map(channelsOf);
  return (value) => {
    if (!Number.isFinite(value)) return channelsOf(NOT_FINITE);
    const position = Math.max(0, Math.min(1, fractionOf(value))) * (stops.length - 1);
    const below = Math.min(Math.floor(position), stops.length - 2);
    return stops[below].map((from, i) => from + (stops[below + 1][i] - from) * (position - below));
  };
}

/** For both sides of a slice. Numbers from `far` on, such as masks, are no part of the range. */
function valueScale(slice, far) {
  const values = [slice.first, slice.second].flatMap((side) =>
    Array.from(side).filter((_, cell) => slice.places[cell] >= 0),
  );
  const [low, high] = finiteRange(values, far);
  const onRamp = rampColours(VALUE_RAMP, high > low ? linear(low, high, 0, 1) : () => 0);
  const isFar = (value) => Number.isFinite(value) && Math.abs(value) >= far;
  return {
    ramp: VALUE_RAMP,
    ends: [low, high].map((end) => numberText(end, 3)),
    span: high - low,
    farValues: values.filter(isFar),
    colourOf: (value) => (isFar(value) ? channelsOf(OFF_SCALE) : onRamp(value)),
  };
}

function differenceScale(slice, top, tolerance) {
  const isBent = tolerance !== null && tolerance < TOLERANCE_PLACE * top;
  const above = linear(tolerance, top, TOLERANCE_PLACE, 1);
  const fractionOf = (value) => {
    if (!value || !isBent) return value && value / top;
    return value > tolerance ? above(value) : (TOLERANCE_PLACE * value) / tolerance;
  };
  const sign = finiteRange(slice.difference)[1] > 1.001 * top ? "≥ " : "";
  return {
    ramp: DIFFERENCE_RAMP,
    ends: ["0", sign + numberText(top, 3)],
    tick: isBent && tolerance > 0 && [TOLERANCE_PLACE, `tolerance ${numberText(tolerance, 3)}`],
    colourOf: rampColours(DIFFERENCE_RAMP, fractionOf),
  };
}

function scaleLegend({ ramp, ends, tick }) {
  const mark = tick && h("i.nn-tick", { style: `left: ${100 * tick[0]}%`, title: tick[1] }, "tol.");
  return [
    h("div.nn-ramp", { style: `background: linear-gradient(to right, ${ramp})` }),
    h("div.nn-justified", {}, mark, h("span", {}, ends[0]), h("span", {}, ends[1])),
  ];
}

/** The colours of a slice that are on neither ramp. */
function colourKeys(slice, { farValues }) {
  const key = (colour, text) =>
    h("span.nn-key", {}, h("span.nn-swatch", { style: `background: ${colour}` }), text);
  const sides = [slice.first, slice.second, slice.difference];
  const ends = finiteRange(farValues);
  const texts = [...new Set(ends.map((end) => end.toExponential(1)))].join(" to ");
  return [
    sides.some((values) => !values.every(Number.isFinite)) && key(NOT_FINITE, "NaN or infinite"),
    farValues.length > 0 && key(OFF_SCALE, `${ends[1] < 0 ? "masked" : "off the scale"}: ${texts}`),
  ];
}
