"""A deployment's page, in a notebook beside a widget and as a file."""

import nnkit

SOURCE = """import nnkit
model, (images, _) = nnkit.samples.digits_vit(), nnkit.samples.digits()
"""


def test_a_notebook_shows_the_verdict_and_the_costliest_layers(open_notebook):
    deploying = 'nnkit.deploy(model, "small.tflite", images, target="litert:micro", io=True)'
    notebook = open_notebook([f"{SOURCE}model.view(height=200)", deploying])
    notebook.run(0)
    page = notebook.run(1).locator(".nn-deployment")
    assert "Passed: small.tflite runs on litert (micro)" in page.inner_text()
    assert page.locator(".nnd-bar div").first.bounding_box()["width"] > 40
    assert page.evaluate("x => x.scrollWidth <= x.clientWidth")


def test_the_page_fits_a_phone(show, tmp_path):
    images, _ = nnkit.samples.digits()
    nnkit.deploy(nnkit.samples.digits_vit(), tmp_path / "a.onnx", images).save(tmp_path / "a.html")
    page = show((tmp_path / "a.html").read_text("utf-8"))
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
