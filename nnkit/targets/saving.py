"""Saving a model for a built-in target, and listing what that target does not take."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from nnkit import formats
from nnkit.formats.options import WriteOptions
from nnkit.formats.tflite.writer.target import TfliteTarget
from nnkit.ir import Graph, Module
from nnkit.lowering import legalize
from nnkit.targets.litert import LiteRTTarget

if TYPE_CHECKING:
    import pandas as pd


def save(module: Module, path: Path, target: LiteRTTarget) -> None:
    formats.write(module.transformed(target), path, WriteOptions(is_lowered=True))


def refusal_table(graph: Graph, target: LiteRTTarget) -> pd.DataFrame:
    import pandas as pd  # slow to load

    problems = target.problems(legalize(graph, TfliteTarget()))
    rows = dict.fromkeys((node.layer_name, node.source.op, why, False) for node, why in problems)
    return pd.DataFrame(list(rows), columns=["layer", "op", "reason", "can_lower"])
