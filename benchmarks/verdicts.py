"""Whether `nnkit.compare` can be trusted, as onnxruntime and LiteRT judge it.

    python -m benchmarks.verdicts [--faults 5000] [--correct 1000] [--networks FOLDER]

A faulty pair is a file and a copy with one thing wrong, on which the file's own runtime gives other
outputs. A correct pair is a file and what passes and exports make of it, on which the runtimes
agree. The files are random graphs, their quantized twins,
the int8 samples, and the .onnx files in FOLDER.
"""

import argparse
import functools
import itertools
import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import flatbuffers
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnxruntime import quantization

import nnkit
from benchmarks import mutations
from benchmarks.faults import SAMPLES
from benchmarks.random_graphs import Feeds, Subject, random_graph
from nnkit import passes

DIFFERS, DIFFERS_QUANTIZED, AGREES, AGREES_QUANTIZED = 1e-3, 0.1, 3e-5, 0.05
"""The runtimes' largest difference, as a part of the largest magnitude in an output's channel."""
NETWORK_EVERY, INT8_EVERY, TWIN_EVERY = 12, 23, 11


class Trial(NamedTuple):
    title: str
    kind: str
    report: nnkit.Report | None
    """None if compare refused the pair."""
    touched: Sequence[str] = ()

    @property
    def result(self) -> str:
        return "refused" if self.report is None else self.report.result

    @property
    def names_the_layer(self) -> bool:
        """The one that was touched, or the one that it is judged as a part of."""
        if self.report is None:
            return False
        notes = self.report.table.set_index("layer")["note"]
        right = {
            *self.touched,
            *(notes.get(x, "").removeprefix("fused into ") for x in self.touched),
        }
        return not right.isdisjoint(self.report.culprits)


def outputs_of(path: Path, feeds: Feeds) -> Feeds | None:
    """From the file's own runtime; None if that refuses."""
    try:
        if path.suffix == ".onnx":
            options = onnxruntime.SessionOptions()
            options.log_severity_level, options.intra_op_num_threads = 4, 1
            session = onnxruntime.InferenceSession(path, options)
            names = [output.name for output in session.get_outputs()]
            return dict(zip(names, session.run(names, feeds), strict=True))
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        runtime = Interpreter(str(path), experimental_op_resolver_type=kernels)
        inputs = runtime.get_input_details()
        for x in inputs:
            runtime.resize_tensor_input(x["index"], feeds[x["name"]].shape)
        runtime.allocate_tensors()
        for x in inputs:
            runtime.set_tensor(x["index"], feeds[x["name"]])
        runtime.invoke()
        return {x["name"]: runtime.get_tensor(x["index"]) for x in runtime.get_output_details()}
    except Exception:  # the runtimes' errors share no narrower base
        return None


def gap_between(ours: Feeds, theirs: Feeds) -> float:
    gaps = [0.0]
    for name, x in ours.items():
        if (y := theirs.get(name)) is None or x.squeeze().shape != y.squeeze().shape:
            return np.inf
        if x.ndim == y.ndim and x.shape[:1] != y.shape[:1]:
            return np.inf
        y = y.reshape(x.shape)  # axes of size 1 may come and go
        x, y = np.nan_to_num(x.astype(float), nan=1e30), np.nan_to_num(y.astype(float), nan=1e30)
        others = (0, *range(2, x.ndim)) if x.ndim > 2 else None
        peaks = np.abs(x).max(others, keepdims=True).clip(1e-2)
        with np.errstate(all="ignore"):
            gaps.append(float((np.abs(x - y) / peaks).max()))
    return max(gaps)


@functools.lru_cache(maxsize=1)
def _network(path: Path) -> Subject:
    model = onnx.load(path)
    [entry] = model.graph.input
    dims = [dim.dim_value for dim in entry.type.tensor_type.shape.dim]

    def feeds(rng: np.random.Generator) -> Feeds:
        if len(dims) == 2:
            return {entry.name: rng.integers(1000, size=(2, 24))}
        return {entry.name: rng.standard_normal((1, *dims[1:]), np.float32)}

    return Subject(model, feeds)


def _subject(seed: int, networks: Sequence[Path]) -> tuple[str, Subject]:
    if networks and seed % NETWORK_EVERY == 0:
        path = networks[seed // NETWORK_EVERY % len(networks)]
        return path.stem, _network(path)
    return f"graph {seed}", random_graph(seed)


def _renamed(model: onnx.ModelProto) -> dict[str, str]:
    """Give the inner tensors new names, so that no name helps to line them up."""
    ends = {x.name for x in (*model.graph.input, *model.graph.output)}
    made = [x for node in model.graph.node for x in node.output if x and x not in ends]
    new = {name: f"t{number}" for number, name in enumerate(reversed(made))}

    def rename(graph: onnx.GraphProto) -> None:
        for node in graph.node:
            node.name = ""
            for ports in (node.input, node.output):
                ports[:] = [new.get(name, name) for name in ports]
            for attribute in node.attribute:
                rename(attribute.g)

    rename(model.graph)
    del model.graph.value_info[:]
    return new


def _compared(
    first: Path, second: Path, feeds: Feeds, rng: np.random.Generator
) -> nnkit.Report | None:
    """On the judge's inputs or on nnkit's own, and on NumPy or on the runtimes."""
    runtimes = {".onnx": "onnxruntime", ".tflite": "litert:optimized"}
    backends = [runtimes[x.suffix] for x in (first, second)] if rng.integers(4) == 0 else None
    inputs = feeds if rng.integers(2) else None
    try:
        return nnkit.compare(
            nnkit.load(first), nnkit.load(second), backends=backends, inputs=inputs
        )
    except nnkit.NNKitError as refusal:
        print(refusal)
        return None


def _converted(source: Path, stem: Path, rng: np.random.Generator) -> Path | None:
    """Through some passes and into either format; None if nnkit refuses that."""
    target = stem.with_suffix(str(rng.choice([".onnx", ".tflite"])))
    chosen = [x for x in (passes.simplify, passes.to_nhwc) if rng.integers(2)]
    try:
        nnkit.load(source).apply(*chosen).save(target)
    except nnkit.NNKitError:
        return None
    return target


def _onnx_fault(
    sound: Path, target: Path, kind: str, rng: np.random.Generator
) -> tuple[list[str], ...] | None:
    model = onnx.load(sound)
    if (touched := mutations.ONNX[kind](model.graph, rng)) is None:
        return None
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    names = _renamed(model) if rng.integers(2) else {}
    onnx.save(model, target)
    return touched, [names.get(name, name) for name in touched]


def _tflite_fault(
    sound: Path, target: Path, kind: str, rng: np.random.Generator
) -> tuple[list[str], ...] | None:
    model = schema.ModelT.InitFromPackedBuf(bytearray(sound.read_bytes()))
    if (touched := mutations.TFLITE[kind](model, rng)) is None:
        return None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    target.write_bytes(builder.Output())
    return touched, touched


def faulty_trial(seed: int, folder: Path, networks: Sequence[Path] = ()) -> Trial | None:
    """None if a few tries plant no fault that the runtime shows."""
    rng, sound = np.random.default_rng([seed, 1]), folder / "sound.onnx"
    title, subject = _subject(seed, networks)
    feeds, is_random = subject.feeds(rng), title.startswith("graph")
    onnx.save(subject.model, sound)
    least = DIFFERS
    if is_random and seed % INT8_EVERY == 0:
        sound = SAMPLES / f"digits_{rng.choice(['mobilenet', 'inception'])}_int8.tflite"
        [entry] = Interpreter(str(sound)).get_input_details()
        pixels = rng.integers(-128, 128, entry["shape"]).astype(entry["dtype"])
        title, feeds = sound.stem, {entry["name"]: pixels}
    elif is_random and seed % TWIN_EVERY == 0:
        samples = [feeds, *(subject.feeds(rng) for _ in range(7))]
        if not (name := _quantize(subject, samples, sound := folder / "quantized.onnx", rng)):
            return None
        title, least = f"{title} as {name}", DIFFERS_QUANTIZED
    elif is_random and rng.integers(5) == 0:
        sound = _converted(sound, folder / "converted", rng) or sound
    is_onnx = sound.suffix == ".onnx"
    kind = str(rng.choice(list(mutations.ONNX if is_onnx else mutations.TFLITE)))
    broken, expected = folder / f"broken{sound.suffix}", outputs_of(sound, feeds)
    for _ in range(8):
        touched = (_onnx_fault if is_onnx else _tflite_fault)(sound, broken, kind, rng)
        found = expected and touched and outputs_of(broken, feeds)
        if found and gap_between(expected, found) > least:
            break
    else:
        return None
    files, is_reversed = [sound, broken], int(rng.integers(2))
    first, second = files[::-1] if is_reversed else files
    if is_onnx and is_random and rng.integers(3) == 0:  # so that the graphs differ in more
        converted = _converted(second, folder / "second", rng)
        plain, results = outputs_of(second, feeds), converted and outputs_of(converted, feeds)
        second = converted if results and gap_between(plain, results) < AGREES else second
    title = f"{title}, {first.name} against {second.name}"
    return Trial(title, kind, _compared(first, second, feeds, rng), touched[is_reversed])


def correct_trial(seed: int, folder: Path, networks: Sequence[Path] = ()) -> Trial | None:
    rng, sound = np.random.default_rng([seed, 2]), folder / "sound.onnx"
    title, subject = _subject(seed, networks)
    feeds, model = subject.feeds(rng), onnx.ModelProto()
    onnx.save(subject.model, sound)
    model.CopyFrom(subject.model)
    if rng.integers(2):
        _renamed(model)
    onnx.save(model, other := folder / "renamed.onnx")
    if rng.integers(4) == 0:  # another converter's work
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.optimized_model_filepath = 4, str(folder / "ort.onnx")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        onnxruntime.InferenceSession(other, options)
        other = Path(options.optimized_model_filepath)
    elif not (other := _converted(other, folder / "converted", rng)):
        return None
    expected, found = outputs_of(sound, feeds), outputs_of(other, feeds)
    if not (expected and found and gap_between(expected, found) < AGREES):
        return None
    first, second = (sound, other) if rng.integers(2) else (other, sound)
    title = f"{title}, {first.name} against {second.name}"
    return Trial(title, "correct", _compared(first, second, feeds, rng))


def _quantize(
    subject: Subject, samples: Sequence[Feeds], target: Path, rng: np.random.Generator
) -> str | None:
    """With onnxruntime's quantizer. Returns the activations' type, or None if that fails."""
    onnx.save(subject.model, source := target.with_name("float.onnx"))
    reader = SimpleNamespace(get_next=functools.partial(next, iter(samples), None))
    kind = quantization.QuantType[rng.choice(["QInt8", "QInt8", "QUInt8", "QInt16"])]
    options = {"activation_type": kind, "per_channel": bool(rng.integers(2))}
    try:
        with np.errstate(all="ignore"):
            quantization.quantize_static(source, target, reader, **options)
    except Exception:  # such as for a range that is not finite
        return None
    return kind.name


def quantized_trial(seed: int, folder: Path, networks: Sequence[Path] = ()) -> Trial | None:
    """A correct pair: onnxruntime's quantized twin of a random graph, and an export of that."""
    rng, subject = np.random.default_rng([seed, 3]), random_graph(seed)
    samples = [subject.feeds(rng) for _ in range(8)]
    if not (kind := _quantize(subject, samples, sound := folder / "quantized.onnx", rng)):
        return None
    if not (other := _converted(sound, folder / "converted", rng)):
        return None
    expected, found = (outputs_of(path, samples[0]) for path in (sound, other))
    if not (expected and found and gap_between(expected, found) < AGREES_QUANTIZED):
        return None
    first, second = (sound, other) if rng.integers(2) else (other, sound)
    title = f"graph {seed} as {kind}, {first.name} against {second.name}"
    return Trial(title, "correct, int", _compared(first, second, samples[0], rng))


def trials(
    make: Callable[..., Trial | None], count: int, seed: int, networks: Sequence[Path] = ()
) -> Iterator[tuple[int, Trial]]:
    with tempfile.TemporaryDirectory() as folder:
        made = ((x, make(x, Path(folder), networks)) for x in itertools.count(seed))
        yield from itertools.islice(((x, trial) for x, trial in made if trial), count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=5000)
    parser.add_argument("--correct", type=int, default=1000)
    parser.add_argument("--quantized", type=int, default=300, help="correct pairs of that kind")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--networks", type=Path, help="a folder of PyTorch's ONNX exports")
    options = parser.parse_args()
    networks = sorted(options.networks.glob("*.onnx")) if options.networks else []
    counts: dict[str, Counter[str]] = {}
    logging.disable(logging.WARNING)  # the quantizer's advice
    for make, count in (
        (faulty_trial, options.faults),
        (correct_trial, options.correct),
        (quantized_trial, options.quantized),
    ):
        for seed, trial in trials(make, count, options.seed, networks):
            is_correct = trial.kind.startswith("correct")
            marks = ["trials", trial.result, *(["named"] if trial.names_the_layer else [])]
            marks += [] if trial.title.startswith(("graph", "digits")) else ["networks"]
            for kind in [trial.kind] if is_correct else [trial.kind, "all faults"]:
                counts.setdefault(kind, Counter()).update(marks)
            if trial.result != "equal" if is_correct else "named" not in marks:
                finding = "refused" if trial.report is None else trial.report.verdict
                print(
                    f"{seed}: {trial.kind} {trial.touched} in {trial.title}: {finding}", flush=True
                )
    columns = ("trials", "networks", "equal", "inconclusive", "different", "refused", "named")
    print(f"{'':<14}", *(f"{column:>12}" for column in columns))
    for kind, counter in sorted(counts.items()):
        print(f"{kind:<14}", *(f"{counter[column]:>12}" for column in columns))


if __name__ == "__main__":
    main()
