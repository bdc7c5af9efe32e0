"""Saving a model for a built-in target, and listing what that target does not take."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nnkit import formats
from nnkit.data.cost_sizes import sized
from nnkit.errors import InputError, NNKitError
from nnkit.formats.options import WriteOptions
from nnkit.formats.tflite.writer.target import TfliteTarget
from nnkit.ir import Graph, Module
from nnkit.lowering import legalize
from nnkit.passes.descriptions import without_outdated
from nnkit.targets import interface
from nnkit.targets.litert import LiteRTTarget
from nnkit.targets.samples import Samples, samples_of

if TYPE_CHECKING:
    import pandas as pd


def save(
    module: Module, path: Path, target: LiteRTTarget, options: WriteOptions,
    samples: Samples | None = None, cpu_fallback: bool = False,
) -> None:  # fmt: skip
    """`samples` are for the module's entry."""
    if path.suffix.lower() != ".tflite":
        raise InputError(f"cannot write {path}: {target} takes a .tflite file")
    graphs = {}
    for key, graph in module.graphs.items():
        own = samples if samples and key == module.entry else samples_of(graph)
        graphs[key] = target.taken(graph, own, cpu_fallback)
    lowered = without_outdated(module, replace(module, graphs=graphs), keeps_results=True)
    formats.write(lowered, path, replace(options, is_lowered=True))
    if changes := [x for key in graphs for x in interface.changes(module.graphs[key], graphs[key])]:
        warnings.warn(f"for {target}, {'; '.join(changes)}", stacklevel=3)


def refusal_table(module: Module, target: LiteRTTarget) -> pd.DataFrame:
    """For the plain export, which of an unchanged TFLite model is its file."""
    import pandas as pd  # slow to load

    graphs = module.graphs.values() if target.loads_every_signature else [module.graph]
    rows = dict.fromkeys(row for graph in graphs for row in _rows(graph, target))
    return pd.DataFrame(list(rows), columns=["layer", "op", "reason", "can_lower"])


def _rows(graph: Graph, target: LiteRTTarget) -> list[tuple[str, str, str, bool]]:
    problems = target.problems(legalize(graph, TfliteTarget()), for_device=False)
    try:
        left = target.problems(target.lowered(sized(graph).graph)) if problems else []
    except NNKitError:
        left = problems
    stuck = {source.name for node, _ in left for source in node.sources}
    return [
        (node.layer_name, node.source.op, reason, stuck.isdisjoint(x.name for x in node.sources))
        for node, reason in problems
    ]
