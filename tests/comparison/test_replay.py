import numpy as np
import pytest

import nnkit
from nnkit.comparison.metrics import Tolerance
from tests.widgets.planted import network

INPUTS = [np.full((1, 6, 8, 5), value, "f4") for value in (100, 1, 10)]


def compared(inputs):
    return nnkit.compare(network(), network(fault=0.5), inputs=inputs).details.replay


def errors(replay, numbers):
    return [replay.run(number, Tolerance()).table.isolated[1] for number in numbers]


@pytest.mark.parametrize("as_files", [False, True])
def test_each_input_of_a_list_or_folder_can_be_compared_again(as_files, tmp_path):
    for number, x in enumerate(INPUTS):
        np.save(tmp_path / f"{number}.npy", x)
    replay = compared(tmp_path if as_files else INPUTS)
    assert ["(worst)" in choice.label for choice in replay.choices] == [False, False, True, False]
    assert errors(replay, range(4)) == pytest.approx([0.5, 0.005, 0.5, 0.05])
    assert replay.run(3, Tolerance(rtol=0.1)).table.tolerance[1] == pytest.approx(0.1)


def test_of_a_generator_only_the_worst_input_is_kept():
    replay = compared(iter(INPUTS))
    assert errors(replay, [1]) == [0.5]
    with pytest.raises(nnkit.NNKitError, match="only the worst was kept"):
        replay.run(0, Tolerance())


def test_one_input_is_kept_as_it_was_and_noise_comes_in_other_seeds():
    replay = compared(x := INPUTS[2].copy())
    x[:] = 1
    assert errors(replay, [0]) == pytest.approx([0.05])
    report = nnkit.compare(network(), network(fault=0.5), seed=3)
    same, other = errors(report.details.replay, [0, 1])
    assert same == report.table.isolated[1] != other
