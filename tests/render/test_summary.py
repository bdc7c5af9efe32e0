import pandas as pd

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


def test_a_named_batch_counts_as_one_and_other_names_leave_costs_open():
    def stem_macs(shape):
        return load_bytes(small_network(), shapes={"image": shape}).summary()["macs"][0]

    assert stem_macs(("n", 12, 12, 3)) == stem_macs((1, 12, 12, 3))
    assert stem_macs((1, "h", 12, 3)) is pd.NA
