"""Upgrading V0 and V1 nets, and inputs declared outside layers, to the current format."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nnkit.formats.caffe.parsing import Fields
from nnkit.formats.caffe.records import Layer
from nnkit.formats.caffe.schema import ENUMS, MESSAGES
from nnkit.ops.base import require

_V1_TYPES = {word: word.title().replace("_", "") for word in ENUMS["V1Type"]} | {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
_V0_TYPES = {word.lower(): type_ for word, type_ in _V1_TYPES.items()} | {
    "conv": "Convolution",
    "images": "ImageData",
    "innerproduct": "InnerProduct",
    "pool": "Pooling",
}
# V0 has all parameters side by side. This is the message that they belong in.
_V0_MESSAGES = {
    "Concat": "concat_param",
    "Convolution": "convolution_param",
    "Data": "transform_param",
    "Dropout": "dropout_param",
    "Im2col": "convolution_param",
    "ImageData": "transform_param",
    "InnerProduct": "inner_product_param",
    "LRN": "lrn_param",
    "Pooling": "pooling_param",
    "WindowData": "transform_param",
}
_V0_NAMES = {
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
}
_SOLVER_SETTINGS = ("blobs_lr", "weight_decay", "blob_share_mode")


def layers_in(net: Fields) -> list[Layer]:
    require(not ("layer" in net and "layers" in net), "it mixes 'layer' and the older 'layers'")
    listed = net.get("layer") or map(_from_v1, net.get("layers", ()))
    return list(_without_padding_layers([*_declared_inputs(net), *map(_record, listed)]))


def _record(fields: Fields) -> Layer:
    bottoms, tops = (tuple(fields.get(side, ())) for side in ("bottom", "top"))
    return Layer(fields.get("name", ""), fields.get("type", ""), bottoms, tops, fields)


def _declared_inputs(net: Fields) -> Iterator[Layer]:
    names, dims, shapes = (net.get(key, []) for key in ("input", "input_dim", "input_shape"))
    require(not (dims and shapes), "it has both input_dim and input_shape")
    require(
        len(dims) in (0, 4 * len(names)),
        f"it has {len(dims)} input_dim for {len(names)} inputs, but each input needs four",
    )
    shapes = shapes or [{"dim": dims[start : start + 4]} for start in range(0, len(dims), 4)]
    if names:
        yield Layer("input", "Input", (), tuple(names), {"input_param": {"shape": shapes}})


def _from_v1(old: Fields) -> Fields:
    fields = {name: value for name, value in old.items() if name not in _SOLVER_SETTINGS}
    if "layer" in fields:
        return _from_v0(fields.pop("layer")) | fields
    # In binary, a type that a fork has added is an unknown field.
    word = fields.get("type") or f"type {fields.pop('field 5', 0)}"
    sharing = [{"name": name} for name in fields.get("param", ())]
    return fields | {"type": _V1_TYPES.get(word, word), "param": sharing}


def _from_v0(old: Fields) -> Fields:
    word: str = old.get("type", "")
    type_ = _V0_TYPES.get(word, word)
    message = _V0_MESSAGES.get(type_, "")
    fields: Fields = {}
    for old_name, value in old.items():
        name = _V0_NAMES.get(old_name, old_name)
        if old_name in MESSAGES["V0Layer"] and (field := MESSAGES.get(message, {}).get(name)):
            fields.setdefault(message, {})[name] = [value] if field.repeats else value
        elif name not in _SOLVER_SETTINGS:
            fields[name] = value
    return fields | {"type": type_}


def _without_padding_layers(layers: list[Layer]) -> Iterator[Layer]:
    """V0's padding layer is the `pad` of the convolutions and pools that follow it."""
    paddings: dict[str, Layer] = {}
    for layer in layers:
        if layer.type == "padding" and len(layer.bottoms) == len(layer.tops) == 1:
            paddings[layer.tops[0]] = layer
            continue
        for padding in filter(None, map(paddings.get, layer.bottoms)):
            fits = layer.type in ("Convolution", "Pooling") and len(layer.bottoms) == 1
            require(fits, f"{layer} follows {padding}, as only a convolution or a pool may")
            message, pad = _V0_MESSAGES[layer.type], padding.fields.get("pad", 0)
            pad = [pad] if MESSAGES[message]["pad"].repeats else pad
            fields = layer.fields | {message: layer.fields.get(message, {}) | {"pad": pad}}
            layer = replace(layer, bottoms=padding.bottoms, fields=fields)
        for top in layer.tops:
            paddings.pop(top, None)
        yield layer
