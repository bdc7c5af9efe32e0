// A slice of two tensors as cells; tensor_slice.py describes the header and the buffers.

const SLICE_ARRAYS = ["first", "second", "difference", "places"];

/** A copy, since a view into a message need not be aligned. */
function bytesOf(view) {
  return view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength);
}

function decodeSlice(header, buffers) {
  const Values = header.bytes_per_value === 4 ? Float32Array : Float64Array;
  const arrays = SLICE_ARRAYS.map((key, at) => {
    const Type = key === "places" ? Int32Array : Values;
    return [key, new Type(bytesOf(buffers[at]))];
  });
  return { ...header, ...Object.fromEntries(arrays) };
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

/** The worst cell in those rows and columns. Of equally bad ones it is the largest, or a NaN. */
function worstCell(slice, top, left, bottom, right) {
  let [worst, error, size] = [top * slice.columns + left, -1, -1];
  for (let row = top; row < bottom; row++) {
    for (let cell = row * slice.columns + left; cell < row * slice.columns + right; cell++) {
      if (slice.places[cell] < 0 || slice.difference[cell] < error) continue;
      const magnitude = Number.isNaN(slice.first[cell]) ? Infinity : Math.abs(slice.first[cell]);
      if (slice.difference[cell] > error || magnitude > size)
        [worst, error, size] = [cell, slice.difference[cell], magnitude];
    }
  }
  return worst;
}

function withCells(slice, rows, columns, cellAt) {
  const cells = Array.from({ length: rows * columns }, (_, at) =>
    cellAt(Math.floor(at / columns), at % columns),
  );
  const arrays = SLICE_ARRAYS.map((key) => [key, cells.map((cell) => slice[key][cell])]);
  return { ...slice, rows, columns, ...Object.fromEntries(arrays) };
}

/** With no more rows and columns than given. A browser would drop cells, outliers among them. */
function reducedSlice(slice, mostRows, mostColumns) {
  const [rows, columns] = [Math.min(slice.rows, mostRows), Math.min(slice.columns, mostColumns)];
  const rowAt = (at) => Math.floor((at * slice.rows) / rows);
  const columnAt = (at) => Math.floor((at * slice.columns) / columns);
  return withCells(slice, rows, columns, (row, column) =>
    worstCell(slice, rowAt(row), columnAt(column), rowAt(row + 1), columnAt(column + 1)),
  );
}

/** The cells of a whole slice that touch `window`, for a page, which has no kernel to ask. */
function croppedSlice(slice, window) {
  const { block, grid } = slice;
  const ends = window.map((end, at) => (at < 2 ? Math.floor : Math.ceil)(end / block[at % 2]));
  const [top, left, bottom, right] = ends;
  const cellAt = (row, column) => (top + row) * slice.columns + left + column;
  return {
    ...withCells(slice, bottom - top, right - left, cellAt),
    window: ends.map((end, at) => Math.min(end * block[at % 2], grid[at % 2])),
  };
}

/** A window of about those sizes around that centre, inside the slice. */
function windowAround({ grid }, centre, sizes) {
  const spans = grid.map((whole, at) => {
    const size = Math.max(1, Math.min(whole, Math.round(sizes[at])));
    const start = Math.max(0, Math.min(whole - size, Math.round(centre[at] - size / 2)));
    return [start, start + size];
  });
  return [spans[0][0], spans[1][0], spans[0][1], spans[1][1]];
}

/** Such as "[0, 8:24, :, 3]". */
function subscriptsOf({ index, shown, grid, window }) {
  const span = (at) =>
    window[at + 2] - window[at] < grid[at] ? `${window[at]}:${window[at + 2]}` : ":";
  const subscripts = index.map((at, axis) =>
    !shown.includes(axis) ? at : shown.length < 2 ? ":" : span(shown.indexOf(axis)),
  );
  return `[${subscripts.join(", ")}]`;
}
