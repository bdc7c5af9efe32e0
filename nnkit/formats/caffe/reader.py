"""Building a Module from a prototxt, a caffemodel or both."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nnkit.errors import FileError, InputError
from nnkit.files import read_file
from nnkit.formats.caffe.deployment import deployed
from nnkit.formats.caffe.network import NetworkReader
from nnkit.formats.caffe.parsing import Fields, parse_binary, parse_text
from nnkit.formats.caffe.records import Layer, Params
from nnkit.formats.caffe.schema import MESSAGES
from nnkit.formats.caffe.upgrading import layers_in
from nnkit.formats.caffe.weights import Weights
from nnkit.formats.lookalikes import lookalike
from nnkit.formats.options import ReadOptions
from nnkit.ir import Module
from nnkit.ops.base import require
from nnkit.settings import beyond, limits

_NO_WEIGHTS = (
    "it has no weights; give its .caffemodel with weights= or --weights, "
    "or ask for untrained ones with seed= or --seed"
)


def read(data: bytes, path: Path, options: ReadOptions) -> Module:
    _check_options(path, options)
    stored: list[Layer] | None = None
    is_binary = False
    if path.suffix.lower() == ".prototxt":
        net = parse_text(data)
        other = options.weights or (_sibling(path, ".caffemodel") if options.seed is None else None)
        if other:
            stored = layers_in(_parse_other(other, _parse_weights))
    elif other := _sibling(path, ".prototxt"):
        net, stored = _parse_other(other, parse_text), layers_in(_parse_weights(data))
    else:
        net, stored, is_binary = parse_binary(data), [], True

    require(
        "layer" in net or "layers" in net,
        "it has no layers" + ("; it is a solver's settings" if "base_lr" in net else ""),
    )
    count = len(net.get("layer") or net.get("layers") or ())
    require(count <= limits.ops, f"it has {count:,} layers, {beyond('ops')}")
    notes = [f"The Caffe net {net['name']!r}."] if net.get("name") else []
    notes += [f"Read with {other.name}."] if other else []
    notes += _ignored_settings(net)
    deployment = deployed(layers_in(net), Params("Net", net).state, is_binary)
    weights = Weights(deployment.layers, stored, options.seed)
    network = NetworkReader(path.name, deployment, weights, is_binary)
    graph = network.read(options.shapes)
    notes += deployment.notes + network.notes
    if weights.are_missing:
        graph.missing_weights = _NO_WEIGHTS
    if weights.are_seeded:
        notes.append(f"It is untrained: its weights come from the seed {options.seed}.")
    files = (other,) if other else ()
    return Module(path.name, {"main": graph}, "main", path, " ".join(notes), files=files)


def _check_options(path: Path, options: ReadOptions) -> None:
    seed = options.seed
    if path.suffix.lower() != ".prototxt" and (options.weights or seed is not None):
        raise InputError("it has weights of its own; only a .prototxt takes weights or a seed")
    if options.weights and seed is not None:
        raise InputError("give either weights or a seed")


def _sibling(path: Path, suffix: str) -> Path | None:
    """The file of the same stem with `suffix`, in capitals or not."""
    candidates = [path.with_suffix(suffix)]
    with suppress(OSError):  # a folder need not let itself be listed
        candidates += sorted(path.parent.iterdir())
    matches = (x for x in candidates if (x.stem, x.suffix.lower()) == (path.stem, suffix))
    return next(filter(Path.is_file, matches), None)


def _parse_weights(data: bytes) -> Fields:
    net = parse_binary(data, "weights")
    if "layer" not in net and "layers" not in net:
        raise FileError("it has no layers, so it is no .caffemodel")
    return net


def _parse_other(path: Path, parse: Callable[[bytes], Fields]) -> Fields:
    data = read_file(path)
    try:
        return parse(data)
    except FileError as error:
        raise FileError(f"{path}: {lookalike(data, path.suffix) or error}") from None


def _ignored_settings(net: Fields) -> list[str]:
    unknown = [name for name in net if name not in MESSAGES["Net"]]
    for name in unknown:
        for value in net[name] if isinstance(net[name], list) else [net[name]]:
            is_layer = isinstance(value, dict) and "top" in value
            require(not is_layer, f"it has {name!r} where 'layer' is meant")
    return [f"Ignored as unknown settings of the net: {', '.join(unknown)}."] if unknown else []
