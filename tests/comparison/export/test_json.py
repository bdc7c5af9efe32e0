"""Whatever a stored report of version 1 says, today's must say too."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnkit

STORED = Path(__file__).with_name("report_v1.json")


def report():
    def model(offsets, is_longer):
        b = nnkit.Builder("longer" if is_longer else "net")
        x = b.input("x", (1, 2))
        y = b.op("Neg", b.op("Add", x, np.float32(offsets), name="sum"), name="y")
        return b.build(y, *([b.op("Exp", x, name="extra")] if is_longer else []))

    inputs = [np.float32([[3, 4]]), np.float32([[6, 8]])]
    return nnkit.compare(model([0, 0], True), model([0.5, 0], False), inputs=inputs)


def test_version_1_keeps_its_keys_and_values(tmp_path):
    report().save(tmp_path / "report.json")
    written, stored = (
        json.loads(path.read_bytes(), parse_constant=pytest.fail)
        for path in (tmp_path / "report.json", STORED)
    )
    rows = zip(written.pop("layers"), stored.pop("layers"), strict=True)
    for new, old in (written, stored), *rows:
        for key, value in old.items():
            if key in ("verdict", "note"):  # their wording is free
                assert isinstance(new[key], str)
            else:
                assert new[key] == (pytest.approx(value) if type(value) is float else value), key
