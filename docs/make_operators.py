"""Writes the tables of operators from the code. A test fails when they are out of date."""

import functools
import inspect
import itertools
from pathlib import Path

from onnx import defs

import nnkit.formats.onnx.reader.operators
import nnkit.formats.tflite.reader.operators  # noqa: F401
from nnkit.formats.onnx import schemas
from nnkit.formats.onnx.reader import context as onnx_context
from nnkit.formats.onnx.reader import sequences
from nnkit.formats.tflite.reader.context import READERS
from nnkit.ops import OPS, OPSET
from nnkit.ops.quantized.kernels import INTEGER_KERNELS
from nnkit.plan.kernels import GENERATORS

OPSETS = range(7, schemas.NEWEST_OPSET + 1)


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def note(reader):
    """The first paragraph of its docstring."""
    return " ".join((inspect.getdoc(reader) or "").split("\n\n")[0].split())


def operator_rows(names):
    """Operators that share a reader share a row."""
    rows = {}
    for name in sorted(names):
        rows.setdefault(READERS[name], []).append(name)
    for reader, group in rows.items():
        yield ", ".join(group), note(reader)


def op_rows():
    for name, op in sorted(OPS.items(), key=lambda item: (item[1].family, item[0])):
        integers = "kernel" if name in INTEGER_KERNELS else "moved" if op.moves_data else ""
        yield name, op.family, "yes" * op.in_onnx, integers, "yes" * (name in GENERATORS)


def onnx_reading(name, opset):
    """A note on how the operator is read in this opset, or None if it is not."""
    if not defs.has(name, opset):
        return None
    for opsets, reader in onnx_context.READERS.get(("", name), ()):
        if opset in opsets:
            return note(reader)
    if name in sequences.OPERATORS:
        return "With [some limits](onnx.md#sequences)."
    if name in OPS and OPS[name].in_onnx:
        return "" if opset >= schemas.MEANING_SINCE.get(name, 1) else None
    schema = defs.get_schema(name, opset)
    has_body = schema.has_function or schema.has_context_dependent_function
    return "Read from its function body." if has_body and name != "SequenceMap" else None


def onnx_rows(names):
    """Operators that are read alike in the same opsets share a row."""
    rows = {}
    for name in names:
        for text, run in itertools.groupby(OPSETS, functools.partial(onnx_reading, name)):
            first, *later = run
            if text is not None:
                span = f"{first} to {later[-1]}" if later else str(first)
                is_whole = OPSETS[-1] in (first, *later) and not (
                    first > 7 and defs.has(name, first - 1)
                )
                rows.setdefault(("all" if is_whole else span, text), []).append(name)
    return [(", ".join(group), *key) for key, group in rows.items()]


def contrib_rows():
    rows = {}
    for (domain, name), [(_, reader), *_] in sorted(onnx_context.READERS.items()):
        if domain == "com.microsoft":
            rows.setdefault(note(reader), []).append(name)
    return [(", ".join(group), text) for text, group in rows.items()]


def onnx_page():
    names = sorted({schema.name for schema in defs.get_all_schemas_with_history()})
    names = [name for name in names if defs.has(name, OPSETS[-1])]
    opaque = [name for name in names if onnx_reading(name, OPSETS[-1]) is None]
    return f"""# ONNX operators

This page is generated from the code by `python docs/make_operators.py`.
[Reading ONNX](onnx.md) explains how ONNX files are loaded.

## The default domain

nnkit reads {len(names) - len(opaque)} of the {len(names)} operators of opset {OPSETS[-1]}. \
"all" means every opset from {OPSETS[0]} on that has the operator.

{table(["operators", "opsets", "notes"], onnx_rows(names))}

The others load as opaque layers, which can be viewed but not run: {", ".join(opaque)}.

## com.microsoft

{table(["operators", "notes"], contrib_rows())}
"""


def page():
    builtins = [name for name in READERS if name.isupper()]
    return f"""# Operators

This page is generated from the code by `python docs/make_operators.py`.
[ONNX's operators](onnx-operators.md) are listed on a separate page.

## TFLite and Circle

nnkit reads these {len(builtins)} builtin operators.
Any other operator loads as an opaque layer, which can be viewed but not run.
[Quantized models](quantization.md) says which integer results match LiteRT's exactly.

{table(["builtins", "notes"], operator_rows(builtins))}

{table(["custom op", "notes"], operator_rows(READERS.keys() - builtins))}

## nnkit's ops

These are the ops that a model's graph consists of, and that `nnkit.Builder` can add.

- **ONNX**: the op has the same name, inputs and attributes as in ONNX opset {OPSET}.
- **Integers**: how the op handles quantized tensors. "kernel" means that it has an integer kernel,
  and "moved" that it only rearranges the stored integers. Other ops dequantize their inputs,
  compute in float and quantize the result.
- **OpenCL**: the op has a float32 kernel of its own. Reshapes need none, and many others are
  decomposed; see [backends](backends.md).

{table(["op", "family", "ONNX", "integers", "OpenCL"], op_rows())}
"""


PAGES = {"operators.md": page, "onnx-operators.md": onnx_page}

if __name__ == "__main__":
    for name, text in PAGES.items():
        Path(__file__).with_name(name).write_text(text(), encoding="utf-8")
