import numpy as np
import onnx
import pytest
from onnx import helper

import nnkit
from nnkit.cli.commands.info import totals
from nnkit.data.feeds import seeded_feeds
from nnkit.widgets.graph.colours import cost_overlays
from nnkit.widgets.graph.content import atlas_of
from tests.support.named_models import transformer_proto
from tests.support.tflite_files import load_bytes, small_network


def test_a_row_for_each_source_layer_with_its_costs():
    table = load_bytes(small_network()).summary().set_index("layer")
    assert len(table) == 9
    assert table.loc["stem"].to_dict() == {
        "op": "CONV_2D",
        "input_shapes": "[1, 12, 12, 3]",
        "output_shapes": "[1, 6, 6, 6]",
        "dtype": "float32",
        "parameters": 6 * 3 * 3 * 3 + 6,
        "macs": 6 * 6 * 6 * 3 * 3 * 3,
        "weight_bytes": 4 * (6 * 3 * 3 * 3 + 6),
        "output_bytes": 4 * 6 * 6 * 6,
    }
    assert table["macs"][["depthwise", "logits"]].tolist() == [6 * 6 * 17 * 9, 5 * 6]
    assert table["parameters"][["scale", "mean"]].tolist() == [6, 0]


def test_costs_hold_at_the_sizes_given_or_else_at_those_of_a_run():
    model = load_bytes(small_network(), shapes={"image": ("n", "h", 12, 3)})
    fixed = load_bytes(small_network(), shapes={"image": (3, 20, 12, 3)}).summary()
    table = model.summary({"n": 3, "h": 20})
    assert table.macs.tolist() == fixed.macs.tolist()
    assert table.output_bytes.tolist() == fixed.output_bytes.tolist()
    assert "costs at n=3, h=20" in repr(table)
    batch, height, *_ = seeded_feeds(model.graph, 0)["image"].shape
    assert model.summary().attrs["sizes"] == {"n": batch, "h": height}
    assert model.summary({"n": 2}).attrs["sizes"] == {"n": 2, "h": height}
    shown = model.view(inputs=np.ones((2, 16, 12, 3), "f4")).blocks
    assert shown.attrs["sizes"] == {"n": 2, "h": 16}


@pytest.mark.parametrize(
    ("sizes", "complaint"),
    [
        ({"length": 3}, "no dim 'length' in its inputs; it has 'n'"),
        ({"n": -1}, "whole number"),
        ({"n": 2.0}, "whole number"),
        ([4], "must be a dict"),
        ({"n": 3}, "no costs at n=3: layer 'y'"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(sizes, complaint):
    b = nnkit.Builder()
    model = b.build(b.op("Reshape", b.input("x", ("n",)), (2, -1), name="y"))
    with pytest.raises(nnkit.InputError, match=complaint):
        model.summary(sizes)


def test_costs_beyond_the_tables_integers_are_refused():
    b = nnkit.Builder()
    x = b.input("x", ("n", "n"))
    with pytest.raises(nnkit.InputError, match="64 bits cannot hold"):
        b.build(b.op("MatMul", x, x)).summary({"n": 2**22})


def test_a_count_that_only_a_run_gives_is_not_taken_for_a_batch():
    b = nnkit.Builder()
    found = b.op("Transpose", b.op("NonZero", b.input("x", (4, 4))), perm=(1, 0))
    y = b.op("MatMul", b.op("Cast", found, to=np.float32), np.ones((2, 3), "f4"))
    assert b.build(y).summary().macs.isna().tolist() == [False, False, False, True]


def test_an_opaque_op_has_no_cost_and_totals_say_so(tmp_path):
    proto = transformer_proto("dynamo")
    proto.graph.node[39].op_type, proto.graph.node[39].domain = "Mystery", "mine"
    proto.opset_import.add(domain="mine", version=1)
    declared = helper.make_tensor_value_info("val_39", 1, ["batch", "length", 8])
    proto.graph.value_info.append(declared)
    onnx.save(proto, tmp_path / "opaque.onnx")
    model = nnkit.load(tmp_path / "opaque.onnx")
    table = model.summary({"length": 2})
    assert table.layer[table.macs.isna()].tolist() == ["val_39"]
    assert "at least 1,664 MACs (not known for 1 of the layers)" in totals(table)
    atlas = atlas_of(model, {"length": 2})
    whole, partial = (atlas.number_of(f"blocks.{n}.mlp") for n in (0, 1))
    assert atlas.boxes[partial].rows[0].text.startswith("≥ 256 MACs")
    cells = cost_overlays(atlas)["macs"].cells
    assert (cells[whole][1], cells[partial][1]) == ("256", "≥ 256")
    assert atlas.number_of("val_39") not in cells


@pytest.mark.parametrize(("count", "macs"), [("five", 5 * 3 * 4 * 4), ("count", None)])
def test_a_loop_costs_its_rounds_if_those_are_known(tmp_path, count, macs):
    text = f"""<ir_version: 9, opset_import: ["" : 20]>
    net (float[n, 4] x, float[4, 4] w, int64 count) => (float[n, 4] y) <int64 five = {{5}}> {{
        y = Loop({count}, "", x) <body = body (int64 i, bool go, float[n, 4] a)
            => (bool again, float[n, 4] b) {{
            again = Constant <value = bool {{1}}> ()
            b = MatMul(a, w)
        }}>
    }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "loop.onnx")
    [cost] = (
        nnkit.load(tmp_path / "loop.onnx").summary({"n": 3}).macs.to_numpy(object, na_value=None)
    )
    assert cost == macs
