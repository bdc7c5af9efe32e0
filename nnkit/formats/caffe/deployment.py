"""Reducing a training or deploy definition to its inference layers, with unique tensor names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nnkit.formats.caffe.inputs import is_source, preprocessing
from nnkit.formats.caffe.records import Layer, Params
from nnkit.formats.caffe.sharing import SHARED, with_shared_changes
from nnkit.formats.custom import CONVERTERS
from nnkit.formats.names import Names
from nnkit.ops.base import require

_PREDICTORS = {"SoftmaxWithLoss": "Softmax", "SigmoidCrossEntropyLoss": "Sigmoid"}
# Layers that only judge or store results, with the number of bottoms that hold predictions.
# Losses and accuracies that are not listed have one.
_JUDGES = {
    "ContrastiveLoss": 2,
    "DetectionEvaluate": 1,
    "HDF5Output": 1,
    "MultiBoxLoss": 3,
    "Silence": 0,
}


@dataclass(frozen=True)
class Deployment:
    layers: list[Layer]
    inputs: list[str]
    """The tops of input and data layers that are needed."""
    outputs: list[str]
    notes: list[str]


def deployed(layers: Sequence[Layer], state: Params, is_binary: bool) -> Deployment:
    active = _in_test_phase(layers, state, is_binary)
    notes = _dropped("outside the TEST phase", [x.name for x in layers if x not in active])
    named = list(_uniquely_named(list(with_shared_changes(list(_without_added_splits(active))))))
    used = {name for layer in named for name in _read_by(layer)}

    working: list[Layer] = []
    predictions: set[str] = set()
    judges: list[str] = []
    for layer in named:
        is_ours = ("caffe", layer.type) not in CONVERTERS
        if is_ours and layer.type in _PREDICTORS:
            working.append(_as_predictor(layer))
            predictions.update(working[-1].tops)
            notes.append(f"The loss {layer.name!r} became a {working[-1].type}.")
        elif is_ours and _is_judge(layer):
            predictions.update(layer.bottoms[: _JUDGES.get(layer.type, 1)])
            judges.append(layer.name)
        else:
            require(layer.tops, f"{layer} has no top")
            working.append(layer)

    # What only dropped layers use goes too: labels, and whatever prepares them.
    needed: set[str] = set()
    passed_on: set[str] = set()
    outputs: list[str] = []
    kept: list[Layer] = []
    made = {top for layer in working for top in layer.tops}
    for layer in reversed(working):
        if not made.issuperset(layer.bottoms):
            judges.append(layer.name)
            continue
        ends = [t for t in layer.tops if t not in needed and (t in predictions or t not in used)]
        if not is_source(layer):
            outputs[:0] = ends
        if layer.type == "Input" or not is_source(layer):
            needed.update(ends)
        if needed.intersection(layer.tops) or passed_on.intersection(layer.tops):
            needed.update(_read_by(layer))
            passed_on.update(layer.bottoms)
            kept.insert(0, layer)
        elif not is_source(layer):
            judges.append(layer.name)
    require(outputs, "it has no layer that computes anything")

    fed = [top for layer in working if is_source(layer) for top in layer.tops]
    notes += _dropped("as they serve only training or testing", judges)
    notes += _dropped("as labels", [top for top in fed if top not in needed])
    notes += [_data_note(x) for x in kept if is_source(x) and x.type not in ("Input", "DummyData")]
    return Deployment(kept, [top for top in fed if top in needed], outputs, notes)


def _read_by(layer: Layer) -> Sequence[str]:
    """A blob that only passes a change of its data on is still an output."""
    return layer.bottoms[:1] if layer.type == SHARED else layer.bottoms


def _is_judge(layer: Layer) -> bool:
    if layer.type == "Python":
        return any(layer.fields.get("loss_weight", ()))
    return layer.type in _JUDGES or "Loss" in layer.type or layer.type.endswith("Accuracy")


def _dropped(why: str, names: Sequence[str]) -> list[str]:
    return [f"Dropped {why}: {', '.join(map(repr, names))}."] if names else []


def _data_note(layer: Layer) -> str:
    steps = ", then ".join(preprocessing(layer))
    return f"The data {layer} became an input" + (f"; first {steps}." if steps else ".")


def _as_predictor(loss: Layer) -> Layer:
    """A second top, where there is one, holds the probabilities."""
    return replace(loss, type=_PREDICTORS[loss.type], bottoms=loss.bottoms[:1], tops=loss.tops[-1:])


def _in_test_phase(layers: Sequence[Layer], state: Params, is_binary: bool) -> list[Layer]:
    def in_phase(phase: str) -> list[Layer]:
        return [layer for layer in layers if _is_included(layer, phase, state)]

    training, testing = in_phase("TRAIN"), in_phase("TEST")
    if is_binary and len(training) == len(layers):
        return training  # a snapshot holds only the layers that were trained
    made = {top for layer in testing for top in layer.tops}
    lacking = {bottom for layer in testing for bottom in layer.bottoms} - made
    stand_ins = [x for x in training if is_source(x) and lacking.intersection(x.tops)]
    return stand_ins + testing


def _is_included(layer: Layer, phase: str, state: Params) -> bool:
    def holds(rule: Params) -> bool:
        return (
            ("phase" not in rule or rule.phase == phase)
            and ("min_level" not in rule or rule.min_level <= state.level)
            and ("max_level" not in rule or rule.max_level >= state.level)
            and set(state.stage).issuperset(rule.stage)
            and set(state.stage).isdisjoint(rule.not_stage)
        )

    p = Params("Layer", layer.fields)
    require(not (p.include and p.exclude), f"{layer} has both include and exclude rules")
    return any(map(holds, p.include)) if p.include else not any(map(holds, p.exclude))


def _without_added_splits(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Caffe saves a net with a Split after each blob that has several users."""
    originals: dict[str, str] = {}
    rewritten = {top for layer in layers for top in layer.tops if top in layer.bottoms}
    for layer in layers:
        layer = replace(layer, bottoms=tuple(originals.get(name, name) for name in layer.bottoms))
        is_added = layer.type == "Split" and layer.name.endswith("_split")
        if is_added and len(layer.bottoms) == 1 and rewritten.isdisjoint(layer.tops):
            copies = [top for top in layer.tops if top.startswith(f"{layer.name}_")]
            if len(copies) == len(layer.tops):
                originals |= dict.fromkeys(copies, layer.bottoms[0])
                continue
        yield layer


def _uniquely_named(layers: Sequence[Layer]) -> Iterator[Layer]:
    """A blob's name goes to the input or else its last writer; the others are `blob@layer`."""
    owners = {top: layer for layer in layers for top in layer.tops}
    owners |= {top: layer for layer in layers if is_source(layer) for top in layer.tops}
    fresh = Names(owners).fresh
    current: dict[str, str] = {}
    for layer in layers:
        for name in layer.bottoms:
            require(name in current, f"{layer} uses {name!r}, which no earlier layer computes")
        bottoms = tuple(current[name] for name in layer.bottoms)
        require(len(set(layer.tops)) == len(layer.tops), f"{layer} lists one top twice")
        for top in layer.tops:
            is_in_place = top in layer.bottoms
            require(is_in_place or top not in current, f"{layer} computes {top!r} a second time")
            current[top] = top if owners[top] is layer else fresh(f"{top}@{layer.name}")
        tops = tuple(current[top] for top in layer.tops)
        if not tops and layer.type in _PREDICTORS:  # a loss needs no top
            tops = (fresh(layer.name or "loss"),)
        yield replace(layer, bottoms=bottoms, tops=tops)
