// A tensor's largest difference by channel, by head or along another axis; see error_profile.py.

const PROFILE_HEIGHT = 62;
const LEAST_BAR_PIXELS = 3;

function profileSentence({ over, listed, differing, worst }, name, size, isJudged) {
  const kind = { channel: "channels", head: "heads", height: "rows", width: "columns" }[name];
  const share = (count) => `${countText(count)} of ${countText(size)} ${kind ?? "indices"}`;
  if (!differing) return "none differs";
  if (!over) {
    const within = isJudged ? ", all within the tolerance" : "";
    return `${share(differing)} differ${differing > 1 ? "" : "s"}${within}; most at ${worst}`;
  }
  const which = over > listed.length ? `; most at ${worst}` : `: ${listed.join(", ")}`;
  return h("b.nn-bad", {}, `${share(over)} exceed${over > 1 ? "" : "s"} the tolerance${which}`);
}

/** `onPick` hears the first index of a bar's worst part, and the one after its last. */
function profileChart({ bars, together }, size, { top, tolerance, is_judged }, width, onPick) {
  const [left, right, high, low] = [54, width - 1, 5, PROFILE_HEIGHT - 15];
  const count = Math.min(bars.length, Math.floor((right - left) / LEAST_BAR_PIXELS));
  const limit = is_judged && tolerance !== null ? Math.fround(tolerance) : Infinity;
  const xOf = linear(0, size, left, right);
  const yOf = (value) => low - (low - high) * Math.min(1, value / top);
  const spans = Array.from({ length: count }, (_, at) => {
    const [from, to] = [at, at + 1].map((end) => Math.floor((end * bars.length) / count));
    const value = Math.max(...bars.subarray(from, to));
    const worst = bars.indexOf(value, from) * together;
    const [x, next] = [from, to].map((end) => xOf(Math.min(size, end * together)));
    return { value, x, next, indices: [worst, Math.min(size, worst + together)] };
  });
  const bar = ({ value, x, next }) => {
    const height = Math.max(low - yOf(value), value > limit ? 6 : 1.5);
    const shape = { x, y: low - height, width: Math.max(2, 0.8 * (next - x)), height };
    return value > 0 && svgElement(`rect.nn-bar${value > limit ? ".nn-over" : ""}`, shape);
  };
  const cursor = svgElement("rect.nn-current", { y: 0, height: low + 3 });
  const tip = svgElement("title", {});
  const centreOf = (at) => xOf(at + 0.4);
  const element = chart(
    "Largest difference along an axis",
    width,
    PROFILE_HEIGHT,
    tip,
    cursor,
    rule(".nn-grid", left, high, right, high),
    label(left - 6, high + 3.5, "end", numberText(top, 3)),
    label(left - 6, low + 3.5, "end", "0"),
    rule(".nn-axis", left, low, right, low),
    spans.map(bar),
    limit < top && rule(".nn-limit", left, yOf(limit), right, yOf(limit)),
    countingTicks(size, width / 60).map((at) => label(centreOf(at), low + 13, "middle", `${at}`)),
  );
  const spanAt = (event) => {
    const x = event.clientX - element.getBoundingClientRect().left;
    // Among thin bars, a tall one must be easy to hit.
    const near = spans.filter((span) => span.x - 2 <= x && x <= span.next + 1);
    return near.sort((a, b) => b.value - a.value)[0];
  };
  element.onclick = (event) => spanAt(event) && onPick(spanAt(event).indices);
  element.onpointermove = (event) => {
    const span = spanAt(event);
    tip.textContent = span ? `${span.indices[0]}: ${numberText(span.value, 3)}` : "";
  };
  element.point = (at) => {
    const cursorWidth = at === null ? 0 : Math.max(7, xOf(1) - left);
    cursor.setAttribute("x", centreOf(at ?? 0) - cursorWidth / 2);
    cursor.setAttribute("width", cursorWidth);
  };
  return element;
}

class ErrorProfile {
  /** `onPick(axis, indices)` hears a click on a bar. */
  constructor(onPick) {
    this.onPick = onPick;
    this.choice = h("select.nn-choice", { ariaLabel: "axis", onchange: () => this.draw() });
    [this.sentence, this.plot] = [h("span.nn-cropped.nn-faint"), h("div.nn-profile-plot")];
    const caption = h("figcaption", {}, "largest difference by", this.choice, this.sentence);
    this.element = h("figure.nn-profile", {}, caption, this.plot);
    this.destroy = onResize(this.plot, () => this.draw());
  }

  /** The chosen axis stays for as long as tensors have the same axes. */
  show(slice, errors, buffers) {
    const names = errors.profiles.map(({ axis }) => slice.axes[axis]);
    if (String(names) !== String(this.names))
      fill(this.choice, names.map((name) => h("option", {}, name)));
    const profiles = errors.profiles.map((profile, at) => ({
      ...profile,
      bars: new Float32Array(bytesOf(buffers[at])),
    }));
    Object.assign(this, { slice, errors, names, profiles });
    this.element.hidden = !profiles.length;
    this.draw();
  }

  draw() {
    const { slice, errors, plot } = this;
    const profile = this.profiles?.[this.choice.selectedIndex];
    if (!profile || !plot.clientWidth) return;
    const { axis } = profile;
    const size = slice.shape[axis];
    fill(this.sentence, profileSentence(profile, slice.axes[axis], size, errors.is_judged));
    const onPick = (indices) => this.onPick(axis, indices);
    fill(plot, profileChart(profile, size, errors, plot.clientWidth, onPick));
    plot.firstChild.point(slice.shown.includes(axis) ? null : slice.index[axis]);
  }
}
