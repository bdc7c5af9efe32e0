// The report's charts, drawn as SVG at their size on screen: error by depth, and a histogram.

function label(x, y, anchor, text) {
  return svgElement("text", { x, y, "text-anchor": anchor }, text);
}

function rule(selector, x1, y1, x2, y2) {
  return svgElement(`line${selector}`, { x1, y1, x2, y2 });
}

/** Many dots as one path, since thousands of elements are slow. */
function dots(selector, points) {
  return svgElement(`path.nn-dots${selector}`, {
    d: points.map(([x, y]) => `M${x} ${y}h0`).join(""),
  });
}

/** A path that is level around each point, and does not connect those of different heights. */
function levels(points, reach) {
  const half = Math.min(6, reach);
  const joins = (y, at) => at > 0 && Math.abs(y - points[at - 1][1]) < 3;
  return points
    .map(([x, y], at) => `${joins(y, at) ? "L" : "M"}${x - half} ${y}H${x + half}`)
    .join("");
}

function linear(from, to, start, end) {
  return (value) =>
    start + (to > from ? (value / 2 - from / 2) / (to / 2 - from / 2) : 0.5) * (end - start);
}

/** At most `count` evenly spaced integers, counted down from `high`. */
function integerTicks(low, high, count) {
  const step = Math.max(1, Math.ceil((high - low + 1) / count));
  return Array.from({ length: Math.floor((high - low) / step) + 1 }, (_, at) => high - at * step);
}

function powerText(exponent) {
  return Math.abs(exponent) < 3 && exponent >= 0 ? String(10 ** exponent) : `1e${exponent}`;
}

function chart(title, width, height, ...children) {
  return svgElement("svg.nn-chart", { width, height, role: "img", "aria-label": title }, children);
}

/** Both errors of each row on a logarithmic scale, between a line for 0 and one for infinity. */
function depthChart(content, kind, width, height, onSelect) {
  const { rows, numbers } = content;
  const [left, right, top, bottom] = [46, width - 14, 9, height - 20];
  const all = ["accumulated", "isolated", "tolerance"].flatMap((key) => numbers[key]);
  const [least, most] = finiteRange(all.filter((error) => error > 0).map(Math.log10));
  const [low, high] = [Math.max(Math.floor(least), Math.ceil(most) - 14), Math.ceil(most)];
  const isBroken = (row, at) => row.status === "culprit" && numbers[kind][at] === null;
  const hasInfinity = all.includes("Infinity") || rows.some(isBroken);
  const xOf = linear(0, rows.length - 1, left + 6, right - 6);
  const yOfPower = linear(low, high, bottom - 15, top + 14 * hasInfinity);
  const yOf = (error) => {
    if (error === null || error === "Infinity") return top;
    return error ? yOfPower(Math.max(low, Math.log10(error))) : bottom;
  };
  const pointsOf = (key) =>
    numbers[key].flatMap((error, at) => (error === null ? [] : [[xOf(at), yOf(error)]]));
  const level = (y, text) => [
    rule(".nn-grid", left, y, right, y),
    label(left - 6, y + 3.5, "end", text),
  ];
  const faded = (key) => (key === kind ? "" : ".nn-faded");
  const culprits = [...rows.keys()].filter((at) => rows[at].status === "culprit");
  const stride =
    [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000].find((n) => 9 * n >= rows.length) ?? 5000;
  const cursor = rule(".nn-cursor", 0, top - 4, 0, bottom + 3);
  const tip = svgElement("title", {});
  const element = chart(
    "Error by depth",
    width,
    height,
    tip,
    integerTicks(low, high, 5).map((power) => level(yOfPower(power), powerText(power))),
    level(bottom, "0"),
    hasInfinity && level(top, "∞"),
    rows.map((_, at) => at % stride === 0 && label(xOf(at), height - 5, "middle", String(at))),
    cursor,
    svgElement("path.nn-limit", {
      d: levels(pointsOf("tolerance"), (right - left) / rows.length / 2),
    }),
    svgElement(`polyline.nn-accumulated${faded("accumulated")}`, {
      points: pointsOf("accumulated"),
    }),
    dots(`.nn-isolated${faded("isolated")}`, pointsOf("isolated")),
    culprits.map((at) =>
      svgElement("circle.nn-ring", { cx: xOf(at), cy: yOf(numbers[kind][at]), r: 5.5 }),
    ),
  );
  const rowAt = (event) => {
    const x = event.clientX - element.getBoundingClientRect().left;
    const nearest = Math.round(linear(xOf(0), xOf(rows.length - 1), 0, rows.length - 1)(x));
    // Where rows are closer than a pixel, a culprit's ring must still be easy to hit.
    const ringed = culprits.filter((at) => Math.abs(xOf(at) - x) < 4);
    if (ringed.length && !ringed.includes(nearest)) return ringed[0];
    return Math.max(0, Math.min(rows.length - 1, nearest));
  };
  element.onclick = (event) => onSelect(rowAt(event));
  element.onpointermove = (event) => (tip.textContent = rows[rowAt(event)].layer);
  element.point = (at) => {
    cursor.style.display = at === null ? "none" : "";
    cursor.setAttribute("transform", `translate(${xOf(at ?? 0)})`);
  };
  return element;
}

/** Counts on a logarithmic scale, so that a lone outlier has a bar. See error_histogram.py. */
function histogram({ is_log: isLog, low, high, counts }, tolerance, width, height) {
  const [left, right, top, bottom] = [30, width - 10, 6, height - 16];
  const decades = Math.max(1, Math.ceil(Math.log10(Math.max(1, ...counts))));
  const xOf = linear(low, high, left, right);
  const yOf = linear(-0.4, decades, bottom, top);
  const barWidth = (right - left) / counts.length;
  const limit =
    tolerance === null ? NaN : isLog ? Math.log10(tolerance) : Math.floor(tolerance) + 0.5;
  const bar = (count, at) => {
    const [x, y] = [left + at * barWidth, yOf(Math.log10(count))];
    const size = { x, y, width: Math.max(1, barWidth - 0.7), height: bottom - y };
    const isOver = x + barWidth / 2 > xOf(limit);
    return svgElement(
      `rect.nn-bar${isOver ? ".nn-over" : ""}`,
      size,
      svgElement("title", {}, `${count}`),
    );
  };
  const ticks = counts.length ? integerTicks(Math.ceil(low), Math.floor(high), isLog ? 3 : 6) : [];
  return chart(
    "Histogram of differences",
    width,
    height,
    integerTicks(0, decades, 4).map((power) => [
      rule(".nn-grid", left, yOf(power), right, yOf(power)),
      label(left - 4, yOf(power) + 3.5, "end", powerText(power)),
    ]),
    counts.map((count, at) => count > 0 && bar(count, at)),
    rule(".nn-axis", left, bottom, right, bottom),
    ticks.map((at) => label(xOf(at), height - 3, "middle", isLog ? powerText(at) : String(at))),
    counts.length > 0 &&
      limit >= low &&
      limit <= high &&
      rule(".nn-limit", xOf(limit), top, xOf(limit), bottom),
  );
}

/** `points` alternates between the first side, which runs across, and the second. */
function scatter(points, tolerance, side) {
  const [low, high] = finiteRange(points);
  const [xOf, yOf] = [linear(low, high, 4, side - 4), linear(low, high, side - 4, 4)];
  const [within, beyond] = [[], []];
  for (let at = 0; at < points.length; at += 2) {
    const isOver = tolerance !== null && Math.abs(points[at] - points[at + 1]) > tolerance;
    (isOver ? beyond : within).push([xOf(points[at]), yOf(points[at + 1])]);
  }
  return chart(
    "The second tensor against the first",
    side,
    side,
    svgElement("rect.nn-frame", { x: 0.5, y: 0.5, width: side - 1, height: side - 1 }),
    rule(".nn-axis", 0, side, side, 0),
    dots(".nn-sample", within),
    dots(".nn-sample.nn-over", beyond),
  );
}
