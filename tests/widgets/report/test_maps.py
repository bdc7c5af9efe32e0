"""The heat maps and the errors by channel, judged on screenshots and on text."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import nnkit
from nnkit import widgets
from tests.widgets import bridge

CUT = ".nn-cut"
OFF_SCALE = (169, 175, 186)


def on_screen(page, number):
    """A map's pixels as a person gets them."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    shot = page.locator(".nn-map").nth(number).screenshot()
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)


def is_lit(pixels):
    """Where a map of differences has a colour of its ramp above the tolerance, and no grey."""
    return (pixels[..., 0] > 100) & (np.ptp(pixels, axis=-1) > 60)


def lit_parts(page):
    """Which ninths of the map of differences show something."""
    bands = np.array_split(is_lit(on_screen(page, 2)), 3)
    return [[int(part.any()) for part in np.array_split(band, 3, axis=1)] for band in bands]


@pytest.mark.parametrize("ratio", [1, 1.25, 2])
def test_outliers_survive_at_any_size_and_pixel_ratio(window, offset_report, tmp_path, ratio):
    offset = np.zeros((197, 576), "f4")
    # Corners, where scaling drops cells first. The largest must not black out the others.
    offset[0, 0], offset[196, 575], offset[99, 301], offset[0, 574] = 0.01, 0.01, 0.02, 500
    report = offset_report(np.random.default_rng(0).random(offset.shape, "f4"), offset)
    report.save(path := tmp_path / "page.html")
    with window.browser.new_context(device_scale_factor=ratio) as context:
        live, saved = context.new_page(), context.new_page()
        live.set_content(bridge.PAGE)
        bridge.mount(live, report.view())
        saved.goto(path.as_uri())
        for page, width in (live, 1366), (live, 437), (saved, 933):
            page.bring_to_front()
            page.set_viewport_size({"width": width, "height": 1500})
            assert lit_parts(page) == [[1, 0, 1], [0, 1, 0], [0, 0, 1]]


def test_a_wrong_border_is_drawn_all_round(open_report):
    def pool(count_include_pad):
        b = nnkit.Builder()
        window = {"kernel_shape": (3, 3), "pads": (1,) * 4, "count_include_pad": count_include_pad}
        return b.build(b.op("AveragePool", b.input("x", (1, 1, 256, 256)), **window))

    ones = np.ones((1, 1, 256, 256), "f4")
    _, page, _ = open_report(nnkit.compare(pool(False), pool(True), inputs=ones))
    assert lit_parts(page) == [[1, 1, 1], [1, 0, 1], [1, 1, 1]]


@pytest.mark.parametrize("is_on_both_sides", [True, False])
def test_a_mask_takes_no_part_of_any_scale(open_report, offset_report, is_on_both_sides):
    x, offset = np.linspace(-1, 1, 400, dtype="f4").reshape(20, 20), np.zeros((20, 20), "f4")
    offset[10] = np.linspace(0.1, 0.5, 20)
    (x if is_on_both_sides else offset)[3, 3] = -3.4e38
    _, page, _ = open_report(offset_report(x, offset))
    expect(page.locator(".nn-colour-keys")).to_have_text("masked: -3.4e+38")
    top = "0.5" if is_on_both_sides else "≥ 0.5"
    expect(page.locator(".nn-maps .nn-legend span")).to_have_text(["-1", "1"] * 2 + ["0", top])
    second = on_screen(page, 1)
    assert len(np.unique(second.reshape(-1, 3), axis=0)) > 200
    assert 0 < (second == OFF_SCALE).all(axis=-1).mean() < 2 / 400
    assert lit_parts(page) == [[not is_on_both_sides, 0, 0], [1, 1, 1], [0, 0, 0]]
    dots = page.get_attribute(".nn-sample:not(.nn-over)", "d").split("M")
    assert len({dot.partition(".")[0] for dot in dots}) > 100
    assert page.locator(".nn-histogram .nn-bar").count() > 5


def test_five_bad_filters_show_as_five_and_a_bar_leads_to_its_channel(open_report):
    def conv(bad):
        weights = np.ones((200, 1, 1, 1), "f4")
        weights[bad] = 1.5
        b = nnkit.Builder()
        return b.build(b.op("Conv", b.input("x", (1, 1, 4, 4)), weights))

    _, page, _ = open_report(nnkit.compare(conv([]), conv([3, 17, 40, 41, 199])))
    expect(page.locator(".nn-profile figcaption")).to_contain_text(
        "5 of 200 channels exceed the tolerance: 3, 17, 40, 41, 199"
    )
    expect(bars := page.locator(".nn-profile .nn-bar.nn-over")).to_have_count(5)
    bars.nth(3).click()
    expect(page.locator(CUT)).to_contain_text("[0, 41, :, :]")
    page.get_by_role("combobox", name="axis").select_option("height")
    expect(bars).to_have_count(4)


def test_attention_is_shown_by_head(open_report):
    def scores(factors):
        b = nnkit.Builder()
        q = b.op("Mul", b.input("q", (1, 4, 6, 8)), np.float32(factors).reshape(4, 1, 1))
        return b.build(b.op("MatMul", q, b.input("k", (1, 4, 8, 6))))

    _, page, _ = open_report(nnkit.compare(scores([2, 2, 2, 2]), scores([2, 2, 3, 2])))
    expect(page.locator(".nn-profile b")).to_have_text("1 of 4 heads exceeds the tolerance: 2")
    expect(page.get_by_role("slider", name="head")).to_have_value("2")


def test_maps_are_enlarged_and_zoomed_down_to_single_elements(open_report, offset_report, show):
    x = np.arange(300 * 300, dtype="f4").reshape(300, 300) / 128
    _, page, _ = open_report(report := offset_report(x, np.float32(x == x[200, 100])))
    canvas, cut = page.locator(".nn-maps canvas").last, page.locator(CUT)
    small = canvas.bounding_box()
    page.get_by_label("Enlarge or shrink the map: difference").click()
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    assert box["width"] > 3 * small["width"]

    def point(down, across):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])

    point(0.605, 0.305)
    page.mouse.down()
    point(0.695, 0.395)
    page.mouse.up()
    page.mouse.move(0, 0)
    expect(cut).to_have_text("[181:209, 91:119]. Down: axis 0. Across: axis 1.")
    point(19.5 / 28, 10.5 / 28)
    expect(cut).to_contain_text(f"[200, 101] first {x[200, 101]:.7g} second")
    page.keyboard.press("ArrowRight")
    expect(cut).to_contain_text("[181:209, 98:126]")
    canvas.dblclick()
    page.mouse.move(0, 0)
    expect(cut).to_contain_text("[:, :]")

    saved = show(widgets.report_page(report))
    for _ in range(3):
        saved.get_by_label("Zoom in on the worst element").click()
    assert lit_parts(saved) == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert is_lit(on_screen(saved, 2)).mean() > 0.005


def test_the_maps_follow_to_a_shorter_input(open_report):
    def model(op):
        b = nnkit.Builder()
        return b.build(b.op(op, b.input("x", ("batch", "length", 3)), name="y"))

    inputs = [np.full((size, 10 * size, 3), -size, "f4") for size in (5, 2)]
    _, page, _ = open_report(nnkit.compare(model("Neg"), model("Relu"), inputs=inputs))
    page.get_by_role("spinbutton", name="axis 0").fill("4")
    page.get_by_label("Zoom in on the worst element").click()
    expect(page.locator(CUT)).to_contain_text("[4, 0:25, :]")
    page.get_by_role("combobox", name="input").select_option("1")
    expect(page.locator(CUT)).to_contain_text("[0, :, :]")
    page.get_by_role("slider", name="axis 0").press("End")
    expect(page.locator(CUT)).to_contain_text("[1, :, :]")


def test_a_sound_slice_is_dark_beside_a_faulty_one(open_report, offset_report):
    offset = np.float32([1e-6, 1]).reshape(2, 1, 1)
    _, page, _ = open_report(offset_report(np.ones((2, 4, 4), "f4"), offset))
    assert is_lit(on_screen(page, 2)).mean() > 0.9
    page.get_by_role("slider").press("Home")
    expect(page.locator(CUT)).to_contain_text("[0, :, :]")
    assert not is_lit(on_screen(page, 2)).any()
