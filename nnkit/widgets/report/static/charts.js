// The report's charts, drawn as SVG at their size on screen: by depth, a histogram and a scatter.

const NUMBERED_RANKS = 3;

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

function countText(count) {
  return count.toLocaleString("en");
}

/** At most about `most` round numbers from 0 to below `count`. */
function countingTicks(count, most) {
  const decade = 10 ** Math.max(0, Math.floor(Math.log10(count / most)));
  const stride = decade * [1, 2, 5, 10].find((factor) => factor * decade * most >= count);
  return Array.from({ length: Math.ceil(count / stride) }, (_, at) => at * stride);
}

/** What the charts over all rows share. `draw` gets the frame, and `targets` are easy to hit. */
function rowChart(title, rows, width, height, onSelect, targets, draw) {
  const [left, right, top, bottom] = [50, width - 14, 9, height - 20];
  const pitch = (right - left) / Math.max(rows.length, 1);
  const xOf = (at) => left + (at + 0.5) * pitch;
  const level = (y, text) => [
    rule(".nn-grid", left, y, right, y),
    label(left - 6, y + 3.5, "end", text),
  ];
  const cursor = rule(".nn-cursor", 0, top - 4, 0, bottom + 3);
  cursor.style.strokeWidth = Math.max(7, Math.min(pitch, 26));
  const tip = svgElement("title", {});
  const element = chart(
    title,
    width,
    height,
    tip,
    countingTicks(rows.length, 9).map((at) => label(xOf(at), height - 5, "middle", String(at))),
    cursor,
    draw({ top, bottom, pitch, xOf, level }),
  );
  const rowAt = (event) => {
    const x = event.clientX - element.getBoundingClientRect().left;
    const nearest = Math.floor((x - left) / pitch);
    const near = targets.filter((at) => Math.abs(xOf(at) - x) < 4);
    if (near.length && !near.includes(nearest)) return near[0];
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

function culpritsOf(rows) {
  return [...rows.keys()].filter((at) => rows[at].status === "culprit");
}

/** Both errors of each row on a logarithmic scale, between a line for 0 and one for infinity. */
function depthChart({ rows, fractions }, width, height, onSelect, kind) {
  const all = Object.values(fractions).flat();
  const [least, most] = finiteRange(all.filter((error) => error > 0).map(Math.log10));
  const [low, high] = [Math.max(Math.floor(least), Math.ceil(most) - 14), Math.ceil(most)];
  const culprits = culpritsOf(rows);
  const hasInfinity = all.includes("Infinity") || culprits.some((at) => fractions[kind][at] === null);
  const faded = (key) => (key === kind ? "" : ".nn-faded");
  const draw = ({ top, bottom, pitch, xOf, level }) => {
    const yOfPower = linear(low, high, bottom - 15, top + 14 * hasInfinity);
    const yOf = (error) => {
      if (error === null || error === "Infinity") return top;
      return error ? yOfPower(Math.max(low, Math.log10(error))) : bottom;
    };
    const pointsOf = (key) =>
      fractions[key].flatMap((error, at) => (error === null ? [] : [[xOf(at), yOf(error)]]));
    const ring = (at) =>
      svgElement("circle.nn-ring", { cx: xOf(at), cy: yOf(fractions[kind][at]), r: 5.5 });
    return [
      integerTicks(low, high, 5).map((power) => level(yOfPower(power), powerText(power))),
      level(bottom, "0"),
      hasInfinity && level(top, "∞"),
      svgElement("path.nn-limit", { d: levels(pointsOf("tolerance"), pitch / 2) }),
      svgElement(`polyline.nn-accumulated${faded("accumulated")}`, {
        points: pointsOf("accumulated"),
      }),
      dots(`.nn-isolated${faded("isolated")}`, pointsOf("isolated")),
      culprits.map(ring),
    ];
  };
  return rowChart("Error by depth", rows, width, height, onSelect, culprits, draw);
}

/** A bar for each row's effect, with their ranks over the first few. */
function effectChart({ rows, numbers, ranked }, width, height, onSelect) {
  const most = finiteRange(numbers.effect.map(Number))[1] || 1;
  const leaders = ranked.slice(0, NUMBERED_RANKS);
  const draw = ({ top, bottom, pitch, xOf, level }) => {
    const yOf = (effect) => bottom - Math.max(1, (bottom - top - 9) * Math.min(1, effect / most));
    const bars = (selector, some) =>
      svgElement(`path.nn-effects${selector}`, {
        d: some.map((at) => `M${xOf(at)} ${bottom}V${yOf(numbers.effect[at])}`).join(""),
        "stroke-width": Math.max(2, Math.min(0.7 * pitch, 18)),
      });
    const hasRoom = (at, rank) => leaders.slice(0, rank).every((x) => Math.abs(x - at) * pitch > 8);
    const number = (at, rank) =>
      svgElement("text.nn-rank", { x: xOf(at), y: yOf(numbers.effect[at]) - 3 }, `${rank + 1}`);
    return [
      [most, most / 2].map((effect) => level(yOf(effect), effect.toExponential(1))),
      level(bottom, "0"),
      bars("", ranked),
      bars(".nn-over", ranked.filter((at) => rows[at].status === "culprit")),
      leaders.map((at, rank) => hasRoom(at, rank) && number(at, rank)),
    ];
  };
  return rowChart("Effect by depth", rows, width, height, onSelect, leaders, draw);
}

/** Counts on a logarithmic scale, so that a lone outlier has a bar. See error_histogram.py. */
function histogram({ is_log: isLog, low, high, counts, over }, tolerance, width, height) {
  const [left, right, top, bottom] = [30, width - 10, 6, height - 16];
  const decades = Math.max(1, Math.ceil(Math.log10(Math.max(1, ...counts))));
  const xOf = linear(low, high, left, right);
  const yOf = linear(-0.4, decades, bottom, top);
  const barWidth = (right - left) / counts.length;
  const limit =
    tolerance === null ? NaN : isLog ? Math.log10(tolerance) : Math.floor(tolerance) + 0.5;
  const bar = (selector, count, at) => {
    const [x, y] = [left + at * barWidth, yOf(Math.log10(count))];
    const size = { x, y, width: Math.max(1, barWidth - 0.7), height: bottom - y };
    return svgElement(`rect.nn-bar${selector}`, size, svgElement("title", {}, `${count}`));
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
    counts.map((count, at) => count > over[at] && bar("", count, at)),
    over.map((count, at) => count > 0 && bar(".nn-over", count, at)),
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
