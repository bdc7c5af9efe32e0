// The nodes of content.py as a tree of blocks, and the links that each level has to draw.

class Tree {
  constructor(content) {
    Object.assign(this, content);
    this.parents = this.nodes.map(() => null);
    this.sceneOf = [];
    this.incoming = this.nodes.map(() => []);
    this.outgoing = this.nodes.map(() => []);
    // A level is a scene or a block: something with children.
    this.nets = new Map();
    this.scenes.forEach((scene, number) => this.adopt(scene, null, number));
    for (const link of this.links) this.addLink(link);
  }

  adopt(level, parent, scene) {
    this.nets.set(level, new Map());
    for (const child of level.children) {
      this.parents[child] = parent;
      this.sceneOf[child] = scene;
      if (this.isBlock(child)) this.adopt(this.nodes[child], child, scene);
    }
  }

  isBlock(number) {
    return this.nodes[number].kind === "block";
  }

  /** The blocks around a node, outermost first, and the node itself. */
  path(number) {
    const parent = this.parents[number];
    return parent === null ? [number] : [...this.path(parent), number];
  }

  /** The layers in a block, or else the node itself. */
  leaves(number) {
    return this.nodes[number].children?.flatMap((child) => this.leaves(child)) ?? [number];
  }

  /**
   * A net is one tensor within one level. It comes `from` a child, or from outside if that is null.
   * `to` has the links that end in each child, and under null those that leave the level.
   */
  addLink(link) {
    const [tail, head, tensor] = link;
    this.outgoing[tail].push(head);
    this.incoming[head].push(tail);
    const add = (level, from, to) => {
      const nets = this.nets.get(level);
      if (!nets.has(tensor)) nets.set(tensor, { tensor, from, to: new Map() });
      const ends = nets.get(tensor).to;
      if (ends.has(to)) ends.get(to).push(link);
      else ends.set(to, [link]);
    };
    const [start, end] = [this.path(tail), this.path(head)];
    const fork = start.findIndex((node, depth) => node !== end[depth]);
    const common = fork ? this.nodes[start[fork - 1]] : this.scenes[this.sceneOf[tail]];
    add(common, start[fork], end[fork]);
    for (let i = fork + 1; i < start.length; i++) add(this.nodes[start[i - 1]], start[i], null);
    for (let i = fork + 1; i < end.length; i++) add(this.nodes[end[i - 1]], null, end[i]);
  }

  /** A node's own layers, and all that feed them or that they feed. */
  relatives(number) {
    const own = new Set(this.leaves(number));
    const reach = (neighbours) => {
      const found = new Set(own);
      for (const node of found) for (const next of neighbours[node]) found.add(next);
      for (const node of own) found.delete(node);
      return found;
    };
    return { own, upstream: reach(this.incoming), downstream: reach(this.outgoing) };
  }

  /** The nodes with the blocks around them. */
  withBlocks(numbers) {
    const found = new Set(numbers);
    for (const node of found) if (this.parents[node] !== null) found.add(this.parents[node]);
    return found;
  }

  colourOf(family) {
    return this.style.families[family] ?? this.style.neutral;
  }
}
