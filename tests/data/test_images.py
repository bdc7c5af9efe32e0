"""Images and folders of them, as people save them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nnkit
from nnkit.cli import main
from nnkit.data.images import Preprocessing, read_image
from tests.support.graphs import one_op
from tests.support.tflite_files import TFLiteFile

INK = np.zeros((8, 8), bool)
INK[2:6, 3:5] = True


def read(path, model=None, channels=3):
    model = model or one_op("Identity", np.zeros((1, 8, 8, channels), np.uint8))
    return read_image(path, model.graph, model.inputs[0].name, Preprocessing())


def png(samples, bits, kind, **chunks):
    """Written without Pillow, which cannot write every depth."""
    digits = samples[..., None] >> np.arange(bits)[::-1] & 1
    rows = np.packbits(digits.reshape(8, -1).astype(np.uint8), axis=1)
    parts = {
        "IHDR": struct.pack(">IIBBxxx", 8, 8, bits, kind),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        "IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
        for name, data in parts.items()
        for body in [name.encode() + data]
    )


def drawn(ink, ground):
    return np.where(INK[..., None], ink, ground)


CLEAR = {
    "RGBA": png(drawn([0, 0, 0, 255], [0, 0, 0, 0]), 8, 6),
    "RGBA of 16 bits": png(drawn([0, 0, 0, 65535], [9999, 0, 0, 0]), 16, 6),
    "LA": png(drawn([0, 255], [0, 0]), 8, 4),
    "palette": png(drawn([1], [0]), 8, 3, PLTE=bytes(6), tRNS=b"\0\xff"),
    "RGB key": png(drawn([0, 0, 0], [0, 0, 1]), 8, 2, tRNS=struct.pack(">3H", 0, 0, 1)),
    "RGB key of 16 bits": png(
        drawn([0, 0, 0], [0, 0, 512]), 16, 2, tRNS=struct.pack(">3H", 0, 0, 512)
    ),
    **{f"grey key of {n} bits": png(drawn([0], [1]), n, 0, tRNS=b"\0\1") for n in (1, 2, 4, 8)},
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", CLEAR)
def test_black_ink_on_a_transparent_background_is_black_on_white(tmp_path, kind, channels):
    (path := tmp_path / "digit.png").write_bytes(CLEAR[kind])
    assert np.array_equal(read(path, channels=channels)[0], drawn([0] * channels, [255] * channels))


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".tiff"])
def test_transparency_in_other_formats(tmp_path, suffix):
    image = Image.fromarray(drawn([0, 0, 0, 255], [0, 0, 0, 0]).astype(np.uint8))
    image.save(path := tmp_path / f"digit{suffix}", lossless=True)
    assert np.array_equal(read(path)[0], drawn([0] * 3, [255] * 3))


@given(st.integers(0, 1000))
def test_alpha_blends_with_white(tmp_path_factory, seed):
    samples = np.random.default_rng(seed).integers(256, size=(8, 8, 4))
    (path := tmp_path_factory.mktemp("alpha") / "noise.png").write_bytes(png(samples, 8, 6))
    alpha = samples[..., 3:] / 255
    assert np.abs(read(path)[0] - (alpha * samples[..., :3] + (1 - alpha) * 255)).max() <= 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (png(drawn([255, 255], [0, 0]), 8, 4), "would vanish on white"),
        (png(drawn([999], [0]), 16, 0), "more than 8 bits"),
        (b"P6\n16 x\n255\n", "no whole image"),
        (b"P6\n8 8\n255\nabc", "no whole image"),
        (b"P3\n1 1\n255\n1 2 300\n", "no whole image"),
        (CLEAR["RGBA"][:50], "no whole image"),
    ],
    ids=range(6),
)
def test_an_image_that_cannot_be_an_input(tmp_path, data, cause):
    (path := tmp_path / "image").write_bytes(data)
    with pytest.raises(nnkit.NNKitError, match=cause):
        read(path)


def test_an_animation_is_refused_but_a_photo_with_a_preview_is_not(tmp_path):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("white", "black"))
    for name in ("moving.gif", "photo.mpo"):
        first.save(tmp_path / name, save_all=True, append_images=[second])
    assert read(tmp_path / "photo.mpo").min() == 255
    with pytest.raises(nnkit.NNKitError, match="2 frames"):
        read(tmp_path / "moving.gif")


@pytest.fixture
def red(tmp_path):
    Image.new("RGB", (32, 20), "red").save(tmp_path / "red.png")
    return tmp_path / "red.png"


@pytest.mark.parametrize(
    ("shape", "channels_last", "expected"),
    [
        ((1, 3, "H", "W"), False, (1, 3, 20, 32)),
        (("N", "H", "W", 3), True, (1, 20, 32, 3)),
        ((1, "H", "W", 3), None, (1, 20, 32, 3)),
        ((1, 16, 16, "C"), None, (1, 16, 16, 3)),
        ((1, 3, "H", "W"), None, None),
        ((1, 1, 16, "W"), None, None),
        (("N", "C", "H", "W"), None, None),
    ],
)
def test_the_layout_is_told_by_the_model_or_refused(red, shape, channels_last, expected):
    b = nnkit.Builder()
    x = b.input("x", shape)
    if channels_last is None:
        model = b.build(b.op("Neg", x))
    else:
        model = b.build(b.op("MaxPool", x, kernel_shape=(1, 1), channels_last=channels_last))
    if expected:
        assert read(red, model).shape == expected
    else:
        with pytest.raises(nnkit.NNKitError, match="whether it is NHWC or NCHW"):
            read(red, model)


@pytest.mark.parametrize(("scale", "zero_point"), [(1 / 255, -128), (1.0, -128), (1 / 127.5, -1)])
def test_an_int8_input_gets_all_its_levels_by_default(tmp_path, monkeypatch, scale, zero_point):
    monkeypatch.chdir(tmp_path)
    file = TFLiteFile()
    x = file.input((1, 16, 16, 1), "int8", quant=(scale, zero_point), name="x")
    y = file.op("DEQUANTIZE", [x], file.tensor((1, 16, 16, 1)))
    (tmp_path / "net.tflite").write_bytes(file.to_bytes(y))
    Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).save("ramp.png")
    result = CliRunner().invoke(main, "run net.tflite -i ramp.png --keep x -o out.npz")
    assert result.exit_code == 0, result.output
    with np.load("out.npz") as arrays:
        assert np.abs(arrays["x"].ravel() - np.arange(-128, 128)).max() <= 1


def count_of(folder):
    model = one_op("Identity", np.zeros((1, 4, 4, 3), np.float32))
    return nnkit.compare(model, model, inputs=folder).input_count


def test_a_folder_gives_every_image_and_names_the_files_that_it_skips(tmp_path):
    folder, linked = tmp_path / "photos", tmp_path / "elsewhere"
    folder.mkdir()
    linked.mkdir()
    (folder / "more").symlink_to(linked)
    (linked / "back").symlink_to(folder)
    kinds = {"a.gif": "GIF", "b.jfif": "JPEG", "c.JPE": "JPEG", "d": "PNG", "more/e.tga": "TGA"}
    for name, kind in kinds.items():
        Image.new("RGB", (5, 5), "red").save(folder / name, kind)
    (folder / "labels.txt").write_text("P1 is a class\n")
    with pytest.warns(UserWarning, match="skipped 'labels.txt';"):
        assert count_of(folder) == len(kinds)


@pytest.mark.parametrize("name", ["phone.heic", "drawing.svg", "gone.png"])
def test_an_image_that_cannot_be_read_is_not_skipped(red, name):
    if name == "gone.png":
        red.with_name(name).symlink_to("nowhere")
    else:
        red.with_name(name).write_bytes(b"not for Pillow")
    with pytest.raises(nnkit.NNKitError, match=f"cannot read .*{name}"):
        count_of(red.parent)


@pytest.mark.parametrize("numbers", [{"mean": (104, 117, 123)}, {"mean": 127.5, "std": 127.5}])
def test_a_mean_in_pixels_needs_its_range(tmp_path, numbers):
    """Of pixels from 0 to 1, it would leave nearly the same number everywhere."""
    Image.new("RGB", (8, 8), (255, 0, 200)).save(path := tmp_path / "a.png")
    model = one_op("Identity", np.zeros((1, 8, 8, 3), np.float32))
    with pytest.raises(nnkit.InputError, match="--range 0 255"):
        nnkit.compare(model, model, inputs=path, preprocess=numbers)
    options = Preprocessing(range=(0, 255), **numbers)
    expected = (np.array([255, 0, 200]) - numbers["mean"]) / numbers.get("std", 1)
    found = read_image(path, model.graph, model.inputs[0].name, options)
    np.testing.assert_allclose(found[0, 0, 0], expected, rtol=1e-6)


PINK = np.array([255, 0, 200])


@pytest.fixture
def pink(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for green, name in enumerate("abcdefghij"):
        Image.new("RGB", (8, 8), (PINK[0], green, PINK[2])).save(folder / f"{name}.png")
    return folder


def saved_with(edit, path):
    b = nnkit.Builder()
    x = b.input("x", (1, 8, 8, 3))
    b.build(b.op("ReduceMean", x, [1, 2], keepdims=False)).apply(edit).save(path)
    return path


def ran(path, photo, *options):
    result = CliRunner().invoke(
        main,
        ["run", str(path), "-i", str(photo), "-o", str(out := path.with_name("y.npz")), *options],
    )
    assert result.exit_code == 0, result.output
    return next(iter(np.load(out).values()))[0]


def test_an_image_is_scaled_as_the_metadata_states(tmp_path, pink):
    path = saved_with(nnkit.edits.set_metadata(range=(0, 1)), tmp_path / "a.tflite")
    np.testing.assert_allclose(ran(path, pink / "a.png"), PINK / 255, 1e-5)
    np.testing.assert_allclose(ran(path, pink / "a.png", "--range", "0", "2"), PINK / 127.5, 1e-5)
    with pytest.warns(UserWarning, match="will not be kept"):
        small = nnkit.quantize(nnkit.load(path), pink, io=True)
    assert small.inputs[0].quant.scale == pytest.approx(1 / 255, 0.05)


@pytest.mark.filterwarnings("ignore:the TFLite Task Library")
def test_evaluate_takes_each_channel_s_mean_from_the_metadata(tmp_path, pink):
    edit = nnkit.edits.set_metadata(mean=(200, 0, 0), std=100, range=(0, 255))
    model = nnkit.load(saved_with(edit, tmp_path / "a.tflite"))
    assert nnkit.evaluate(model, sorted(pink.iterdir()), [2] * 10).top1 == 1


@pytest.mark.parametrize("name", ["a.onnx", "a.tflite"])
def test_a_model_that_normalizes_itself_gets_plain_pixels(tmp_path, pink, name):
    edit = nnkit.edits.add_preprocessing(range=(0, 1), dtype="float32")
    path = saved_with(edit, tmp_path / name)
    nnkit.load(path).apply(nnkit.passes.simplify).save(again := path.with_stem("again"))
    for each in path, again:
        np.testing.assert_allclose(ran(each, pink / "a.png"), PINK / 255, 1e-5)


def test_damaged_metadata_does_not_scale_an_image(tmp_path, pink):
    path = saved_with(nnkit.edits.set_metadata(range=(0, 1)), tmp_path / "a.tflite")
    path.write_bytes(path.read_bytes().replace(b"M001", b"M999"))
    with pytest.raises(nnkit.InputError, match="give range"):
        nnkit.compare(nnkit.load(path), nnkit.load(path), inputs=pink)
    np.testing.assert_allclose(ran(path, pink / "a.png", "--range", "0", "1"), PINK / 255, 1e-5)


def test_a_scaling_that_is_folded_into_the_first_layer_is_not_repeated(tmp_path, pink):
    source = nnkit.load(Path(__file__).parents[2] / "sample_models/digits_mobilenet.tflite")
    edit = nnkit.edits.add_preprocessing(range=(0, 1), dtype="float32")
    source.apply(edit, nnkit.passes.simplify).save(path := tmp_path / "a.tflite")
    grey = Image.open(pink / "a.png").convert("L").getpixel((0, 0))
    assert (read(pink / "a.png", nnkit.load(path)) == grey).all()
