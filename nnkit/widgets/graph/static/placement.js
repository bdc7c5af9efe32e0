// The order of the items within their rows, and their x. See layout.js for what an item is.

const SWEEPS = 4;

function gapBetween(a, b) {
  const points = (a.number === undefined) + (b.number === undefined);
  return [26, 20, 12][points];
}

/** Rows from the top, each in an order with few crossings. */
function orderedRows(items) {
  const byRow = new Map();
  const seen = new Set();
  const endOf = (item) => item.number ?? (item.down.length ? endOf(item.down[0]) : Infinity);
  const visit = (item) => {
    if (seen.has(item)) return;
    seen.add(item);
    if (byRow.has(item.row)) byRow.get(item.row).push(item);
    else byRow.set(item.row, [item]);
    // Branches start in the order of an open block's exits, or else in the file's.
    item.down.toSorted((a, b) => a.port - b.port || endOf(a) - endOf(b) || 0).forEach(visit);
  };
  items.toSorted((a, b) => a.row - b.row).forEach(visit);

  const rows = [...byRow.values()].sort((a, b) => a[0].row - b[0].row);
  const number = (row) => row.forEach((item, place) => (item.place = place));
  rows.forEach(number);
  let best = rows.map((row) => [...row]);
  let fewest = crossings(rows);
  for (let sweep = 0; sweep < 2 * SWEEPS && fewest; sweep++) {
    const side = sweep % 2 ? "up" : "down";
    for (const row of sweep % 2 ? rows : rows.toReversed()) {
      const linked = row.filter((item) => item[side].length);
      for (const item of linked) {
        item.pull = item[side].reduce((sum, other) => sum + other.place, 0) / item[side].length;
      }
      linked.sort((a, b) => a.pull - b.pull).reverse();
      row.forEach((item, place) => item[side].length && (row[place] = linked.pop()));
      number(row);
    }
    const count = crossings(rows);
    if (count < fewest) [fewest, best] = [count, rows.map((row) => [...row])];
  }
  best.forEach(number);
  return best;
}

function crossings(rows) {
  let count = 0;
  for (const row of rows) {
    const ends = []; // sorted
    for (const item of row) {
      for (const place of item.down.map((other) => other.place).sort((a, b) => a - b)) {
        const at = ends.findLastIndex((end) => end <= place) + 1;
        count += ends.length - at;
        ends.splice(at, 0, place);
      }
    }
  }
  return count;
}

/**
 * The method of Brandes and Köpf: line each item up with a middle neighbour, once for each of the
 * four corners to start from, and take the middle of the four results.
 */
function placeAcross(rows) {
  const results = [];
  for (const side of ["up", "down"]) {
    for (const sign of [1, -1]) {
      const turned = side === "up" ? rows : rows.toReversed();
      const mirrored = turned.map((row) => (sign > 0 ? row : row.toReversed()));
      results.push({ sign, xs: packed(mirrored, columnsOf(mirrored, side, sign), sign) });
    }
  }
  const items = rows.flat();
  for (const result of results) {
    const { xs } = result;
    result.least = items.reduce((x, item) => Math.min(x, xs.get(item) - item.left), Infinity);
    result.most = items.reduce((x, item) => Math.max(x, xs.get(item) + item.right), -Infinity);
  }
  const [narrowest] = results.toSorted((a, b) => a.most - a.least - (b.most - b.least));
  const shifts = results.map(({ sign, least, most }) =>
    sign > 0 ? narrowest.least - least : narrowest.most - most,
  );
  for (const item of items) {
    const xs = results.map(({ xs }, i) => xs.get(item) + shifts[i]).sort((a, b) => a - b);
    item.x = (xs[1] + xs[2]) / 2;
  }
}

/** For each item, the first of the column that it stands in. Long lines are kept straight first. */
function columnsOf(rows, side, sign) {
  const columns = new Map();
  const isBend = (upper, lower) => lower.leavesMain || (upper.joinsMain && lower.up.length > 1);
  const partners = (item) =>
    item[side].filter((other) => !(side === "up" ? isBend(other, item) : isBend(item, other)));
  const isLong = (item, other) => item.number === undefined && other.number === undefined;
  for (const row of rows) {
    // No item may line up across the next long line.
    const limits = [];
    let limit = Infinity;
    for (const item of row.toReversed()) {
      limits.push(limit);
      const other = partners(item).find((each) => isLong(item, each));
      if (other) limit = sign * other.place;
    }
    let reached = -Infinity;
    for (const item of row) {
      const others = partners(item).sort((a, b) => sign * (a.place - b.place));
      const before = limits.pop();
      const middles = [others[(others.length - 1) >> 1], others[others.length >> 1]];
      const other = middles.find(
        (each) => each && sign * each.place > reached && sign * each.place < before,
      );
      columns.set(item, other ? columns.get(other) : item);
      if (other) reached = sign * other.place;
    }
  }
  return columns;
}

/** Each item's x, with the columns as close together as their items allow. */
function packed(rows, columns, sign) {
  const records = new Map(
    [...new Set(columns.values())].map((c) => [c, { x: 0, waits: 0, next: [] }]),
  );
  const recordOf = (item) => records.get(columns.get(item));
  for (const row of rows) {
    for (let i = 1; i < row.length; i++) {
      const [a, b] = [row[i - 1], row[i]];
      const distance = gapBetween(a, b) + (sign > 0 ? a.right + b.left : a.left + b.right);
      recordOf(a).next.push([recordOf(b), distance]);
      recordOf(b).waits++;
    }
  }
  const order = [...records.values()].filter((record) => !record.waits);
  for (const record of order) {
    for (const [other, distance] of record.next) {
      other.x = Math.max(other.x, record.x + distance);
      if (!--other.waits) order.push(other);
    }
  }
  for (const record of order.reverse()) {
    const room = record.next.reduce(
      (x, [other, distance]) => Math.min(x, other.x - distance),
      Infinity,
    );
    if (room < Infinity) record.x = room;
  }
  return new Map([...columns.keys()].map((item) => [item, sign * recordOf(item).x]));
}
