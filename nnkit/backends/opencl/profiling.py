"""Where a run on OpenCL spends its time, by the source file's layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import pandas as pd

from nnkit.ir import Node
from nnkit.plan import Plan
from nnkit.render.summary import without_absent_names


@dataclass
class _Row:
    layer: str
    op: str
    ms: float = 0
    macs: int = 0
    bytes: int = 0
    launches: int = 0
    note: str = ""
    module: str = ""
    node: str = ""


def profile_table(plan: Plan, seconds: Sequence[float]) -> pd.DataFrame:
    """A row for each layer, given the time of each stage. A stage counts for its first layer."""
    rows: dict[str, _Row] = {}

    def row_of(node: Node) -> _Row:
        op = node.sources[-1].op if node.sources else node.op
        row = _Row(node.layer_name, op, module=node.source.module, node=node.source.node)
        return rows.setdefault(node.layer_name, row)

    for node in plan.graph.nodes if not plan.tiling.for_cpu else ():  # stages change places there
        row_of(node)
    for stage, time in zip(plan.stages, seconds, strict=True):
        fused = list(map(row_of, stage.nodes))
        head = row_of(stage.part_of or stage.nodes[0])
        head.ms += 1000 * time
        head.macs += stage.macs
        head.bytes += stage.traffic
        head.launches += len(stage.launches)
        if stage.on_host:
            head.note = "host step"
        for row in fused:
            if row is not head:
                row.note = row.note or f"fused into {head.layer}"
    for node in plan.graph.nodes:  # the plan may have made one op of several layers
        for x in node.sources:
            note = rows[node.layer_name].note
            note = note if note.startswith("fused") else f"fused into {node.layer_name}"
            rows.setdefault(x.name, _Row(x.name, x.op, note=note, module=x.module, node=x.node))
    for row in rows.values():
        row.note = row.note or ("" if row.launches else "in place")
    table = pd.DataFrame(map(astuple, rows.values()), columns=list(_Row.__annotations__))
    table = without_absent_names(table)
    macs = table.pop("macs")
    table.insert(3, "gflops", (2e-6 * macs / table["ms"]).where((macs > 0) & (table["ms"] > 0)))
    table = table.astype({"ms": float, "gflops": float, "bytes": "Int64", "launches": int})
    return table.assign(bytes=table["bytes"].mask(table["note"] == "host step"))
