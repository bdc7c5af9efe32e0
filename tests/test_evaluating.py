"""Accuracy against labels, however the inputs and labels are given."""

import json
import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nnkit
from nnkit.cli import main
from tests.support.saved import SAMPLES

DIGITS = np.load(SAMPLES / "digits.npz")
IMAGES, LABELS = DIGITS["images"], DIGITS["labels"]
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
MODEL_FILE = SAMPLES / "digits_mobilenet.tflite"
MODEL = nnkit.load(MODEL_FILE)
UNIT = {"range": (0, 1)}


def echo(classes, batch=1):
    """A classifier whose scores are its input."""
    b = nnkit.Builder()
    return b.build(b.op("Abs", b.input("x", (batch, classes))))


def answering(classes, answers):
    return np.eye(classes, dtype=np.float32)[answers]


@pytest.fixture
def photos(tmp_path):
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (folder := tmp_path / "photos" / WORDS[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(image[..., 0] * 255)).save(folder / f"p{number}.png")
    return tmp_path / "photos"


def test_a_model_from_tf2onnx_takes_grey_images(photos):
    model = nnkit.load(SAMPLES / "digits_mobilenet.onnx")
    assert nnkit.evaluate(model, photos, classes=WORDS, preprocess=UNIT).top1 == 1


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_rows_are_those_of_onnxruntime(backend):
    images = np.random.default_rng(0).random((70, 1, 8, 8), np.float32)
    labels = np.arange(70) % 10
    [logits] = onnxruntime.InferenceSession(SAMPLES / "digits_vit.onnx").run(
        None, {"image": images}
    )
    order = np.argsort(-logits)
    result = nnkit.evaluate(
        nnkit.load(SAMPLES / "digits_vit.onnx"), images, labels, backend=backend
    )
    assert result.table["predicted"].tolist() == order[:, 0].tolist()
    assert result.top1 == np.mean(order[:, 0] == labels)
    assert result.top5 == np.mean((order[:, :5] == labels[:, None]).any(1)) < 1


@pytest.mark.parametrize("backend", ["numpy", "litert"])
def test_a_quantized_model_has_real_scores(backend):
    model = nnkit.load(SAMPLES / "digits_mobilenet_int8.tflite")
    result = nnkit.evaluate(model, SAMPLES / "digits.npz", backend=backend)
    assert result.top1 == 1
    assert result.table["score"].between(0.3, 1).all()


@given(st.sampled_from([1, 3, "batch"]), st.integers(1, 40), st.integers(1, 9), st.integers(0, 99))
def test_any_batches_give_the_same_rows(batch, count, step, seed):
    rng = np.random.default_rng(seed)
    scores, labels = rng.integers(0, 4, (count, 8)).astype(np.float32), rng.integers(0, 8, count)
    ranks = [
        1 + list(np.argsort(-x, stable=True)).index(y) for x, y in zip(scores, labels, strict=True)
    ]
    for inputs in scores, (scores[at : at + step] for at in range(0, count, step)):
        table = nnkit.evaluate(echo(8, batch), inputs, labels, offset=0).table
        assert table["rank"].tolist() == ranks
        assert table["predicted"].tolist() == scores.argmax(1).tolist()


def test_a_model_without_a_batch_and_with_two_inputs():
    b = nnkit.Builder()
    model = b.build(b.op("Add", b.input("a", (4,)), b.input("b", (4,))))
    inputs = {"a": answering(4, [0, 1, 2]), "b": 2 * answering(4, [3, 1, 0])}
    assert nnkit.evaluate(model, inputs, [3, 1, 2]).table["top1"].tolist() == [True, True, False]


def test_memory_grows_only_by_the_rows():
    def peak(count):
        inputs = (np.ones((1, 50_000), np.float32) for _ in range(count))
        tracemalloc.start()
        nnkit.evaluate(echo(50_000, "batch"), inputs, [0] * count)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) < peak(20) + 500_000


@pytest.mark.parametrize("batch", [1, 3])
def test_a_folder_for_each_class(photos, batch):
    model = MODEL.apply(nnkit.edits.set_batch(size=batch)) if batch > 1 else MODEL
    classes = [f"n0000000{at} {word.title()}, digit {at}" for at, word in enumerate(WORDS)]
    result = nnkit.evaluate(model, photos, classes=classes, preprocess=UNIT)
    assert (result.top1, len(result.table)) == (1, 20)
    assert result.table["label_name"][0] == classes[8]


def test_the_model_s_own_labels_name_the_folders(photos):
    model = MODEL.apply(nnkit.edits.set_metadata(labels=WORDS))
    assert nnkit.evaluate(model, photos, preprocess=UNIT).top1 == 1


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (None, "no class names.*sorts them by name"),
        ([*WORDS[:9], "eight"], "'eight' is ambiguous"),
        ([*WORDS[:9], "nein"], "'nine' is none of"),
        (WORDS[1:], "9 class names for 10 scores.*offset=1"),
        ([*WORDS[1:], "zero"], "off by one"),
    ],
)
def test_names_that_do_not_fit_are_refused(photos, classes, message):
    with pytest.raises(nnkit.InputError, match=message):
        nnkit.evaluate(MODEL, photos, classes=classes, preprocess=UNIT)


def test_class_names_that_are_numbers_come_before_places():
    result = nnkit.evaluate(echo(3), answering(3, [1, 2]), ["2", "1"], classes=["0", "2", "1"])
    assert result.top1 == 1


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n{0},zero\n{1},Seven\n",
        "{0},0\n{1},7",
        "{0} 0\n{1} 7\n",
        "\ufeffsep=;\r\nMy photos;;\r\n\r\nClass;Image;\r\n0,0;{0};\r\n;;\r\n7,0;{1};\r\n",
        ",label,path,notes\n0,0,{0},\n1,7.0,{1},blurred\n",
        'id\tdigit\n"p0"\t0\np14\t7\n',
        "file,label\nzero\\p0.png,0\np14.png,7\n",
        "file,label,weight\n,(class),(kg)\n{0},0,1.5\n{1},\uff17,2\n",
    ],
)
def test_a_csv_file_as_people_save_it(photos, text):
    (path := photos / "truth.csv").write_bytes(text.format("zero/p0.png", "seven/p14.png").encode())
    with pytest.warns(UserWarning, match="leaves out 18"):
        table = nnkit.evaluate(MODEL, photos, path, classes=WORDS, preprocess=UNIT).table
    assert table["label"].tolist() == table["predicted"].tolist() == [0, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("zero/gone.png,0\nzero/p0.png,0", "row 1, 'zero/gone.png' is no file"),
        ("file,label\nzero/p0.png,0\nzero/p0.png,1", "rows 2 and 3"),
        ("file,label\nzero/p0.png,0\nzero/p1.png,", "row 3 has no label"),
        ("file,label,weight\nzero/p0.png,,1", "row 2 has no label"),
        ("file,a,b\nzero/p0.png,0,1", "several columns"),
        ("file,label\nzero/p0.png,0,5", "longer than the header"),
        ("a,b\n1,2", "none of its columns names files"),
    ],
)
def test_a_doubtful_csv_file_is_refused(photos, text, message):
    (photos / "truth.csv").write_text(text)
    with pytest.raises(nnkit.FileError, match=message):
        nnkit.evaluate(MODEL, photos / "truth.csv")


@pytest.mark.parametrize("number", ["1203", "1,203", "1.203", "1\xa0203", "1'203"])
def test_a_label_whose_digits_are_grouped(tmp_path, number):
    (path := tmp_path / "truth.csv").write_text(f"id;label\n1;{number}\n2;7\n", "utf-8")
    assert nnkit.evaluate(echo(2000), answering(2000, [1203, 7]), path).top1 == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n1,\n2,", "row 2 has no label"),
        ("id,label\n2,0\n1,5", "column 1 numbers the rows in another order"),
        (",label\n1,0\n0,5", "column 1 numbers the rows in another order"),
        ("id;label\n1;1.000\n2;5", "'1.000' is no plain whole number"),
        ("id,label\n1,#N/A\n2,5", "'#N/A' is no plain whole number"),
    ],
)
def test_doubtful_labels_for_arrays_are_refused(tmp_path, text, message):
    (path := tmp_path / "truth.csv").write_text(text)
    with pytest.raises(nnkit.NNKitError, match=message):
        nnkit.evaluate(echo(9), answering(9, [5, 0]), path)


def test_labels_in_the_order_of_a_folder(photos, tmp_path):
    np.savetxt(tmp_path / "truth.txt", [0, 0])
    assert nnkit.evaluate(MODEL, photos / "zero", tmp_path / "truth.txt", preprocess=UNIT).top1 == 1
    (photos / "zero/p0.png").rename(photos / "zero/p10.png")
    (photos / "zero/p1.png").rename(photos / "zero/p2.png")
    with pytest.raises(nnkit.InputError, match="before or after 10"):
        nnkit.evaluate(MODEL, photos / "zero", [0, 0])


def test_a_background_class_is_never_guessed():
    model, scores = echo(1001), answering(1001, [1, 500])
    names = [f"class {at}" for at in range(1000)]
    for labels in [0, 499], [1, 500]:
        with pytest.raises(nnkit.InputError, match="background"):
            nnkit.evaluate(model, scores, labels)
    with pytest.raises(nnkit.InputError, match="background"):
        nnkit.evaluate(model, scores, names[:2], classes=names)
    with pytest.raises(nnkit.InputError, match="background"):
        nnkit.evaluate(echo(3), answering(3, [1]), [0], classes=["__background__", "cat", "dog"])
    for labels, options in (
        ([0, 499], {"offset": 1}),
        ([1, 500], {"offset": 0}),
        (["class 0", "class 499"], {"offset": 1, "classes": names}),
        (["class 0", "class 499"], {"classes": ["background", *names]}),
    ):
        assert nnkit.evaluate(model, scores, labels, **options).top1 == 1


def test_labels_that_count_from_one():
    with pytest.raises(nnkit.InputError, match=r"label 10 is outside.*offset=-1"):
        nnkit.evaluate(MODEL, IMAGES, LABELS + 1)
    with pytest.raises(nnkit.InputError, match=r"off by one.*offset=-1"):
        nnkit.evaluate(MODEL, IMAGES[:10], LABELS[:10] + 1)
    assert nnkit.evaluate(MODEL, IMAGES, LABELS + 1, offset=-1).top1 == 1


def test_a_model_that_always_says_the_same_is_only_bad():
    assert nnkit.evaluate(echo(5), answering(5, [3] * 70), [2] * 70).top1 == 0


def test_nan_counts_as_wrong():
    scores = answering(3, [0, 0])
    scores[1, 0] = np.nan
    with pytest.warns(UserWarning, match="NaN"):
        result = nnkit.evaluate(echo(3), scores, [0, 0])
    assert result.top1 == result.top5 == 0.5


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (IMAGES, None, "need labels"),
        (IMAGES, LABELS[1:], "19 labels for 20"),
        ([IMAGES], LABELS[1:], "more inputs than the 19"),
        ([IMAGES[1:]], LABELS, "20 labels for 19"),
        (IMAGES, answering(10, LABELS), "one-hot"),
        (IMAGES, LABELS + 0.5, "no class"),
        (IMAGES[:0], [], "no labelled inputs"),
    ],
)
def test_labels_must_fit_the_inputs(inputs, labels, message):
    with pytest.raises(nnkit.InputError, match=message):
        nnkit.evaluate(MODEL, inputs, labels)


def test_the_scores_are_one_output_in_the_classes_order():
    b = nnkit.Builder()
    x = b.input("x", (1, 6))
    model = b.build(b.op("Abs", x, name="up"), b.op("Neg", x, name="down"))
    with pytest.raises(nnkit.InputError, match="choose the scores"):
        nnkit.evaluate(model, answering(6, [2]), [2])
    assert nnkit.evaluate(model, answering(6, [2]), [2], output="up").top1 == 1
    assert nnkit.evaluate(model, answering(6, [2]), [2], output="down").top5 == 0
    best = MODEL.apply(nnkit.edits.append(MODEL.outputs[0].name, "TopK", [5], names=["s", "i"]))
    with pytest.raises(nnkit.InputError, match="a score for each class"):
        nnkit.evaluate(best, IMAGES, LABELS, output="s")


def test_the_command(photos, tmp_path):
    (names := tmp_path / "names.txt").write_text("\n".join(WORDS))
    words = "evaluate", MODEL_FILE, photos, "--classes", names, "--range", 0, 1
    result = command(*words, "-o", tmp_path / "rows.csv")
    assert "top-1 100.00%, top-5 100.00%, on 20 inputs" in result.output
    assert sorted(pd.read_csv(tmp_path / "rows.csv")["predicted"]) == sorted(LABELS)
    assert json.loads(command(*words, "--json").stdout)["top1"] == 1
    again = command("evaluate", MODEL_FILE, tmp_path / "rows.csv", "-o", tmp_path / "rows.csv")
    assert (again.exit_code, "overwrite" in again.output) == (2, True)


def test_run_takes_the_image_options(tmp_path):
    b = nnkit.Builder()
    b.build(b.op("Neg", b.input("x", (1, 1, 1, 3)))).save(tmp_path / "neg.onnx")
    pixels = np.uint8([[[0, 0, 0], [255, 0, 51], [0, 0, 0]]]).repeat(9, 0).repeat(27, 1)
    Image.fromarray(pixels).save(tmp_path / "wide.png")
    options = "--mean", "0.1,0.2,0.3", "--std", "0.5", "--bgr", "--crop", "-o", tmp_path / "y.npz"
    assert not command(
        "run", tmp_path / "neg.onnx", "-i", tmp_path / "wide.png", *options
    ).exit_code
    [y] = np.load(tmp_path / "y.npz").values()
    np.testing.assert_allclose(-y.ravel(), [0.2, -0.4, 1.4], atol=1e-6)
