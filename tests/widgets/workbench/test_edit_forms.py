"""The forms of the edits for shipping, in a browser."""

from playwright.sync_api import expect

import nnkit
from tests.support.saved import SAMPLES
from tests.widgets.workbench.test_view import listed, open_bench, settle  # noqa: F401


def submit(page, form, **fields):
    for label, text in fields.items():
        form.get_by_role("textbox", name=label, exact=True).fill(text)
    page.keyboard.press("Enter")
    settle(page)


def add(page, edit, **fields):
    form = page.locator(".nn-spare-edit", has=page.get_by_role("button", name=edit, exact=True))
    form.get_by_role("button", name=edit, exact=True).click()
    submit(page, form, **fields)


def test_edits_are_added_and_changed_and_their_code_runs(open_bench, tmp_path):  # noqa: F811
    (labels := tmp_path / "labels.txt").write_text("\n".join("abcdefghij"))
    b = nnkit.Builder()
    b.build(b.op("Softmax", b.input("x", (1, 10)), name="p")).save(head := tmp_path / "head.onnx")
    model = nnkit.load(SAMPLES / "digits_mobilenet.tflite").apply(nnkit.passes.fix_input_shapes)
    bench, page = open_bench(model, verify=False)
    add(page, "add_preprocessing", mean="0.5", std="0.25")
    add(page, "chain", second=str(head))
    add(page, "set_metadata", labels=str(labels))
    add(page, "append", op="TopK", operands="3", names="scores, classes", attrs="axis=-1")
    submit(page, page.locator(".nn-shown"), operands="2")
    add(page, "set_dtype", tensor="classes", dtype="uint8")
    add(page, "set_batch", size="4")
    add(page, "freeze_input", value="much")
    expect(page.get_by_role("alert")).to_contain_text("cannot read much")
    assert len(listed(page)) == 6

    exec(bench.code, names := {"model": model})
    for result in bench.model, names["changed"]:
        assert [str(y.type) for y in result.outputs] == ["float32[4, 2]", "uint8[4, 2]"]
        assert result.labels == list("abcdefghij")


def test_an_intended_change_blames_no_layer():
    steps = [nnkit.edits.add_preprocessing(range=(0, 1)), nnkit.edits.set_metadata(name="digits")]
    session = nnkit.explore(nnkit.load(SAMPLES / "digits_mobilenet.tflite"), steps)._session
    assert [session.check(number).status for number in (0, 1)] == ["unknown", "same"]
