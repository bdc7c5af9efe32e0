// The charts of one tensor; ranges.py makes their data.

const CHART = { width: 340, height: 128, left: 44, right: 8, top: 6, bottom: 18 };
// The channels' axis goes at most this many ranges beyond the range, which a mask would flatten.
const MOST_RANGES_BEYOND = 2;

const rounded = (number) => `${Number(number.toPrecision(3))}`;
const percent = (share) => `${rounded(100 * share)}%`;

/** From the span of `numbers` to the pixels between `start` and `end`. */
function axisOver(numbers, start, end) {
  const [low, high] = [Math.min(...numbers), Math.max(...numbers)];
  const place = (number) => start + ((number - low) / (high - low || 1)) * (end - start);
  return Object.assign(place, { low, high });
}

function rectangle(kind, x1, y1, x2, y2, title) {
  const [width, height] = [Math.max(x2 - x1, 1.5), Math.max(y2 - y1, 2)];
  const tip = title && svgElement("title", {}, title);
  return svgElement(`rect.${kind}`, { x: x1, y: y1, width, height }, tip);
}

function axisLabel(text, x, y, anchor) {
  return svgElement("text", { x, y, "text-anchor": anchor }, text);
}

function chart(label, ...parts) {
  const viewBox = `0 0 ${CHART.width} ${CHART.height}`;
  return svgElement("svg.nn-chart", { viewBox, role: "img", "aria-label": label }, parts);
}

function histogramChart({ histogram: { span, counts }, range, step }) {
  const { width, height, left, right, top, bottom } = CHART;
  const x = axisOver([...span, ...range], left, width - right);
  const y = axisOver([0, Math.log1p(Math.max(...counts))], height - bottom, top);
  const edge = (at) => span[0] + (at / counts.length) * (span[1] - span[0]);
  const bars = counts.map((count, at) => {
    const [from, to] = [edge(at), edge(at + 1)];
    const isClipped = to < range[0] - step / 2 || from > range[1] + step / 2;
    const title = `${rounded(from)} to ${rounded(to)}: about ${count.toLocaleString("en")}`;
    const kind = isClipped ? "nn-clipped" : "nn-within";
    return count > 0 && rectangle(kind, x(from), y(Math.log1p(count)), x(to), y(0), title);
  });
  const hasRoomForZero = x(0) > left + 44 && x(0) < width - right - 44;
  return chart(
    "Histogram",
    rectangle("nn-range", x(range[0]), top, x(range[1]), y(0)),
    bars,
    axisLabel(rounded(x.low), left, height - 4, "start"),
    hasRoomForZero && axisLabel("0", x(0), height - 4, "middle"),
    axisLabel(rounded(x.high), width - right, height - 4, "end"),
    axisLabel("count", left - 4, top + 9, "end"),
    axisLabel("(log)", left - 4, top + 21, "end"),
  );
}

function channelChart({ channels: { count, together, least, greatest }, range, step }) {
  const { width, height, left, right, top, bottom } = CHART;
  const x = axisOver([0, least.length], left, width - right);
  const reach = MOST_RANGES_BEYOND * (range[1] - range[0]);
  const near = (number) => Math.max(range[0] - reach, Math.min(range[1] + reach, number));
  const extremes = axisOver([...least, ...greatest, ...range], 0, 1);
  const scale = axisOver([extremes.low, extremes.high].map(near), height - bottom, top);
  const y = (number) => scale(near(number));
  const endLabel = (end, sign, at) =>
    axisLabel(`${near(end) === end ? "" : sign}${rounded(near(end))}`, left - 4, at, "end");
  const bars = least.map((low, at) => {
    const high = greatest[at];
    const last = Math.min((at + 1) * together, count) - 1;
    const which = together > 1 ? `channels ${at * together} to ${last}` : `channel ${at}`;
    const title = `${which}: ${rounded(low)} to ${rounded(high)}`;
    const bar = (kind, from, to) => rectangle(kind, x(at + 0.1), y(to), x(at + 0.9), y(from), title);
    return [
      bar("nn-within", low, high),
      low < range[0] - step && bar("nn-clipped", low, Math.min(range[0], high)),
      high > range[1] + step && bar("nn-clipped", Math.max(range[1], low), high),
    ];
  });
  return chart(
    "Ranges of the channels",
    rectangle("nn-range", left, y(range[1]), width - right, y(range[0])),
    bars,
    endLabel(extremes.high, "≥", top + 9),
    endLabel(extremes.low, "≤", height - bottom),
    axisLabel("channel 0", left, height - 4, "start"),
    axisLabel(`${count - 1}`, width - right, height - 4, "end"),
  );
}

function tensorCharts(tensor) {
  const { precision, range, step, histogram, channels } = tensor;
  const note = (text) => h("p.nn-faint.nn-note", {}, text);
  return [
    h(
      "div.nn-justified",
      {},
      h("span", {}, `${precision} range ${range.map(rounded).join(" to ")}, step ${rounded(step)}`),
      histogram && h("b.nn-clipped-share", {}, `${percent(histogram.clipped)} clipped`),
    ),
    tensor.is_activated && note("This is after the activation, which is fused into the layer."),
    tensor.is_equalized &&
      note("Equalized: each channel is scaled, so these are not the float model's numbers."),
    histogram
      ? [
          histogramChart(tensor),
          note("Zeros are left out, and numbers are clamped to what the next op can tell apart."),
        ]
      : note("It has no histogram: it holds only zeros, or gets its range from a later tensor."),
    channels && [
      channelChart(tensor),
      note("Each channel from its least to its greatest number, not clamped."),
    ],
  ];
}
