"""The result of a comparison."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnkit.comparison.aggregate import Aggregate
from nnkit.comparison.blame import LayerVerdict
from nnkit.comparison.closeness import Result
from nnkit.comparison.comparer import Comparer
from nnkit.comparison.details import Details
from nnkit.comparison.layerwise import Unmatched
from nnkit.comparison.metrics import Tolerance
from nnkit.comparison.replay import Replay
from nnkit.errors import InputError
from nnkit.files import PathLike, write_file
from nnkit.ir import Array
from nnkit.rewrite.naming import find_tensor, layer_called

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from nnkit.widgets import ReportWidget

REPORT_SUFFIXES = (".html", ".csv", ".json")
_SUMMARY = (
    "result",
    "ok",
    "verdict",
    "sides",
    "culprits",
    "input_count",
    "worst_input",
    "top1_agreement",
)
_MAX_EXPLAINED = 10


class Report:
    """Two sides compared by outputs and layers. `nnkit.compare` makes it; a notebook shows it."""

    def __init__(
        self, comparer: Comparer, aggregate: Aggregate, tolerance: Tolerance, replay: Replay
    ) -> None:
        first, second = comparer.sides
        self.graph = first.graph
        self.sides = (first.description, second.description)
        self.tolerance = tolerance
        self.details = Details(aggregate, replay, comparer.graphs)
        """For nnkit's widgets. It is not part of the public interface."""
        self._aggregate = aggregate
        self._suffixes = (first.suffix, second.suffix)

    @property
    def result(self) -> Result:
        """One of "equal", "different" and "inconclusive"; `verdict` says why."""
        return self._aggregate.result

    @property
    def ok(self) -> bool:
        """Whether the result is "equal". The report itself is true or false likewise."""
        return self.result == "equal"

    def __bool__(self) -> bool:
        return self.ok

    @property
    def culprits(self) -> list[str]:
        """The layers that cause a difference, each by its output's name in the first model."""
        return self._aggregate.culprits

    @property
    def diagnosis(self) -> dict[str, str]:
        """For each culprit, what differs. "Here" is the first side and "there" the second."""
        return {name: self.details.verdicts[name].note for name in self.culprits}

    @property
    def unmatched(self) -> Unmatched:
        """The `first` and the `second` model's layers that were no part of any comparison."""
        return Unmatched(*map(list, self._aggregate.unmatched))

    @property
    def input_count(self) -> int:
        """How many inputs were compared."""
        return self._aggregate.count

    @property
    def worst_input(self) -> str:
        """The file, or the number, of the input on which the outputs differ most."""
        return self._aggregate.worst_input

    @property
    def top1_agreement(self) -> float | None:
        """The share of inputs for which both sides name the same class; None without classes."""
        return self._aggregate.top1

    @property
    def verdict(self) -> str:
        """The result in one line, with its reasons."""
        return f"{self.details.headline}: {self.details.reasons}"

    @functools.cached_property
    def outputs(self) -> pd.DataFrame:
        """A row for each output: its counterpart, any rearrangement, its error and allowance."""
        from nnkit.comparison.export.tables import outputs_of

        return outputs_of(self._aggregate)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each layer of the first model; docs/comparing.md lists the columns.

        `accumulated`, `isolated` and `tolerance` are largest absolute differences, as fractions
        of the largest magnitude in the first side's tensor. For integers they count steps.
        """
        return self.details.table

    @functools.cached_property
    def ranking(self) -> pd.DataFrame:
        """The compared layers by their `effect` on the outputs, the largest first.

        It takes a partial NumPy run for each layer that has an error, on `worst_input`.
        """
        self.details.effects.measure()
        columns = ["layer", "op", "effect", "mean_sqnr", "sqnr", "steps", "worst_input", "note"]
        return self.details.ranking()[[*columns, "module", "node"]]

    def tensors(self, layer: str, isolated: bool = False) -> tuple[Array, Array]:
        """A layer's output on both sides, in the first one's layout and quantization.

        With `isolated`, both sides were given the same inputs to that layer. Of several inputs,
        they are of the one on which that kind of error was largest.
        """
        evidence = (verdict := self._verdict_on(layer)).evidence
        reading = evidence and (evidence.isolated if isolated else evidence.free)
        drifts = (x.accumulated for x in self._aggregate.layers if not isolated)
        reading = next((x.reading for x in drifts if x and x.name == verdict.name), reading)
        if not reading or not reading.fits:
            raise InputError(f"the layer {layer!r} has no pair of tensors: {verdict.note}")
        return reading.first.copy(), reading.pair.as_first(reading.second).copy()

    def assert_ok(self) -> None:
        """For a test: raise an AssertionError that says what differs, unless the report is ok."""
        __tracebackhide__ = True
        if not self.ok:
            findings = self.details.explanations()
            heading = f"{' against '.join(self.sides)}: {self.verdict}"
            raise AssertionError("\n".join([heading, *findings[:_MAX_EXPLAINED]]))

    def plot(self, ax: Axes | None = None) -> Figure:
        """Both errors and the tolerance for each layer, with the culprits marked."""
        from nnkit.comparison.export.plotting import plot_errors

        return plot_errors(self.details.in_fractions(), " against ".join(self.sides), ax)

    def view(self) -> ReportWidget:
        """The widget that a notebook shows, whose selection Python can read, set and observe."""
        from nnkit import widgets

        return widgets.ReportWidget(self)

    def save(self, path: PathLike) -> None:
        """Write a self-contained .html page, the table as .csv, or the whole report as .json."""
        from nnkit.comparison.export import tables

        match Path(path).suffix.lower():
            case ".html":
                from nnkit import widgets

                data = widgets.report_page(self).encode()
            case ".csv":
                data = tables.to_csv(self.table)
            case ".json":
                summary = {key: getattr(self, key) for key in _SUMMARY}
                summary["unmatched"] = self.unmatched._asdict()
                summary["inputs"] = self.details.inputs
                summary["tolerance"] = {k: x and float(x) for k, x in vars(self.tolerance).items()}
                data = tables.to_json(summary, outputs=self.outputs, layers=self.table)
            case _:
                raise InputError(f"{path} must end in one of {', '.join(REPORT_SUFFIXES)}")
        write_file(path, data)

    def save_reproducer(self, folder: PathLike, layer: str | None = None) -> Path:
        """Write a layer, by default the first culprit, as a small model for each side.

        Beside them go the inputs that each was given, both outputs and a README.
        """
        from nnkit.comparison.export.reproducer import save_reproducer

        if layer is None and not self.culprits:
            raise InputError("there is no culprit to reproduce; name a layer")
        verdict = self._verdict_on(self.culprits[0] if layer is None else layer)
        if verdict.evidence is None:
            raise InputError(f"the layer {layer!r} was not compared: {verdict.note}")
        save_reproducer(verdict, self.sides, self._suffixes, Path(folder))
        return Path(folder)

    def _verdict_on(self, layer: str) -> LayerVerdict:
        verdicts = self.details.verdicts
        verdict = verdicts.get(layer)
        if verdict is None and (tensor := layer_called(self.graph, layer)) != layer:
            value = find_tensor(self.graph, tensor)[0]
            verdict = next((x for x in verdicts.values() if value in x.layer.outputs), None)
        if verdict is None:
            raise InputError(f"the report has no layer {layer!r}; report.table lists them")
        return verdict

    def __repr__(self) -> str:
        return f"<Report of {self.sides[0]} against {self.sides[1]}: {self.verdict}>"

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        return self.view()._repr_mimebundle_()

    def _ipython_display_(self) -> None:
        self.view()._ipython_display_()
