"""Damaged models: the sample models, and tiny ones that have nearly every operator between them."""

import inspect
import json
import struct
import warnings
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import text_format
from onnx.backend.test.case.node import collect_testcases

import nnkit
from benchmarks.random_graphs import random_graph
from nnkit.data.feeds import seeded_feeds
from nnkit.data.input_sizes import input_shapes
from nnkit.formats.caffe.schema import net_class
from tests.formats.tflite.reader import test_control as control
from tests.support import recurrent_files as recurrent
from tests.support.caffe_files import caffemodel, declared, layer, noise
from tests.support.expressions import Expression
from tests.support.fuzzing import damage
from tests.support.onnx_damage import damaged
from tests.support.sweeps import elementwise, layers, movement
from tests.support.tflite_files import TFLiteFile, pack, small_network, unpack

ROOT = Path(__file__).parents[3]
SAMPLES = sorted(path for path in (ROOT / "sample_models").glob("digits_*"))
_MOST_ELEMENTS = 1 << 16

_WINDOW = "num_output: 4 kernel_size: 3 pad: 1 stride: 2"
_PRIORS = "prior_box_param { min_size: 2 max_size: 4 aspect_ratio: 2 variance: 0.1 }"
# A layer's type, the name and text of its parameters, and its bottoms and tops.
_CAFFE = [
    ("Convolution", "convolution", f"{_WINDOW} group: 2 dilation: 1"),
    ("Deconvolution", "convolution", _WINDOW),
    ("ConvolutionDepthwise", "convolution", _WINDOW),
    ("Im2col", "convolution", "kernel_size: 2"),
    ("InnerProduct", "inner_product", "num_output: 3"),
    ("Embed", "embed", "num_output: 3 input_dim: 4"),
    ("Concat", "concat", "axis: 1", "data data"),
    ("Slice", "slice", "slice_point: 1", "data", "y z"),
    ("Flatten", "flatten", "axis: 1"),
    ("Reshape", "reshape", "shape { dim: 0 dim: -1 dim: 5 }"),
    ("Crop", "crop", "offset: 0", "data data"),
    ("Tile", "tile", "tiles: 2"),
    ("Permute", "permute", "order: 0 order: 2 order: 3 order: 1"),
    ("ShuffleChannel", "shuffle_channel", "group: 2"),
    ("Scale", "scale", "bias_term: true"),
    ("Bias", "bias", "axis: 0", "data data"),
    ("Eltwise", "eltwise", "coeff: 1 coeff: -1", "data data"),
    ("Reduction", "reduction", "axis: 1"),
    ("ArgMax", "argmax", "top_k: 2 out_max_val: true"),
    ("Pooling", "pooling", "pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    ("Pooling", "pooling", "kernel_h: 2 kernel_w: 3"),
    ("SPP", "spp", "pyramid_height: 2"),
    *((name, "recurrent", "num_output: 2", "data cont") for name in ("LSTM", "RNN")),
    ("ReLU", "relu", "negative_slope: 0.1"),
    ("Clip", "clip", "min: 0 max: 1"),
    *((name, name.lower(), "") for name in "PReLU ELU Swish Threshold Power Exp Log".split()),  # noqa: SIM905
    *((name, name.lower(), "") for name in ("Dropout", "Softmax", "MVN", "LRN")),
    ("BatchNorm", "batch_norm", ""),
    ("Normalize", "norm", "across_spatial: false"),
    ("Upsample", "upsample", "scale: 2"),
    ("Interp", "interp", "zoom_factor: 2"),
]


def _caffe_layer(type_, name, settings, *ports):
    return layer(type_, f"{name}_param {{ {settings} }}", *ports)


@cache
def tiny_prototxts():
    detection = (
        layer("PriorBox", _PRIORS, "data data", "priors")
        + _caffe_layer("InnerProduct", "inner_product", "num_output: 400", "data", "boxes")
        + _caffe_layer("InnerProduct", "inner_product", "num_output: 200", "data", "scores")
        + _caffe_layer(
            "DetectionOutput",
            "detection_output",
            "num_classes: 2 nms_param { top_k: 9 } keep_top_k: 5",
            "boxes scores priors",
        )
    )
    old = 'layers { type: POOLING bottom: "data" top: "y" pooling_param { kernel_size: 2 } }'
    return [
        declared(data=(1, 4, 5, 5), **({"cont": (1, 4)} if "cont" in text else {})) + text
        for text in (*(_caffe_layer(*row) for row in _CAFFE), detection, old)
    ]


@cache
def _tflite_families():
    families = [
        list(family())
        for module in (elementwise, layers, movement)
        for name, family in inspect.getmembers(module, inspect.isgeneratorfunction)
        if not name.startswith("_") and not inspect.signature(family).parameters
    ]
    by_name = {}
    for case in (case for family in families for case in family):
        ops = case if isinstance(case, tuple) else (case,)
        by_name.setdefault(getattr(ops[0], "name", ""), []).append(ops)
    return [cases[:: len(cases) // 20 + 1] for cases in by_name.values()]


@cache
def _expression(ops):
    return Expression(*ops).data


@cache
def _other_tflites():
    cell, steps = recurrent.Cell(projected=3, peepholes=True), (2, 3, 4)
    file, x = control.stateful_file()
    total = control.add(file, x, control.read(file, control.handle(file)))
    control.assign(file, control.handle(file), total)
    files = [file.to_bytes(total), small_network()]
    for weights in ("float32", "int8"):
        new = partial(recurrent.RecurrentFile, weights=weights)
        files += [
            recurrent.lstm(new(), steps, cell),
            recurrent.bidirectional_lstm(new(), steps, cell, cell),
            recurrent.rnn(new(), steps, 3),
            recurrent.svdf(new(), (2, 4), 3, 2, True, rank=2),
        ]
    files.append(recurrent.integer_lstm(recurrent.RecurrentFile(), steps, cell))
    files.append(recurrent.basic_lstm(recurrent.RecurrentFile(), (2, 4), 3))
    file = TFLiteFile()
    x, flag = file.input((2, 3)), file.input((), "bool")
    y = control.branch(file, file, flag, x, lambda g, x: control.add(g, x, x), lambda g, x: x)
    carried = [(y, (2, 3), "float32")]
    files.append(
        file.to_bytes(*control.loop(file, file, carried, lambda g, x: [control.add(g, x, x)], 3))
    )
    return [*files, (ROOT / "tests/compatibility/provenance_1.tflite").read_bytes()]


@cache
def _onnx_cases():
    """ONNX's own test cases of one node, by operator, with their inputs."""
    by_op = {}
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases():
            graph, [(arrays, _), *_] = case.model.graph, case.data_sets
            are_plain = all(
                isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" and x.size < 5000
                for x in arrays
            )
            if len(graph.node) == 1 and not graph.node[0].domain and are_plain:
                feeds = {x.name: np.asarray(a) for x, a in zip(graph.input, arrays, strict=True)}
                by_op.setdefault(graph.node[0].op_type, []).append((case.model, feeds))
    return [by_op[op] for op in sorted(by_op)]


@cache
def _structure_of(path):
    """The offsets of all bytes but those of weights, to which damage does little."""
    data = path.read_bytes()
    is_structure = np.ones(len(data), bool)
    for value in nnkit.load(path).graph.values:
        if value.data is not None and value.data.nbytes > 32:
            weights = value.data.ravel("K").tobytes()
            if (start := data.find(weights)) >= 0:
                is_structure[start : start + len(weights)] = False
    return np.flatnonzero(is_structure).tolist()


def _damaged_tflite(rng, data, offsets=None):
    while rng.random() < 0.6:
        damage.damage_flatbuffer(rng, model := unpack(data))
        with suppress(
            TypeError, OverflowError, struct.error
        ):  # a number is too large for its field
            return pack(model)
    return damage.damaged_bytes(rng, data, offsets)


def _damaged_protobuf(rng, kind, data, offsets=None):
    if rng.random() < 0.3:
        return damage.damaged_bytes(rng, data, offsets)
    damage.damage_protobuf(rng, message := kind.FromString(data))
    return message.SerializeToString()


def _damaged_prototxt(rng, text):
    if rng.random() < 0.4:
        return damage.damaged_text(rng, text)
    net = text_format.Parse(text, net_class("text")())
    damage.damage_protobuf(rng, rng.choice([net, rng.choice([*net.layer, *net.layers])]))
    return text_format.MessageToString(net).encode()


def use(trial, path, feeds=None, **options):
    """Load it, and then view, run and save whatever has loaded."""
    with trial.stage("load"):
        model = nnkit.load(path, **options)
    if not trial.passed:
        return
    with trial.stage("view"):
        model.view().close()
    with trial.stage("run"):
        if feeds is None:
            shapes = next(iter(input_shapes(model.graph)), {})
            if any(np.prod(shape, dtype=float) > _MOST_ELEMENTS for shape in shapes.values()):
                raise nnkit.InputError("a user would have to make such an input")
            feeds = seeded_feeds(model.graph, 0)
        has_free_rank = any(node.op == "SqueezeAll" for node in model.graph.nodes)
        for name, array in model.run(feeds).items():
            stated = model.graph.value(name).type
            assert stated.dtype == array.dtype, (stated, array.dtype)
            assert has_free_rank or stated.admits(array.shape), (stated, array.shape)
    for suffix in ("onnx", "tflite"):
        with trial.stage(f"save {suffix}"):
            model.save(trial.folder / f"saved.{suffix}")


def sample_model(trial):
    rng = trial.rng
    source = rng.choice(SAMPLES)
    data, options = source.read_bytes(), {}
    if source.suffix == ".prototxt":
        data = _damaged_prototxt(rng, data.decode())
        options = {"weights": source.with_suffix(".caffemodel")}
    elif source.suffix == ".tflite":
        data = _damaged_tflite(rng, data, _structure_of(source))
    elif source.suffix == ".onnx":
        data = _damaged_protobuf(rng, onnx.ModelProto, data, _structure_of(source))
    else:
        data = _damaged_protobuf(rng, net_class("binary"), data, _structure_of(source))
    use(trial, trial.file(f"sample{source.suffix}", data), **options)


def tiny_tflite(trial):
    rng = trial.rng
    if rng.random() < 0.04:
        data = rng.choice(_other_tflites())
    else:
        data = _expression(rng.choice(rng.choice(_tflite_families())))
    use(trial, trial.file("tiny.tflite", _damaged_tflite(rng, data)))


def tiny_onnx(trial):
    rng = trial.rng
    proto, feeds = rng.choice(rng.choice(_onnx_cases()))
    if rng.random() < 0.5:
        proto, feeds = damaged(rng, proto, feeds)
        data = proto.SerializeToString()
    else:
        data = _damaged_protobuf(rng, onnx.ModelProto, proto.SerializeToString())
    use(trial, trial.file("tiny.onnx", data), feeds)


def random_onnx(trial):
    data = random_graph(trial.rng.randrange(1000)).model.SerializeToString()
    use(trial, trial.file("random.onnx", _damaged_protobuf(trial.rng, onnx.ModelProto, data)))


def tiny_caffe(trial):
    rng = trial.rng
    if rng.random() < 0.85:
        text = _damaged_prototxt(rng, rng.choice(tiny_prototxts()))
        return use(trial, trial.file("tiny.prototxt", text), seed=0)
    weights = caffemodel(y=[noise(4, 2, 3, 3), noise(4)])
    path = trial.file("weights.caffemodel", _damaged_protobuf(rng, net_class("binary"), weights))
    return use(trial, trial.file("tiny.prototxt", tiny_prototxts()[0].encode()), weights=path)


def provenance(trial):
    proto = onnx.load(ROOT / "tests/compatibility/provenance_1.onnx")
    [entry] = (each for each in proto.metadata_props if "provenance" in each.key)
    entry.value = damage.damaged_json(trial.rng, json.loads(entry.value)).decode(errors="replace")
    use(trial, trial.file("provenance.onnx", proto.SerializeToString()))
