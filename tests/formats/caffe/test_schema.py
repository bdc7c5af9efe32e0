"""The schema against the tables of Caffe's fields and enums that lie beside the corpus."""

import csv

import pytest

import nnkit.formats.caffe.layers  # noqa: F401
from nnkit.formats.caffe.context import READERS
from nnkit.formats.caffe.records import Params
from nnkit.formats.caffe.schema import ENUMS, MESSAGES, net_class

# Their defaults serve only training, differ among forks, or stand for "no limit".
OWN_DEFAULTS = {
    ("batch_norm_param", "moving_average_fraction"),
    ("detection_output_param", "confidence_threshold"),
    ("eltwise_param", "stable_prod_grad"),
    ("upsample_param", "scale"),
    ("Suppression", "top_k"),
}
COMPUTED_WITH = {entry.message for entry in READERS.values()} | {"Suppression"}


@pytest.fixture(scope="module")
def tables(corpus):
    if not (folder := corpus.parent / "caffe").is_dir():
        pytest.skip("Caffe's tables are not beside the corpus")
    return [
        list(csv.DictReader((folder / name).read_text().splitlines(), delimiter="\t"))
        for name in ("fields.tsv", "enums.tsv")
    ]


def test_every_field_has_caffes_number_and_default(tables):
    fields, enums = tables
    rows = {(row["message"], row["field"]): row for row in reversed(fields)}
    types = net_class("binary").DESCRIPTOR.file.message_types_by_name
    pending, seen = [("Net", "NetParameter")], set()
    while pending:
        ours, theirs = pending.pop()
        seen.add(ours)
        for name, field in MESSAGES[ours].items():
            if name == "ceil_mode":  # of a fork that the tables lack, and known only in text
                continue
            row = rows[theirs, name]
            assert (field.number, field.repeats) == (int(row["number"]), row["label"] == "repeated")
            if field.type in MESSAGES:
                pending.append((field.type, row["type"]))
            elif field.type in ENUMS:
                values = {x["name"]: int(x["number"]) for x in enums if x["enum"] == row["type"]}
                own = {x.name: x.number for x in types[field.type].enum_types[0].values}
                assert own.items() >= values.items() > set(), (ours, name)
                assert row["default"] in ("", getattr(Params(ours, {}), name)) or name == "phase"
            elif ours in COMPUTED_WITH and not field.repeats and (ours, name) not in OWN_DEFAULTS:
                default = {"": 0, "false": 0, "true": 1}.get(row["default"], row["default"])
                assert field.type == row["type"].replace("string", "bytes"), (ours, name)
                actual = float(getattr(Params(ours, {}), name) or 0)
                assert actual == pytest.approx(float(default), abs=0, rel=1e-6), (ours, name)
    assert seen == set(MESSAGES)
