"""Damaged labels, recipes, tuning caches, dumps, photos and the state that widgets keep."""

import io
import json
import os
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numpy as np
from PIL import Image

import nnkit
from nnkit import edits, passes
from nnkit.backends.external.dumps import read_dump
from nnkit.backends.opencl import cache as kernel_cache
from nnkit.backends.opencl import schedules
from nnkit.data.classes import score_indices
from nnkit.data.images import Preprocessing, read_image
from nnkit.data.labelled import labelled
from nnkit.data.labels import read_labels
from nnkit.plan import CPU_TILING, GPU_TILING, make_plan
from nnkit.quantization.recipe import Recipe
from tests.support.fuzzing import damage

CLASSES = ["cat", "dog", "sea lion"]
INPUTS = np.random.default_rng(0).standard_normal((12, 4, 4, 3), np.float32)
_CLASS_FILES = [
    ("a.txt", "cat\ndog\nsea lion\n"),
    ("a.txt", "0: cat\n1: dog, hound\n2: sea lion\n"),
    ("a.csv", 'index,name\n0,cat\n2,sea lion\n1,"dog, hound"\n'),
    ("a.csv", "Classes;;\n\nid;mid;display_name\n1;/m/1;cat\n2;/m/2;dog\n3;/m/3;sea lion\n"),
    ("a.tsv", "label\tcount\ncat\t1.0\ndog\t20\nsea lion\t3\n"),
]
_TABLES = [
    ("b.csv", "file,label\n0.png,cat\n1.png,dog\nmore/2.png,sea lion\n"),
    ("b.csv", "Test set;;\n;name;class id\n0;0;2\n1;1;1.0\n2;2;0\n"),
    ("b.txt", "0.png 0\n1.png 2\nmore\\2.png 1\n"),
    ("b.txt", "0\n2\n1\n"),
]
_DEVICE = SimpleNamespace(
    name="GPU", max_compute_units=4, platform=SimpleNamespace(name="P"), driver_version="1"
)


@cache
def classifier():
    b, rng = nnkit.Builder(), np.random.default_rng(0)
    x = b.op("Reshape", b.input("x", (1, 4, 4, 3)), np.array([1, 48]), name="flat")
    x = b.op("Relu", b.op("MatMul", x, rng.standard_normal((48, 8), "f"), name="wide"), name="relu")
    return b.build(b.op("MatMul", x, rng.standard_normal((8, 3), "f"), name="scores"))


def _damaged_file(trial, samples):
    name, text = trial.rng.choice(samples)
    if trial.rng.random() < 0.1:
        return trial.file(name, damage.damaged_bytes(trial.rng, text.encode()))
    return trial.file(name, damage.damaged_text(trial.rng, text))


def class_names(trial):
    path = _damaged_file(trial, _CLASS_FILES)
    with trial.stage("load"):
        names = read_labels(path, trial.rng.choice([[], [3], [3, 4]]))
    if trial.passed:
        with trial.stage("use"):
            score_indices(["cat", "dog"], names, 3, trial.rng.choice([None, 1]))


def label_table(trial):
    path, photos = _damaged_file(trial, _TABLES), trial.folder / "photos"
    if not photos.exists():
        (photos / "more").mkdir(parents=True)
        for name in ("0.png", "1.png", "more/2.png"):
            (photos / name).touch()
    with trial.stage("load"):
        given = labelled(classifier().graph, trial.rng.choice([photos, photos, INPUTS[:3]]), path)
    if trial.passed and given.labels:
        with trial.stage("use"):
            score_indices(given.labels, CLASSES, 3, None)


@cache
def _quantize(text):
    """Many damaged recipes are read as the same one."""
    nnkit.quantize(classifier(), list(INPUTS[:, None]), recipe=json.loads(text))


def recipe(trial):
    precision, wider = trial.rng.sample(["int8", "int16", "dynamic", "int4_weights"], 2)
    layers = {"wide": wider, "scores": "float32"}
    document = {"version": 1, "precision": precision, "io": False, "layers": layers}
    path = trial.file("recipe.json", damage.damaged_json(trial.rng, document))
    with trial.stage("load"):
        read = Recipe.of(path)
    if trial.passed:
        with trial.stage("use"):
            _quantize(json.dumps(read.as_dict()))


@cache
def _plan(for_cpu, chosen=()):
    tiling = CPU_TILING if for_cpu else GPU_TILING
    return make_plan(
        classifier().graph, {}, type(tiling)(**vars(tiling) | {"schedules": dict(chosen)})
    )


def tuning_cache(trial):
    for_cpu = trial.rng.random() < 0.5
    choices = [choice for stage in _plan(for_cpu).stages for choice in stage.choices]
    chosen = {choice.problem: trial.rng.choice(choice.candidates) for choice in choices}
    with mock.patch.dict(os.environ, NNKIT_CACHE=str(trial.folder)):
        schedules.add_schedules(_DEVICE, for_cpu, chosen)
        [path] = schedules.folder().iterdir()
        path.write_bytes(damage.damaged_json(trial.rng, json.loads(path.read_bytes())))
        with trial.stage("load"):
            read = schedules.read_schedules(_DEVICE, for_cpu)
            schedules.add_schedules(_DEVICE, for_cpu, chosen)
        path.unlink()
    if trial.passed and read:
        with trial.stage("use"):
            _plan(for_cpu, tuple(read.items()))


def kernel_record(trial):
    record = ["0123456789abcdef", {"program.bc": kernel_cache._digest(b"code")}]
    trial.file("program.bc", b"code")
    path = trial.file("record", damage.damaged_json(trial.rng, record))
    with trial.stage("load"):
        kernel_cache._valid_tag(trial.folder, path)


def dump(trial):
    rng, data = trial.rng, io.BytesIO()
    save = rng.choice([np.save, np.savez, np.savez_compressed])
    save(data, INPUTS[0, 0])
    if save is np.save:
        (path := trial.folder / "dump").mkdir(exist_ok=True)
        array, names = data.getvalue(), json.dumps({"0.npy": "wide"}).encode()
        if rng.random() < 0.3:
            names = damage.damaged_json(rng, json.loads(names))
        else:
            array = damage.damaged_bytes(rng, array, range(80))
        trial.file("dump/0.npy", array)
        trial.file("dump/names.json", names)
    else:
        path = trial.file("dump.npz", damage.damaged_bytes(rng, data.getvalue()))
    with trial.stage("load"):
        read_dump(path)


def photo(trial):
    kind, data = trial.rng.choice(["png", "jpeg", "bmp", "gif", "tiff", "webp"]), io.BytesIO()
    Image.fromarray((INPUTS[0] * 50 + 128).astype(np.uint8)).save(data, kind)
    path = trial.file(f"photo.{kind}", damage.damaged_bytes(trial.rng, data.getvalue()))
    with trial.stage("load"):
        read_image(path, classifier().graph, "x", Preprocessing.of({}))


@cache
def _widgets():
    """Each with the state that it keeps."""
    model, inputs = classifier(), list(INPUTS[:, None])
    steps = [
        [passes.simplify, edits.rename("relu", "hidden")],
        [passes.fold_constants(max_growth=100), edits.set_batch(2)],
        [edits.bypass("relu"), edits.add_output("wide")],
        [edits.insert("wide", "Tanh"), edits.set_dtype("x", "float16")],
        [edits.append("scores", "TopK", [2], axis=-1), passes.to_nchw(io=True)],
        [edits.set_input_shape("x", (1, 3, 4, 4)), edits.set_metadata(labels=CLASSES)],
        [edits.replace("relu", "Elu", alpha=0.5), edits.set_attributes("relu", alpha=2.0)],
        [edits.add_preprocessing(mean=[0.5, 0.4, 0.3], std=0.2, channel_axis=3)],
        [passes.cut(outputs=["wide"]), nnkit.quantize],
    ]
    widgets = [nnkit.explore(model, each, inputs=inputs) for each in steps]
    widgets.append(quantization := nnkit.explore_quantization(model, inputs))
    quantization.keep("wide")
    widgets += [model.view("macs"), nnkit.compare(model, model, inputs=inputs).view()]
    return [(widget, json.loads(widget._kept["state"])) for widget in widgets]


def widget_state(trial):
    widget, state = trial.rng.choice(_widgets())
    if "steps" in state and trial.rng.random() < 0.7:
        steps = damage.damaged_json(trial.rng, state["steps"]).decode(errors="replace")
        text = json.dumps(state | {"steps": "STEPS"}).replace('"STEPS"', steps)
    else:
        text = damage.damaged_json(trial.rng, state).decode(errors="replace")
    with trial.stage("load"):
        widget._answer_host({"want": "restore", "state": text})
