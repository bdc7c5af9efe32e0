// One graph, or those before and after a step, which move together.

function graphPanes(onSelect) {
  const element = h("div.nn-sides");
  let [panes, pairs] = [[], []];

  /** The other side follows at once, also while the kernel is busy. */
  function choose(side, node) {
    const pair = pairs.find((each) => each[side] === node);
    panes[1 - side]?.graph.select(pair?.[1 - side] ?? null);
    onSelect({ graphs: panes.map(({ key }) => key), side, node });
  }

  function mount({ key, data }, side) {
    const [caption, holder] = [h("div.nn-caption"), h("div.nn-holder")];
    const graph = mountGraph(holder, data, { onSelect: (node) => choose(side, node) });
    const mark = whenChanged((marks) => graph.setMarks(marks));
    return { key, caption, graph, mark, element: h("div.nn-side", {}, caption, holder) };
  }

  function show(graphs, state) {
    if (`${panes.map(({ key }) => key)}` !== `${graphs.map(({ key }) => key)}`) {
      for (const pane of panes) pane.graph.destroy();
      [panes, pairs] = [graphs.map(mount), state?.pairs];
      element.replaceChildren(...panes.map((pane) => pane.element));
      if (panes.length === 2) panes[0].graph.moveWith(panes[1].graph, pairs);
    }
    const titles = panes.length === 2 ? ["Before", "After"] : ["Model"];
    panes.forEach(({ caption }, at) => {
      const title = state.captions[at];
      fill(caption, h("b", {}, titles[at]), h("span.nn-faint.nn-cropped", { title }, title));
    });
  }

  return {
    element,
    show,
    select: (nodes) => panes.forEach(({ graph }, at) => graph.select(nodes[at])),
    mark: (marks) => panes.forEach((pane, at) => pane.mark(marks[at])),
    enter: (scene) => panes.at(-1).graph.enter(scene),
  };
}
