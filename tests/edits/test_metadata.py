"""TFLite metadata, judged by MediaPipe's tasks, and labels as people save them."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnkit
from nnkit import edits, passes
from nnkit.formats.tflite import metadata_schema as schema
from tests.support.saved import run_saved

LABELS = ["cat", "Jack Russell, rough", "chèvre"]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DESCRIBED = edits.set_metadata(labels=LABELS, mean=0.4, std=0.25)


def classifier():
    b = nnkit.Builder()
    weights = np.random.default_rng(0).normal(0, 0.05, (3, 8, 8, 3)).astype(np.float32)
    y = b.op("Conv", b.input("x", (1, 8, 8, 3)), weights, channels_last=True)
    return b.build(b.op("Softmax", b.op("Reshape", y, [1, 3]), name="y"))


def entries(model, side):
    return schema.unpacked(model.metadata[schema.KEY])["subgraph_metadata"][0][
        f"{side}_tensor_metadata"
    ]


@pytest.fixture
def google(tmp_path):
    if not (python := os.environ.get("NNKIT_MEDIAPIPE_PYTHON")):
        pytest.skip("NNKIT_MEDIAPIPE_PYTHON does not name a Python that has mediapipe")

    def read(task, picture, models):
        files = [tmp_path / f"{number}.tflite" for number in range(len(models))]
        for model, file in zip(models, files, strict=True):
            model.save(file)
        script = Path(__file__).with_name("google_reader.py")
        return json.loads(subprocess.check_output([python, "-I", script, task, picture, *files]))

    return read


def test_mediapipe_normalizes_once_and_names_the_classes(google, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).save(picture := tmp_path / "picture.png")
    model, feeds = classifier(), {"x": ((pixels[None] / 255 - 0.4) / 0.25).astype(np.float32)}
    expected = dict(zip(LABELS, run_saved(model, feeds)[0][0].tolist(), strict=True))
    labelled = edits.set_metadata(labels=LABELS)
    logits = model.apply(passes.cut(outputs=[model.graph.producer("y").inputs[0]]), DESCRIBED)
    head = model.apply(passes.cut(inputs=[logits.outputs[0].name]), labelled)
    models = [
        model.apply(DESCRIBED),
        model.apply(DESCRIBED, edits.add_preprocessing()),
        model.apply(DESCRIBED, edits.add_preprocessing(dtype="float32")),
        model.apply(edits.add_preprocessing(mean=0.4, std=0.25, dtype="float32"), labelled),
        model.apply(
            passes.to_nchw(io=True),
            edits.add_preprocessing(mean=0.4, std=0.25, layout="nhwc"),
            labelled,
        ),
        logits.apply(edits.append(logits.outputs[0].name, "Softmax")),
        logits.apply(edits.chain(head)),
    ]
    for result in google("ImageClassifier", picture, models):
        assert result == pytest.approx(expected, abs=1e-4)


def test_mediapipe_detects_as_with_the_publishers_metadata(google, corpus):
    model = nnkit.load(corpus / "tflite/ssd_mobilenet_v1_quant.tflite")
    bare = nnkit.Model(dataclasses.replace(model.module, metadata={}, attachments={}, labels=()))
    ours = bare.apply(edits.set_metadata(labels=model.labels, range=(-1, 1)))
    theirs, found = google("ObjectDetector", corpus / "photos/cat.jpg", [model, ours])
    assert found == theirs
    assert found[0][0] == "cat"


@pytest.mark.parametrize("name", ["deeplabv3", "ssd_mobilenet_v1_quant"])
def test_what_is_not_given_stays(corpus, name):
    model = nnkit.load(corpus / f"tflite/{name}.tflite")
    edited = model.apply(edits.set_metadata(author="someone"))
    before, after = (schema.unpacked(each.metadata[schema.KEY]) for each in (model, edited))
    assert after == {**before, "author": "someone"}
    assert (edited.labels, dict(edited.attachments)) == (model.labels, dict(model.attachments))


def test_the_metadata_survives_a_file_and_follows_edits(tmp_path):
    with pytest.warns(UserWarning, match="MediaPipe"):
        model = classifier().apply(edits.set_metadata(labels=LABELS, mean=MEAN, std=STD))
    model.save(path := tmp_path / "model.tflite")
    model = nnkit.load(path)
    assert model.labels == LABELS
    options = entries(model, "input")[0]["process_units"][0]["options"][1]
    np.testing.assert_allclose([options["mean"], options["std"]], 255 * np.array([MEAN, STD]), 1e-6)
    edited = model.apply(
        edits.add_preprocessing(), edits.set_batch(2), edits.append("y", "TopK", 2)
    )
    assert entries(edited, "input")[0]["process_units"][0]["options"][1] == {
        "mean": [0],
        "std": [1],
    }
    assert entries(edited, "output")[1]["associated_files"][0]["type"] == schema.VALUE_LABELS
    assert edited.labels == LABELS
    mixed = model.apply(edits.append("y", "Gather", [2, 1, 0], axis=1))
    assert (mixed.labels, dict(mixed.attachments)) == ([], {})


def test_an_onnx_model_with_metadata_still_saves_as_onnx(tmp_path):
    classifier().save(path := tmp_path / "model.onnx")
    nnkit.load(path).apply(DESCRIBED).save(other := tmp_path / "other.onnx")
    assert schema.KEY not in nnkit.load(other).metadata


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (
            [edits.add_preprocessing(range=(0, 1), dtype="float32"), DESCRIBED],
            "normalizes 'x' itself",
        ),
        ([DESCRIBED, edits.set_dtype("x", "uint8")], "use add_preprocessing"),
        ([DESCRIBED, edits.set_dtype("x", "uint8", scale=0.1)], "use add_preprocessing"),
        ([passes.to_nchw(io=True), DESCRIBED], "channels last"),
        (
            [edits.set_metadata(labels=LABELS[:2])],
            "2 labels, but 'y' has 3 classes; is a background",
        ),
        ([edits.set_metadata(labels=["a", "b\nc", "d"])], "one line"),
    ],
)
def test_metadata_that_would_mislead_is_refused(steps, message):
    with pytest.raises(nnkit.InputError, match=message):
        classifier().apply(*steps)


def labels_from(tmp_path, name, text, **options):
    (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return classifier().apply(edits.set_metadata(labels=path, **options)).labels


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "cat\nJack Russell, rough\nchèvre"),
        ("a.txt", "\ufeffcat \r\n\r\nJack Russell, rough\r\nchèvre\r\n\r\n"),
        ("a.txt", "0 cat\n2  chèvre\n1 Jack Russell, rough\n"),
        ("a.txt", "cat\nJack Russell, rough\nche\u0300vre"),
        ("a.names", "1: cat\n2: Jack Russell, rough\n3: chèvre\n"),
        ("a.csv", 'label\ncat\n"Jack Russell, rough"\nchèvre\n'),
        (
            "a.csv",
            'index,mid,display_name\n0,/m/1,cat\n1,/m/2,"Jack Russell, rough"\n2,/m/3,chèvre',
        ),
        ("a.CSV", "My classes;\n;\nName;ID\nchèvre;2\ncat;0\nJack Russell, rough;1\n;\n"),
        ("a.tsv", "0\tcat\n1\tJack Russell, rough\n2\tchèvre\n"),
    ],
)
def test_labels_as_people_save_them(tmp_path, name, text):
    assert labels_from(tmp_path, name, text) == LABELS


def test_labels_that_look_like_something_else(tmp_path):
    assert labels_from(tmp_path, "a.txt", "a\nname\n2 cents\n") == ["a", "name", "2 cents"]
    assert labels_from(tmp_path, "a.txt", "1 star\n2 stars\n3 stars")[2] == "3 stars"
    assert labels_from(tmp_path, "a.csv", "label\na;\nb, c\nd") == ["a;", "b, c", "d"]
    assert labels_from(tmp_path, "a.csv", "2\n0\n1\n") == ["2", "0", "1"]
    assert labels_from(tmp_path, "a.csv", "en,de\na,x\nb,y\nc,z", column="de") == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "en,de\na,x\nb,y\nc,z", "column="),
        ("a.csv", "id,name\n0,a\n1,b\n3,c", "skips or repeats"),
        ("a.csv", "label\na\nb", "a label is missing"),
        ("a.csv", "id,name\n0,a\n1,b, c\n2,d", "in quotes"),
        ("a.csv", "id,name\n0,\n1,\n2,", "number 1 is empty"),
        ("a.txt", "a\n\nc", "line 2 is empty"),
        ("a.txt", "background\na\nb\nc", "4 labels"),
        ("a.txt", "a\nb\nc".encode("utf-16"), "UTF-8"),
    ],
)
def test_ambiguous_labels_are_refused(tmp_path, name, text, message):
    with pytest.raises(nnkit.NNKitError, match=message):
        labels_from(tmp_path, name, text)
