"""A deployment as one page without scripts. It holds no weights, pictures or folder names."""

from __future__ import annotations

import math
import platform
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple

from nnkit.deployment.result import time_text
from nnkit.ir import Value, layers_of
from nnkit.model import Model
from nnkit.quantization.recipe import BITS
from nnkit.render.short_names import short_names
from nnkit.render.text import number_text, own_part
from nnkit.widgets.common import assets

if TYPE_CHECKING:
    from nnkit.deployment.result import Deployment

_RANKED, _MAX_CHANGED, _MAX_NAMES, _NAME_LENGTH = 8, 12, 4, 56
_Z_95 = 1.96
_PACKAGES = {"litert (micro)": "tflite-micro", "litert": "ai-edge-litert", "onnx": "onnxruntime"}


class Figure(NamedTuple):
    title: str
    value: str
    note: str


class Bar(NamedTuple):
    layer: str
    op: str
    share: float
    text: str


def page_of(deployment: Deployment) -> str:
    return assets.html("deployment/templates/page.html", **_content(deployment))


def fragment_of(deployment: Deployment) -> str:
    return assets.html("deployment/templates/content.html", **_content(deployment))


def _content(x: Deployment) -> dict[str, Any]:
    models, labels = (x.source, x.written), dict(enumerate(x.source.labels))
    ends = zip(*((*model.inputs, *model.outputs) for model in models), strict=True)
    return {
        "x": x,
        "checks": list(x.checks.itertuples()),
        "figures": list(_figures(x)),
        "costs": _accuracy_bars(x),
        "work": _work_bars(x.source),
        "short": _shown_names(x.source),
        "ends": [(new.name, _type_text(old), _type_text(new)) for old, new in ends],
        "input_count": len(x.source.inputs),
        "ops": [
            Counter(y.op for y in layers_of(m.graph)).most_common() for m in (x.source, x.written)
        ],
        "wider": x.report.wider_groups(),
        "most_names": _MAX_NAMES,
        "changed": [
            (row[0], *(labels.get(answer, f"class {answer}") for answer in row[1:]))
            for row in x.changed.head(_MAX_CHANGED).itertuples(index=False)
        ],
        "changed_count": len(x.changed),
        "preprocess": _preprocessing_text(x.preprocess),
        "software": _software(x.runtime),
    }


def _shown_names(model: Model) -> dict[str, str]:
    """A layer's module says more than a name such as getitem_3, so it is shown first."""
    full = {
        x.name: f"{x.source.module} ({own_part(x.name)})"
        if x.source.module and "/" not in x.name
        else x.name
        for x in layers_of(model.graph)
    }
    short = short_names(full.values(), _NAME_LENGTH)
    return {name: short[text] for name, text in full.items()}


def _figures(x: Deployment) -> Iterator[Figure]:
    report = x.report
    after, before, what = x.file_bytes, x.float_bytes, "the float file has"
    if before is None:
        before, what = report.float_bytes, "the float weights have"
    yield Figure("Size", number_text(after, "B"), f"{what} {number_text(before, 'B')}")
    if x.ram:
        yield Figure("RAM", number_text(x.ram, "B"), "estimated, for the arena")
    if report.agreement is not None:
        low, high = _wilson_interval(report.agreement, report.held_out_count)
        note = f"of {report.held_out_count} inputs; likely {low:.0%} to {high:.0%}"
        yield Figure("Same answer as in float", f"{report.agreement:.1%}", note)
    if report.error is not None:
        yield Figure("Error of the outputs", f"{report.error:.1%}", "root mean square, relative")
    if x.seconds is not None:
        note = "the float model was not timed"
        if x.float_seconds:
            note = f"the float model takes {time_text(x.float_seconds)}"
        yield Figure("Time on this computer", time_text(x.seconds), note)


def _wilson_interval(share: float, count: int) -> tuple[float, float]:
    weight = _Z_95**2 / count
    spread = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = ((share + weight / 2 + sign * spread) / (1 + weight) for sign in (-1, 1))
    return max(low, 0), min(high, 1)


def _accuracy_bars(x: Deployment) -> list[Bar]:
    if x.report.recipe["precision"] not in BITS:
        return []
    rows = x.sensitivity.head(_RANKED).to_dict("records")
    return [Bar(y["layer"], y["op"], y["share"], f"{y['error']:.1%}") for y in rows]


def _work_bars(source: Model) -> list[Bar]:
    table = source.summary().dropna(subset="macs")
    total = sum(table["macs"].tolist())
    rows = table[table["macs"] > 0].nlargest(_RANKED, "macs").to_dict("records")
    return [Bar(y["layer"], y["op"], y["macs"] / total, number_text(y["macs"])) for y in rows]


def _type_text(value: Value) -> str:
    """With all that an app needs to convert its numbers."""
    dims = (str(dim) if isinstance(dim, int) else "any" for dim in value.shape)
    plain = f"{value.dtype.name}[{', '.join(dims)}]"
    if not value.quant or value.quant.axis is not None:
        return plain
    scale, zero_point = value.quant.scale.item(), value.quant.zero_point.item()
    return f"{plain}, scale {scale:.9g}, zero point {zero_point}"


def _preprocessing_text(options: Mapping[str, Any]) -> str:
    given = [
        name if value is True else f"{name} {value}"
        for name, value in options.items()
        if value is not None and value is not False
    ]
    return ", ".join(given)


def _software(runtime: str) -> str:
    packages = ["nnkit", *[y for x, y in _PACKAGES.items() if runtime.startswith(x)][:1]]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    return f"{versions}, on {platform.system()} {platform.machine()}"
