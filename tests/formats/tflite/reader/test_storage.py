"""The ways in which a file can store its weights, op codes and labels."""

import io
import itertools
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from tests.support.oracles import LiteRT, assert_all_close, assert_matches_litert
from tests.support.tflite_files import TFLiteFile, load_bytes, noise, pack, small_network, unpack

INPUTS = {"image": noise(1, 12, 12, 3)}


def assert_is_the_small_network(data):
    model = load_bytes(data)
    assert_all_close(model.run(INPUTS), LiteRT(small_network(), INPUTS).outputs)
    return model


def sparse_file(dense, order, blocks, compressed, index_type="Int32Vector"):
    """`blocks` maps axes to block sizes; `compressed` says which levels leave out zeros."""
    split = dense.reshape(
        [
            n
            for axis, size in enumerate(dense.shape)
            for n in (size // blocks.get(axis, 1), blocks.get(axis, 1))
        ]
    )
    outer, inner = range(0, split.ndim, 2), [2 * axis + 1 for axis in blocks]
    ones = [axis for axis in range(split.ndim) if axis not in (*outer, *inner)]
    tree = split.transpose(*outer, *inner, *ones).reshape(
        [split.shape[a] for a in (*outer, *inner)]
    )
    nodes, levels = [tree.transpose(order)], []
    for is_compressed, dim in zip(compressed, order, strict=True):
        kept = [
            [i for i, child in enumerate(node) if child.any() or not is_compressed]
            for node in nodes
        ]
        level = schema.DimensionMetadataT(format=int(is_compressed), denseSize=tree.shape[dim])
        if is_compressed:
            vector = getattr(schema, f"{index_type}T")
            level.arraySegmentsType = level.arrayIndicesType = getattr(
                schema.SparseIndexVector, index_type
            )
            level.arraySegments = vector([0, *itertools.accumulate(map(len, kept))])
            level.arrayIndices = vector([i for row in kept for i in row])
        levels.append(level)
        nodes = [node[i] for node, row in zip(nodes, kept, strict=True) for i in row]
    file = TFLiteFile()
    sparsity = schema.SparsityParametersT(list(order), list(blocks), levels)
    stored = file.tensor(
        dense.shape, dense.dtype, buffer=file.buffer(np.array(nodes).tobytes()), sparsity=sparsity
    )
    return file, file.op("DENSIFY", [stored], file.tensor(dense.shape, dense.dtype, "dense"))


@given(
    st.data(),
    st.sampled_from([{}, {1: 2}, {0: 2, 1: 3}, {2: 4}]),
    st.sampled_from(["Int32Vector", "Uint16Vector", "Uint8Vector"]),
)
def test_sparse_weights(data, blocks, index_type):
    dense = (noise(4, 6, 4) * 20).astype(data.draw(st.sampled_from(["float32", "float16", "int8"])))
    dense[(noise(4, 6, 4, seed=1) < 0.8) | (noise(4, 1, 1) < 0)] = 0
    order = [
        *data.draw(st.permutations(range(3))),
        *data.draw(st.permutations(range(3, 3 + len(blocks)))),
    ]
    compressed = [data.draw(st.booleans()) for _ in range(3)] + [False] * len(blocks)
    file, y = sparse_file(dense, order, blocks, compressed, index_type)
    model = assert_matches_litert(file.to_bytes(y))
    np.testing.assert_array_equal(model.run({})["dense"], dense)


@pytest.mark.parametrize(
    "damage",
    [
        lambda sparsity: sparsity.dimMetadata[1].arrayIndices.values.__setitem__(0, 3),
        lambda sparsity: sparsity.dimMetadata[1].arraySegments.values.pop(),
        lambda sparsity: setattr(sparsity.dimMetadata[1], "format", 0),
        lambda sparsity: setattr(sparsity, "traversalOrder", [1, 1]),
    ],
)
def test_damaged_sparse_weights(damage):
    file, y = sparse_file(np.eye(3, dtype=np.float32), [0, 1], {}, [False, True])
    damage(file.table.tensors[0].sparsity)
    with pytest.raises(nnkit.NNKitError, match="'t0' is damaged: it is sparse"):
        load_bytes(file.to_bytes(y))


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("int4", [1, 2, -1, -8, 7]), ("uint4", [1, 2, 15, 8, 7]), ("int2", [1, 0, -2, 0, -1])],
)
def test_packed_integers_start_in_the_lowest_bits(dtype, expected):
    file = TFLiteFile()
    packed = bytes([0x21, 0x8F, 0x07])
    stored = file.tensor(
        (5,), dtype, quant=(0.5, 0), buffer=file.buffer(packed[: 2 if dtype == "int2" else 3])
    )
    model = assert_matches_litert(
        file.to_bytes(file.op("DEQUANTIZE", [stored], file.tensor(name="y")))
    )
    assert (model.run({})["y"] * 2).tolist() == expected


def test_weights_stored_after_the_flatbuffer():
    model = unpack(small_network())
    outside, payload = [buffer for buffer in model.buffers if buffer.data is not None], b""
    for buffer in outside:
        buffer.offset, buffer.size = 1 << 14 | len(payload), len(buffer.data)
        payload += buffer.data.tobytes()
        buffer.data = None
    data = pack(model).ljust(1 << 14, b"\0") + payload
    assert_all_close(LiteRT(data, INPUTS).outputs, assert_is_the_small_network(data).run(INPUTS))
    with pytest.raises(nnkit.NNKitError, match="cut off"):
        load_bytes(data[:-1])


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_an_op_code_in_either_field_alone(unset):
    model = unpack(small_network())
    for code in model.operatorCodes:
        setattr(code, unset, 0)
    assert_is_the_small_network(pack(model))


def as_circle(model):
    model.version = 0
    for subgraph in model.subgraphs:
        subgraph.debugMetadataIndex = -1
    data = pack(model)
    return data[:4] + b"CIR0" + data[8:]


def test_circle_shares_its_ops_and_keeps_its_own_opaque(tmp_path):
    model = unpack(small_network())
    (tmp_path / "model.circle").write_bytes(as_circle(model))
    assert_all_close(
        nnkit.load(tmp_path / "model.circle").run(INPUTS), LiteRT(small_network(), INPUTS).outputs
    )

    model.operatorCodes[-1].builtinCode = model.operatorCodes[-1].deprecatedBuiltinCode = -2
    with pytest.raises(nnkit.NNKitError, match="INSTANCE_NORM: 'scores'"):
        load_bytes(as_circle(model)).run(INPUTS)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda graph: setattr(graph.operators[-2].builtinOptions, "quantSpec", [1]),
            "newer than nnkit",
        ),
        (lambda graph: setattr(graph.tensors[1], "externalBuffer", 1), "separate file"),
        (lambda graph: setattr(graph.tensors[1], "type", schema.TensorType.FLOAT8_E5M2), "FLOAT8"),
    ],
)
def test_what_is_newer_than_nnkit_is_refused_and_not_ignored(change, cause):
    model = unpack(small_network())
    change(model.subgraphs[0])
    loaded = load_bytes(pack(model))
    with pytest.raises(nnkit.NNKitError, match=cause):
        loaded.run(INPUTS)


def table(builder, **slots):
    """A table whose slots, named s0, s1..., hold offsets, or small numbers given as bytes."""
    builder.StartObject(8)
    for slot, value in slots.items():
        if isinstance(value, bytes):
            builder.PrependInt8Slot(int(slot[1:]), value[0], 0)
        else:
            builder.PrependUOffsetTRelativeSlot(int(slot[1:]), value, 0)
    return builder.EndObject()


def test_appended_files_and_the_labels_that_the_metadata_names():
    builder = flatbuffers.Builder()

    def listing(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    files = [
        table(builder, s0=builder.CreateString(name), s2=kind)
        for name, kind in (("about.txt", b"\1"), ("classes.txt", b"\2"))
    ]
    output = table(builder, s6=listing(*files))
    builder.Finish(table(builder, s3=listing(table(builder, s3=listing(output)))))
    model = unpack(small_network())
    model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    model.metadata = [schema.MetadataT("TFLITE_METADATA", len(model.buffers) - 1)]
    file = io.BytesIO(pack(model))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("about.txt", "no labels")
        archive.writestr("classes.txt", "\ufeffzéro\r\nun\r\n")

    loaded = assert_is_the_small_network(file.getvalue())
    assert loaded.labels == ["zéro", "un"]
    assert loaded.attachments["about.txt"] == b"no labels"
    assert list(loaded.metadata) == ["TFLITE_METADATA"]
    with pytest.raises(nnkit.NNKitError, match="attached files are damaged"):
        load_bytes(file.getvalue().replace(b"no labels", b"no tables"))


def quantized_identity(quant, shape=(6,)):
    file = TFLiteFile()
    return file.to_bytes(file.op("RESHAPE", [file.input(shape, "int8", "x", quant), list(shape)]))


def test_floats_are_quantized_on_the_way_in_as_litert_would_and_dequantized_on_request():
    reals = np.array([-100, -0.75, -0.25, 0.25, 0.7, np.inf], np.float32)
    file = TFLiteFile()
    y = file.op("QUANTIZE", [file.input((5,), name="x")], file.tensor((5,), "int8", "y", (0.5, 3)))
    expected = [*LiteRT(file.to_bytes(y), {"x": reals[:5]})["y"], 127]

    model = load_bytes(quantized_identity((0.5, 3)))
    for given_as in reals, reals.astype(np.float64), np.array(expected, np.int8):
        [stored] = model.run(given_as).values()
        assert (stored.dtype, stored.tolist()) == (np.int8, expected)
    [real] = model.run(reals, dequantize=True).values()
    assert (real.dtype, real.tolist()) == (np.float32, [-65.5, -1, -0.5, 0.5, 0.5, 62])
    for wrong, cause in (np.zeros(6, np.uint8), "int8, not uint8"), (reals * np.nan, "NaN"):
        with pytest.raises(nnkit.NNKitError, match=cause):
            model.run(wrong)


def test_scales_that_do_not_fit_their_axis():
    with pytest.raises(nnkit.NNKitError, match="2 scales for axis 1"):
        load_bytes(quantized_identity(([1, 2], 0, 1), (2, 3)))


def test_scales_that_fit_only_the_shape_that_the_file_claims():
    file = TFLiteFile()
    y = file.op("QUANTIZE", [file.input((2, 3))], file.tensor((2, 2), "int8", "y", ([1, 2], 0, 1)))
    with pytest.raises(nnkit.NNKitError, match=r"'y'.*cannot be int8\[2, 3\]"):
        load_bytes(file.to_bytes(y))
