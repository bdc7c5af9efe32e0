"""A report as the data that its view draws. The browser refers to rows by number."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from nnkit.comparison.blame import LayerVerdict
from nnkit.render.short_names import short_names
from nnkit.render.text import visible
from nnkit.report import Report
from nnkit.widgets.graph.content import GraphContent
from nnkit.widgets.report.axis_names import roles_by_name
from nnkit.widgets.report.layer_tensors import Budget, LayerTensors
from nnkit.widgets.report.numbers import error_text, for_json
from nnkit.widgets.report.outcome import outcome_of

# Ranking takes a partial run for each layer, so a view waits only this many seconds for it.
NOISY_SECONDS, ROUNDING_SECONDS = 15, 0.5
# An error this far below the signal is the rounding of float32.
_ROUNDING_DB = 100

_LABEL_LENGTHS = {"label": 40, "short_label": 25}
_ERRORS = ("accumulated", "isolated", "tolerance")
_TEXTS = ("layer", "op", "status", "note", "counterpart", "module", "node")


class Findings:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.rows = report.table.to_dict("records")
        self.names: list[str] = [row["layer"] for row in self.rows]
        self._layers = report.details.aggregate.layers
        self._verdicts = [layer.verdict for layer in self._layers]
        self._roles = roles_by_name(report.graph)
        effects = report.details.effects
        noisy = sum(_is_noisy(self._verdicts[number]) for number in effects.pending)
        effects.measure(NOISY_SECONDS, noisy)
        effects.measure(ROUNDING_SECONDS)

    @property
    def leads_by_effect(self) -> bool:
        """Whether sound layers have errors too, so that the size of an error points nowhere."""
        return any(_is_noisy(x) for x in self._verdicts if x.status == "ok")

    def worst_first(self) -> list[int]:
        """The culprits, then the report's ranking, then the other rows."""
        culprits = [n for n, verdict in enumerate(self._verdicts) if verdict.status == "culprit"]
        ranked = self.report.details.ranking().index.tolist()
        if self.leads_by_effect:  # one without a rank has another shape, which is worse still
            ranks = {number: rank for rank, number in enumerate(ranked)}
            culprits.sort(key=lambda number: ranks.get(number, -1))
        return list(dict.fromkeys([*culprits, *ranked, *range(len(self.rows))]))

    def content(self, graph: GraphContent) -> dict[str, Any]:
        """All that is shown before any tensor is asked for."""
        report, layers = self.report, [verdict.layer.name for verdict in self._verdicts]
        effects, ranking = report.details.effects, report.details.ranking()
        ranked = ranking.index[ranking["effect"] > 0].tolist()
        ranks = {number: rank for rank, number in enumerate(ranked, 1)}
        table = report.table.assign(effect=ranking["effect"])
        fractions = report.details.in_fractions().assign(effect=ranking["effect"])
        culprits = [v.layer.name for v in self._verdicts if v.status == "culprit"]

        def overlay(key: str, label: str, log: bool | None = None) -> dict[str, Any]:
            return graph.overlay(dict(zip(layers, fractions[key], strict=True)), label, log=log)

        return {
            **outcome_of(report),
            "rows": [
                self._row(number, effect, ranks.get(number)) | labels
                for number, (effect, labels) in enumerate(
                    zip(table["effect"], self._labels(), strict=True)
                )
            ],
            "nodes": [graph.number_of(name) for name in layers],
            "ranked": ranked,
            "unranked": len(effects.pending),
            "numbers": {
                key: list(map(for_json, table[key])) for key in ("effect", *_ERRORS[:2], "sqnr")
            },
            "fractions": {key: list(map(for_json, fractions[key])) for key in _ERRORS},
            "overlays": {
                "effect": overlay("effect", "effect on the outputs", log=False),
                **{key: overlay(key, f"{key} error / peak") for key in _ERRORS[:2]},
            },
            "marks": graph.marks(dict.fromkeys(culprits, "culprit")),
        }

    def _labels(self) -> list[dict[str, str]]:
        """A layer goes by its module, and by its own name too if the module has others."""
        counts = Counter(row["module"] for row in self.rows)
        paths = []
        for row in self.rows:
            name, module = row["layer"], row["module"]
            own = name.rpartition("/")[2].removesuffix("_output_0")
            paths.append(f"{module}/{own}" if module and counts[module] > 1 else module or name)
        texts = {key: short_names(paths, length) for key, length in _LABEL_LENGTHS.items()}
        return [{key: texts[key][path] for key in texts} for path in paths]

    def _row(self, number: int, effect: float, rank: int | None) -> dict[str, str]:
        """A row's cells as they are shown."""
        row, evidence = self.rows[number], self._verdicts[number].evidence
        in_steps = bool(evidence and evidence.isolated.first.dtype.kind in "iub")
        texts = {
            **{key: visible(row[key] or "") for key in _TEXTS},
            **{key: error_text(row[key], in_steps) for key in _ERRORS},
            "effect": error_text(effect),
            "sqnr": "" if math.isnan(row["sqnr"]) else f"{row['sqnr']:z.0f}".replace("inf", "∞"),
        }
        is_renamed = row["counterpart"] not in (None, row["layer"])
        facts = [
            texts["op"],
            rank and f"rank {rank} by effect",
            texts["tolerance"] and f"tolerance {texts['tolerance']}",
            "" if math.isnan(row["cosine"]) else f"isolated cosine {row['cosine']:.6g}",
            texts["module"] and f"tensor {texts['layer']}",
            is_renamed and f"second: {texts['counterpart']}",
            texts["node"] and f"node {texts['node']}",
        ]
        del texts["counterpart"]
        return {**texts, "facts": " · ".join(str(x) for x in facts if x)}

    def tensors(self, number: int, isolated: bool, budget: Budget) -> LayerTensors:
        return LayerTensors(self._layers[number], isolated, self._roles, budget)


def _is_noisy(verdict: LayerVerdict) -> bool:
    error = verdict.isolated
    return bool(error and (verdict.status == "culprit" or error.sqnr < _ROUNDING_DB))
