"""Fused recurrent operators against LiteRT's reference kernels, over several runs in a row."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nnkit.data.feeds import seeded_feeds
from nnkit.errors import FileError, InputError, UnsupportedError
from tests.support import recurrent_files as files
from tests.support.oracles import LiteRT, assert_all_close
from tests.support.recurrent_files import SIGN_BIT, Cell, RecurrentFile
from tests.support.tflite_files import (
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    TANH,
    load_bytes,
    noise,
    pack,
    schema,
    unpack,
)

seeds, flags, small = st.integers(0, 2**16), st.booleans(), st.integers(1, 3)
widths = st.sampled_from([1, 3, 4, 9, 17])
steps, sequences = st.tuples(small, widths), st.tuples(small, small, widths)
squashing = [TANH, RELU, RELU6, RELU_N1_TO_1, SIGN_BIT]
cells = st.builds(
    Cell, st.sampled_from([3, 4, 8, 13]), st.none() | widths, flags, flags, flags, flags
)
# With more outputs than cells, some of LiteRT's float kernels write past their scratch space.
narrowing_cells = cells.filter(lambda cell: cell.outputs <= cell.cells)
clips = {"cell_clip": st.sampled_from([0, 0.4, 10]), "proj_clip": st.sampled_from([0, 0.3, 5])}
each_weights = pytest.mark.parametrize("weights", ["float32", "int8", "uint8"])


def options(activations, *more_flags, **more):
    names = ("asymmetric_quantize_inputs", *more_flags)
    activation = {"fused_activation_function": st.sampled_from(activations)}
    return st.fixed_dictionaries(activation | dict.fromkeys(names, flags) | more)


def check(data, backend="numpy"):
    """The third run is on zeros, for which LiteRT takes short cuts."""
    model = load_bytes(data)
    runner, litert = model.compile(backend), None
    for run in range(4):
        feeds = {name: x * (run != 2) for name, x in seeded_feeds(model.graph, run).items()}
        litert = litert.run(feeds) if litert else LiteRT(data, feeds)
        outputs = runner.run(feeds)
        assert_all_close(outputs, litert.outputs)
    assert [value.shape for value in model.outputs] == [y.shape for y in outputs.values()]


@each_weights
@given(seeds, steps, narrowing_cells, options(squashing, **clips))
def test_lstm(weights, seed, shape, cell, options):
    check(files.lstm(RecurrentFile(seed, weights), shape, cell, **options))


@each_weights
@given(seeds, sequences, cells, options(squashing, "time_major", **clips))
def test_sequence_lstm(weights, seed, shape, cell, options):
    check(files.lstm(RecurrentFile(seed, weights), shape, cell, **options))


@pytest.mark.parametrize("weights", ["float32", "int8"])
@given(seeds, sequences, cells, st.sampled_from(["ifco", "f", "io"]), options([TANH], "time_major"))
def test_diagonal_recurrent_weights(weights, seed, shape, cell, gates, options):
    cell = replace(cell, diagonal=gates, projected=cell.projected and cell.cells)
    check(files.lstm(RecurrentFile(seed, weights), shape, cell, **options))


def fits_peepholes(cell):
    return not cell.peepholes or cell.outputs <= cell.cells


@given(seeds, steps, cells.filter(fits_peepholes), st.integers(9, 15), options([TANH], **clips))
def test_integer_lstm(seed, shape, cell, point, options):
    check(files.integer_lstm(RecurrentFile(seed, "int8"), shape, cell, 2**-point, **options))


@pytest.mark.parametrize("normalized", [False, True])
@given(
    seeds,
    sequences,
    cells.filter(fits_peepholes),
    st.integers(9, 15),
    options([TANH, NONE, RELU], "time_major", **clips),
)
def test_integer_sequence_lstm(normalized, seed, shape, cell, point, options):
    cell = replace(cell, normalized=normalized)
    check(files.integer_lstm(RecurrentFile(seed, "int8"), shape, cell, 2**-point, **options))


@given(seeds, steps, cells, widths, options([TANH], **clips))
def test_integer_lstm_with_8_bit_products(seed, shape, cell, outputs, options):
    cell = Cell(cell.cells, outputs, projection_bias=True, coupled=True, normalized=True)
    check(files.integer_lstm(RecurrentFile(seed, "int8"), shape, cell, 2**-15, 8, **options))


@pytest.mark.parametrize("integer", [False, True])
@given(seeds, steps, widths, flags)
def test_basic_lstm(integer, seed, shape, size, stateful):
    check(files.basic_lstm(RecurrentFile(seed), shape, size, integer, stateful))


@each_weights
@given(
    seeds,
    sequences,
    narrowing_cells,
    cells,
    st.sampled_from([None, "backward", 2, 5]),
    options(squashing, "time_major", "merge_outputs", **clips),
)
def test_bidirectional_lstm(weights, seed, shape, forward, backward, aux, options):
    # LiteRT insists on equal sizes, and runs past its states on a merged batch-major batch.
    backward = replace(backward, cells=forward.cells, projected=forward.projected)
    if options["merge_outputs"] and not options["time_major"]:
        shape = (1, *shape[1:])
    file = RecurrentFile(seed, weights)
    check(files.bidirectional_lstm(file, shape, forward, backward, aux, **options))


@each_weights
@given(seeds, steps, widths, options([NONE, *squashing]))
def test_rnn(weights, seed, shape, units, options):
    check(files.rnn(RecurrentFile(seed, weights), shape, units, **options))


@each_weights
@given(seeds, sequences, widths, options([NONE, *squashing], "time_major"))
def test_sequence_rnn(weights, seed, shape, units, options):
    check(files.rnn(RecurrentFile(seed, weights), shape, units, **options))


@each_weights
@given(
    seeds,
    sequences,
    st.tuples(widths, widths),
    st.sampled_from([None, "backward", "weighed"]),
    options([NONE, *squashing], "time_major", "merge_outputs"),
)
def test_bidirectional_rnn(weights, seed, shape, units, aux, options):
    is_symmetric = weights != "float32" and not options["asymmetric_quantize_inputs"]
    # LiteRT crashes here, on the zero points that it does not have.
    assume(
        not (is_symmetric and options["merge_outputs"] and options["time_major"] and shape[1] > 1)
    )
    if aux == "weighed":
        aux = shape[2] + (weights == "float32" and not options["time_major"])
    check(files.bidirectional_rnn(RecurrentFile(seed, weights), shape, units, aux, **options))


@each_weights
@given(seeds, steps, widths, small, flags, options([NONE, *squashing], rank=small))
def test_svdf(weights, seed, shape, units, taps, has_bias, options):
    check(files.svdf(RecurrentFile(seed, weights), shape, units, taps, has_bias, **options))


@given(seeds, steps, widths, small, flags, options([RELU], rank=small))
def test_integer_svdf(seed, shape, units, taps, has_bias, options):
    file = RecurrentFile(seed, "int8")
    check(files.svdf(file, shape, units, taps, has_bias, integer=True, **options))


PLAIN = {"fused_activation_function": TANH}
FULL = Cell(6, 4, projection_bias=True, peepholes=True, normalized=True)


def test_a_long_integer_sequence_stays_exact():
    cell = replace(FULL, cells=100, projected=40)
    check(files.integer_lstm(RecurrentFile(weights="int8"), (2, 60, 300), cell, **PLAIN))


@pytest.mark.parametrize("cells", [15, 47])
def test_peepholes_round_ties_as_litert_s_blocks_of_16_do(cells):
    """Small weights of a large scale make ties common."""
    file = RecurrentFile(weights="int8")
    data = files.integer_lstm(file, (200, 4, 8), Cell(cells, peepholes=True), 2**-15, **PLAIN)
    for port in (9, 10, 11):
        scale = schema.QuantizationParametersT(scale=[2**-3], zeroPoint=[0])
        weights = np.arange(cells, dtype=np.int16) % 7 - 3
        data = changed(data, port, weights, quantization=scale)
    check(data)


def test_svdf_s_factors_are_worked_out_in_float64():
    """In float32, one remembered value in some thousands is a step off."""
    file = RecurrentFile(1, "int8")
    options = {"rank": 1, "fused_activation_function": RELU}
    check(files.svdf(file, (4000, 8), 64, 2, True, integer=True, **options))


def test_8_bit_products_are_projected_with_a_16_bit_factor():
    cell = Cell(4, 2000, projection_bias=True, coupled=True, normalized=True)
    data = files.integer_lstm(RecurrentFile(weights="int8"), (8, 5), cell, 2**-15, 8, **PLAIN)
    check(data)


def test_a_trained_lstm(corpus):
    check((corpus / "tflite/trained_lstm.tflite").read_bytes())


def test_state_lasts_on_each_backend(backend):
    check(files.lstm(RecurrentFile(), (2, 3, 5), FULL, **PLAIN), backend)


@pytest.mark.parametrize("weights", ["float32", "int8"])
def test_a_merged_batch_major_batch_equals_litert_s_unmerged_one(weights):
    merged, apart = (
        files.bidirectional_lstm(
            RecurrentFile(weights=weights),
            (3, 4, 5),
            Cell(),
            Cell(),
            time_major=False,
            merge_outputs=merge,
            **PLAIN,
        )
        for merge in (True, False)
    )
    model = load_bytes(merged)
    feeds = seeded_feeds(model.graph, 0)
    halves = list(LiteRT(apart, feeds).outputs.values())
    assert_all_close(model.run(feeds), {"y": np.concatenate(halves, axis=2)})


def changed(data, port, contents=None, **fields):
    """`data` with other fields for the tensor at `port`, or without it if there are none."""
    model = unpack(data)
    graph = model.subgraphs[0]
    [operator] = graph.operators
    for name, value in fields.items():
        setattr(graph.tensors[operator.inputs[port]], name, value)
    if contents is not None:
        model.buffers[graph.tensors[operator.inputs[port]].buffer].data = contents.view(np.uint8)
    if not fields:
        operator.inputs = [-1 if i == port else index for i, index in enumerate(operator.inputs)]
    return pack(model)


def float_file(cell=FULL, **options):
    return files.lstm(RecurrentFile(), (2, 3, 5), cell, **PLAIN | options)


def integer_file(cell=FULL, shape=(2, 3, 5), **options):
    return files.integer_lstm(RecurrentFile(weights="int8"), shape, cell, **PLAIN | options)


def test_time_may_be_dynamic_but_the_batch_must_fit_the_state():
    data = changed(float_file(), 0, shapeSignature=[-1, -1, 5])
    model = load_bytes(data)
    for length in (1, 7):
        feeds = {"x": noise(2, length, 5)}
        assert_all_close(model.run(feeds), LiteRT(data, feeds).outputs)
    assert model.run(noise(2, 0, 5))["y"].shape == (2, 0, 4)
    with pytest.raises(InputError, match="hidden must hold batch x outputs = 12"):
        model.run(noise(3, 7, 5))


def test_macs_count_each_matrix_once_a_step():
    per_step = 4 * 6 * 5 + 4 * 6 * 4 + 4 * 6
    assert load_bytes(float_file()).summary()["macs"].sum() == 2 * 3 * per_step


def per_channel():
    scales = schema.QuantizationParametersT(scale=[0.1, 0.2] * 3, zeroPoint=[0] * 6)
    return changed(
        files.lstm(RecurrentFile(weights="int8"), (2, 5), FULL, **PLAIN), 2, quantization=scales
    )


def sparse_weights():
    """Its first matrix lists each of its rows in full."""
    rows = schema.DimensionMetadataT(denseSize=6)
    columns = schema.DimensionMetadataT(denseSize=5)
    sparsity = schema.SparsityParametersT(traversalOrder=[0, 1], dimMetadata=[rows, columns])
    data = files.lstm(RecurrentFile(weights="int8"), (2, 5), FULL, **PLAIN)
    return changed(data, 1, sparsity=sparsity)


def integer_svdf(activation=RELU):
    file = RecurrentFile(weights="int8")
    return files.svdf(file, (1, 4), 2, 3, True, True, rank=1, fused_activation_function=activation)


REFUSED = {
    "without an activation": lambda: float_file(fused_activation_function=NONE),
    "the fused activation 9": lambda: float_file(fused_activation_function=9),
    "with W_f as int8 with several scales": per_channel,
    "with sparse weights": sparse_weights,
    "with x as int16": lambda: changed(integer_file(), 0, type=schema.TensorType.INT16),
    "with bias_f as int32 without a scale": lambda: changed(integer_file(), 13, quantization=None),
    "no power of two": lambda: integer_file(cell_scale=0.001),
    "more outputs than cells": lambda: integer_file(replace(FULL, projected=7)),
    "with 8-bit products": lambda: integer_file(shape=(2, 5), cell_scale=2**-15, gate_bits=8),
    "on integers without RELU": lambda: integer_svdf(NONE),
    "with memory as int8": lambda: changed(integer_svdf(), 4, type=schema.TensorType.INT8),
    "an auxiliary input of another width": lambda: files.bidirectional_rnn(
        RecurrentFile(), (2, 3, 5), (4, 4), 2, time_major=True
    ),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_litert_cannot_run_right_is_refused(reason):
    model = load_bytes(REFUSED[reason]())
    with pytest.raises(UnsupportedError, match=reason):
        model.compile()


@pytest.mark.parametrize("make", [float_file, integer_file])
@pytest.mark.parametrize("port", [port for port in range(24) if port != 17])
def test_only_the_projection_s_bias_can_go_missing_alone(make, port):
    with pytest.raises(FileError, match=r"is missing|but no W_i"):
        load_bytes(changed(make(), port))


@pytest.mark.parametrize("port", range(24))
def test_an_operand_of_the_wrong_size_is_an_error(port):
    data = float_file()
    graph = unpack(data).subgraphs[0]
    *leading, last = graph.tensors[graph.operators[0].inputs[port]].shape
    with pytest.raises(FileError, match=r"differ|must hold"):
        load_bytes(changed(data, port, shape=[*leading, last - 1]))


def test_both_directions_must_read_equally_long_sequences():
    data = files.bidirectional_rnn(RecurrentFile(), (2, 3, 5), (4, 4), "backward", time_major=True)
    with pytest.raises(FileError, match="steps at aux differ"):
        load_bytes(changed(data, 9, shape=[4, 3, 5]))
