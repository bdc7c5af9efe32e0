// Lays out one level in rows, with each open block laid out first and placed as one large node.
// It runs here and not in Graphviz because a page has no kernel, and any set of blocks may be open.

const FRAME = { side: 16, top: 26 };
const LABEL_HEIGHT = 14;
const ROW_GAP = 11;
// A closed block with more results than this sends them as one line.
const MOST_NETS = 3;

/** A place in a row: a child, or a point that a line passes. It reaches `left` and `right` of x. */
function newItem(row, properties) {
  return { row, left: 0, right: 0, height: 0, up: [], down: [], ...properties };
}

function join(upper, lower) {
  if (upper.down.includes(lower)) return;
  upper.down.push(lower);
  lower.up.push(upper);
}

/** Sizes, the children's and lines' places from the top left, and where tensors cross the frame. */
function layOut(tree, level, open) {
  const isFramed = level.kind === "block";
  const items = new Map(level.children.map((number) => [number, childItem(tree, number, open)]));
  const nets = bundled(tree, level, items);
  const lastRow = assignRows(items, nets);
  const all = [...items.values(), ...nets.flatMap((net) => route(tree, net, items, lastRow))];
  const rows = orderedRows(all);
  placeAcross(rows);

  const side = isFramed ? FRAME.side : 0;
  const least = all.reduce((x, item) => Math.min(x, item.x - item.left), Infinity);
  const most = all.reduce((x, item) => Math.max(x, item.x + item.right), -Infinity);
  const width = Math.max(most - least + 2 * side, level.size?.[0] ?? 0);
  for (const item of all) item.x += (width - least - most) / 2;
  const edges = nets.flatMap((net) => edgesOf(net, items));
  distributePorts(edges);
  const height = placeDown(rows, edges, isFramed ? FRAME.top : 0);

  const ports = (end) =>
    new Map(nets.flatMap((net) => (net[end] ? net.tensors.map((t) => [t, net[end].x]) : [])));
  for (const edge of edges) edge.path = pathOf(edge, height);
  const labels = all.filter((item) => item.label);
  return { width, height, items, edges, labels, entries: ports("entry"), exits: ports("exit") };
}

function childItem(tree, number, open) {
  const node = tree.nodes[number];
  const inner = open.has(number) ? layOut(tree, node, open) : null;
  const [width, height] = inner ? [inner.width, inner.height] : node.size;
  // An open block lines up by its entry, which keeps the main line straight.
  const left = inner?.entries.size === 1 ? [...inner.entries.values()][0] : width / 2;
  return newItem(2, { number, inner, width, height, left, right: width - left });
}

function bundled(tree, level, items) {
  const byTail = Map.groupBy(tree.nets.get(level).values(), (net) => net.from);
  return [...byTail].flatMap(([from, nets]) => {
    const isClosed = from !== null && tree.isBlock(from) && !items.get(from).inner;
    if (!isClosed || nets.length <= MOST_NETS) {
      return nets.map(({ tensor, to }) => ({ from, to, tensors: [tensor] }));
    }
    const ends = Map.groupBy(
      nets.flatMap((net) => [...net.to]),
      ([head]) => head,
    );
    const to = new Map([...ends].map(([head, each]) => [head, each.flatMap(([, links]) => links)]));
    return [{ from, to, tensors: nets.map((net) => net.tensor) }];
  });
}

/** Children get even rows, and labels the odd ones. Gives the row of the frame's bottom. */
function assignRows(items, nets) {
  const order = new Map([...items.keys()].map((number, place) => [number, place]));
  const users = new Map([...items.keys()].map((number) => [number, []]));
  for (const { from, to } of nets) {
    for (const head of to.keys()) {
      // Layers that a pass has merged can feed each other; such a link decides no row.
      if (from === null || head === null || order.get(head) < order.get(from)) continue;
      users.get(from).push(items.get(head));
    }
  }
  let last = 2;
  for (const [number, item] of items) {
    for (const user of users.get(number)) user.row = Math.max(user.row, item.row + 2);
    last = Math.max(last, item.row);
  }
  // What feeds more lines than it takes moves down to its users, which shortens them.
  const taken = Map.groupBy(
    nets.flatMap((net) => [...net.to.keys()]),
    (head) => head,
  );
  for (const [number, item] of [...items].reverse()) {
    const rows = users.get(number).map((user) => user.row);
    if (rows.length > (taken.get(number)?.length ?? 0)) item.row = Math.min(...rows) - 2;
  }
  return last + 2;
}

/** The points of a net's trunk, which all its lines share until each turns off to its child. */
function route(tree, net, items, lastRow) {
  const tail = items.get(net.from);
  const rowOf = (head) => (head === null ? lastRow + 1 : items.get(head).row);
  const first = tail ? tail.row + 1 : 1;
  const end = [...net.to.keys()].reduce((row, head) => Math.max(row, rowOf(head)), first + 1);
  net.trunk = [];
  for (let row = first; row < Math.min(end, lastRow); row++) net.trunk.push(newItem(row));
  net.trunk.forEach((point, i) => (i || tail) && join(i ? net.trunk[i - 1] : tail, point));
  for (const head of net.to.keys()) {
    const before = head !== null && net.trunk[rowOf(head) - 1 - first];
    if (before) join(before, items.get(head));
  }
  // A shortcut bends around the main line, and so lines up with neither of its ends.
  const [near, far, ...more] = [...net.to.keys()].sort((a, b) => rowOf(a) - rowOf(b));
  if (far !== undefined && far !== null && !more.length && rowOf(near) < rowOf(far)) {
    const [turn, last] = [rowOf(near), rowOf(far) - 1].map((row) => net.trunk[row - first]);
    if (turn && last) [turn.leavesMain, last.joinsMain] = [true, true];
  }
  net.trunk[0].port = tail?.inner?.exits.get(net.tensors[0]);
  if (!tail) net.entry = net.trunk[0];
  if (net.to.has(null)) net.exit = net.trunk.at(-1);
  // A tensor is labelled once, in the level where its first user is.
  if (tail && net.to.size > net.to.has(null)) {
    const [tensor, ...others] = net.tensors;
    const label = others.length ? `${net.tensors.length} tensors` : tree.labels[tensor];
    const half = 3 * label.length + 3;
    Object.assign(net.trunk[0], { label, left: half, right: half, height: LABEL_HEIGHT });
  }
  return net.trunk;
}

/** A line for each end of the net. Ports that no inner layout fixes are placed later. */
function edgesOf(net, items) {
  const tail = items.get(net.from);
  const portOf = (item, ports, tensor) =>
    item?.inner && item.x - item.left + item.inner[ports].get(tensor);
  const start = { item: tail, toward: net.trunk[0], x: portOf(tail, "exits", net.tensors[0]) };
  return [...net.to].flatMap(([number, all]) => {
    const head = items.get(number);
    const via = net.trunk.filter((point, i) => !head || !i || point.row < head.row);
    const groups = head?.inner ? [...Map.groupBy(all, (link) => link[2]).values()] : [all];
    return groups.map((links) => {
      const end = { item: head, toward: via.at(-1), x: portOf(head, "entries", links[0][2]) };
      return { start, via, end, links };
    });
  });
}

/** Along a closed node's edge, in the order of where the lines go, so that they do not cross. */
function distributePorts(edges) {
  for (const side of ["start", "end"]) {
    const loose = [...new Set(edges.map((edge) => edge[side]))].filter(
      (p) => p.item && !p.item.inner,
    );
    for (const [item, ports] of Map.groupBy(loose, (port) => port.item)) {
      ports.sort((a, b) => a.toward.x - b.toward.x);
      const step = Math.min(22, (item.width - 20) / ports.length);
      // A line that comes straight at the middle stays straight, if that leaves the others room.
      const straight = ports.findIndex((port) => Math.abs(port.toward.x - item.x) < 1);
      const reach = step * Math.max(straight, ports.length - 1 - straight);
      const middle =
        straight >= 0 && reach <= item.width / 2 - 8 ? straight : (ports.length - 1) / 2;
      ports.forEach((port, i) => (port.x = item.x + step * (i - middle)));
    }
  }
}

/** Gives each item its `y` and its row's `bottom`. Lines that go far sideways get more room. */
function placeDown(rows, edges, top) {
  const sideways = new Map();
  const note = (row, a, b) => sideways.set(row, Math.max(sideways.get(row) ?? 0, Math.abs(a - b)));
  for (const { start, via, end } of edges) {
    if (start.item) note(via[0].row, start.x, via[0].x);
    if (end.item) note(end.item.row, via.at(-1).x, end.x);
  }
  for (const item of rows.flat()) {
    if (item.number === undefined && item.up[0]) note(item.row, item.up[0].x, item.x);
  }
  let y = top;
  for (const items of rows) {
    const row = items[0].row;
    if (y) y += ROW_GAP + Math.min(70, 2 * Math.sqrt(sideways.get(row) ?? 0)) * (row % 2 ? 0.8 : 1);
    const bottom = items.reduce((most, item) => Math.max(most, y + item.height), y);
    for (const item of items) Object.assign(item, { y, bottom });
    y = bottom;
  }
  return top ? y + ROW_GAP : y;
}

/** Straight down within rows, and curved between them, so that no line crosses a node. */
function pathOf({ start, via, end }, height) {
  const round = (value) => Math.round(value * 10) / 10;
  let x = start.item ? start.x : via[0].x;
  let y = start.item ? start.item.bottom : 0;
  let path = `M${round(x)},${round(start.item ? start.item.y + start.item.height : 0)}`;
  const goTo = (nextX, top, bottom) => {
    if (Math.abs(nextX - x) > 0.05) {
      const middle = round((y + top) / 2);
      path += `V${round(y)}C${round(x)},${middle} ${round(nextX)},${middle} ${round(nextX)},${round(top)}`;
    }
    [x, y] = [nextX, bottom];
  };
  for (const point of via) goTo(point.x, point.y, point.bottom);
  if (!end.item) return `${path}V${round(height)}`;
  // The last stretch is straight, for the arrowhead.
  goTo(end.x, end.item.y - 6);
  return `${path}V${round(end.item.y - (end.item.inner ? 0 : 5))}`;
}
