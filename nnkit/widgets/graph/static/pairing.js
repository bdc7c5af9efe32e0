// Two views that pan, zoom and open blocks together, as those before and after a change do.

class Pairing {
  constructor(first, second, pairs) {
    this.views = [first, second];
    const numbers = new Map(second.tree.nodes.map(({ kind, name }, n) => [`${kind} ${name}`, n]));
    const named = first.tree.nodes
      .map(({ kind, name }, n) => [n, numbers.get(`${kind} ${name}`)])
      .filter(([, n]) => n !== undefined);
    this.pairs = pairs ?? named.filter(([n]) => !first.tree.isBlock(n));
    this.blocks = this.pairedBlocks();
    this.lead(first);
  }

  /** Those that mostly hold the same layers. A name such as "block 2" shifts after a cut. */
  pairedBlocks() {
    const blocks = [];
    const [first, second] = this.views.map(({ tree }) => tree);
    const [sizes, shared] = [[new Map(), new Map()], new Map()];
    const count = (counts, key) => counts.set(key, (counts.get(key) ?? 0) + 1);
    for (const [a, b] of this.pairs) {
      const paths = [first.path(a), second.path(b)].map((path) => path.slice(0, -1));
      paths.forEach((path, side) => path.forEach((block) => count(sizes[side], block)));
      for (const x of paths[0]) for (const y of paths[1]) count(shared, `${x} ${y}`);
    }
    const taken = [new Set(), new Set()];
    const scored = [...shared].map(([key, common]) => {
      const pair = key.split(" ").map(Number);
      return [common / Math.max(sizes[0].get(pair[0]), sizes[1].get(pair[1])), pair];
    });
    for (const [share, pair] of scored.sort((a, b) => b[0] - a[0])) {
      if (share <= 0.5 || pair.some((block, side) => taken[side].has(block))) continue;
      pair.forEach((block, side) => taken[side].add(block));
      blocks.push(pair);
    }
    return blocks;
  }

  end() {
    for (const view of this.views) view.pairing = null;
  }

  /** Call `move` with the view that follows `leader`, whose moves then lead nothing. */
  follow(leader, move) {
    if (this.isFollowing) return;
    const side = this.views.indexOf(leader);
    this.isFollowing = true;
    move(this.views[1 - side], side);
    this.isFollowing = false;
  }

  /** For each view, the sorted heights of the boxes that have a counterpart in the other. */
  heights() {
    if (this.views.every((view, side) => view.drawing === this.drawings?.[side])) return this.rows;
    this.drawings = this.views.map((view) => view.drawing);
    const boxes = this.pairs
      .map((pair) => pair.map((number, side) => this.drawings[side].boxFor(number)))
      .filter((pair) => pair.every(Boolean));
    const middles = (side) => boxes.map((pair) => pair[side].y + pair[side].height / 2);
    return (this.rows = [0, 1].map((side) => middles(side).sort((a, b) => a - b)));
  }

  /** One drawing may be much longer, so heights between two pairs of boxes are interpolated. */
  lead(leader) {
    this.follow(leader, ({ viewport: to }, side) => {
      const from = leader.viewport;
      const [own, other] = [this.heights()[side], this.heights()[1 - side]];
      if (!from.room.width || !to.room.width || !own.length) return;
      const x = (from.middle - from.x) / from.scale + (to.width - from.width) / 2;
      const y = (from.room.height / 2 - from.y) / from.scale;
      const next = own.findIndex((height) => height > y);
      const [a, b] = next < 0 ? [own.length - 1, own.length - 1] : [Math.max(0, next - 1), next];
      const slope = a === b ? 1 : (other[b] - other[a]) / (own[b] - own[a]);
      to.scale = from.scale;
      to.centre(x, other[a] + slope * (y - own[a]));
    });
  }

  /** A view that gets its size second follows the other, if only that has something to show. */
  catchUp(view) {
    const other = this.views.find((each) => each !== view);
    const interest = ({ selected, destination }) => (selected !== null) + (destination !== undefined);
    const follows = other.viewport.room.width > 0 && interest(other) > interest(view);
    if (follows) this.lead(other);
    return follows;
  }

  keepSelectionInView(leader) {
    this.follow(leader, ({ viewport, drawing, selected }) => {
      const box = selected !== null && viewport.room.width && drawing.boxFor(selected);
      if (!box) return;
      const { dx, dy } = viewport.overhang(box);
      viewport.pan(dx, dy);
    });
  }

  /** Go into the subgraph that the leader shows, or out of it. */
  enterAlike(leader) {
    this.follow(leader, (view, side) => {
      const pair = this.pairs.find((each) => leader.tree.sceneOf[each[side]] === leader.scene);
      if (!pair || view.tree.sceneOf[pair[1 - side]] === view.scene) return;
      view.scene = view.tree.sceneOf[pair[1 - side]];
      view.redraw();
    });
  }

  openAlike(leader) {
    this.follow(leader, (view, side) => {
      const open = new Set(view.open);
      for (const pair of this.blocks) open[leader.open.has(pair[side]) ? "add" : "delete"](pair[1 - side]);
      view.setOpen([...open]);
    });
    this.lead(leader);
  }
}
