"""How often `nnkit.compare` names exactly the layers in which faults were planted.

    python -m benchmarks.faults [--trials 300] [--seed 0]

A trial breaks one file of a correct pair in one to three layers, shuffles its tensors' names and
its outputs, and compares it with the other file, as the first or as the second side. The pairs
are the samples, and those in NNKIT_CORPUS and NNKIT_KERAS_MODELS if these are set.
"""

import argparse
import functools
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import nnkit
from benchmarks.planting import Site, opened
from nnkit.data.feeds import seeded_feeds
from nnkit.ir import layers_of

SAMPLES = Path(__file__).parents[1] / "sample_models"
_ACTIVATIONS = ("relu", "clip", "sigmoid", "logistic", "swish")
_FOLDED = ("batchnorm", "scale", "add", "mul")


class Pair(NamedTuple):
    sound: Path
    broken: Path
    """The file of which a copy is broken."""


class Trial(NamedTuple):
    kinds: list[str]
    suspects: list[set[str]]
    """For each fault, the first model's layers that do the broken layer's job."""
    report: nnkit.Report

    @property
    def is_exact(self) -> bool:
        named = set(self.report.culprits)
        return len(named) == len(self.suspects) and all(named & s for s in self.suspects)


def pairs(folder: Path) -> Iterator[Pair]:
    def both_ways(stem: Path, other: Path | None = None) -> Iterator[Pair]:
        files = stem.with_suffix(".tflite"), other or stem.with_suffix(".onnx")
        yield from (Pair(*files), Pair(*reversed(files)))

    def export(path: Path) -> Path:
        nnkit.load(path).save(target := folder / f"{path.stem}_export.onnx")
        return target

    for name in ("digits_mobilenet", "digits_inception"):
        yield from both_ways(SAMPLES / name)
        yield Pair(SAMPLES / f"{name}.prototxt", SAMPLES / f"{name}.onnx")
        yield Pair(*[SAMPLES / f"{name}_int8.tflite"] * 2)
    if keras := os.environ.get("NNKIT_KERAS_MODELS"):
        for name in ("mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "inception_v3"):
            yield from both_ways(Path(keras, name))
    if corpus := os.environ.get("NNKIT_CORPUS"):
        caffe, onnx, tflite = (Path(corpus, name) for name in ("caffe", "onnx", "tflite"))
        yield Pair(caffe / "ultraface_rfb_caffe.prototxt", onnx / "ultraface_rfb_320.onnx")
        yield from both_ways(tflite / "basic_pitch_nmp", onnx / "basic_pitch.onnx")
        yield from both_ways(tflite / "deeplabv3", export(tflite / "deeplabv3.tflite"))
        yield Pair(*[tflite / "pretrainedResnet_quant.tflite"] * 2)


class Layers:
    """A sound model's layers, by their outputs' names."""

    def __init__(self, path: Path) -> None:
        self.model = nnkit.load(path)
        layers = {v.name: layer for layer in layers_of(self.model.graph) for v in layer.outputs}
        self.ops = {name: layer.op.lower() for name, layer in layers.items()}
        self.inputs = {name: [v.name for v in layer.inputs] for name, layer in layers.items()}

    def users(self, name: str) -> list[str]:
        return [user for user, inputs in self.inputs.items() if name in inputs]

    def outlines(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Of each layer's output: its size and some quantiles, which no layout changes."""
        shape = tuple(self.model.inputs[0].type.one_batch.shape)
        x = next(a for a in (x, np.moveaxis(x, 1, -1), np.moveaxis(x, -1, 1)) if a.shape == shape)
        return {
            name: np.array([a.size, *np.sort(a, None)[np.linspace(0, a.size - 1, 33, dtype=int)]])
            for name, a in self.model.run(x, keep="all").items()
            if name in self.ops and a.size
        }

    def with_folded(self, name: str) -> set[str]:
        """The layer, and the scales and biases after it that a converter may fold into it."""
        users = self.users(name)
        folds = len(users) == 1 and len(self.inputs[users[0]]) == 1
        is_folded = folds and self.ops[users[0]].startswith(_FOLDED)
        return {name} | (self.with_folded(users[0]) if is_folded else set())


class Truth:
    """Which of the sound model's layers stand for one of the other's, by their sound numbers."""

    def __init__(self, pair: Pair) -> None:
        self.sound, self.broken = Layers(pair.sound), Layers(pair.broken)
        [x] = seeded_feeds(self.sound.model.graph, 1).values()
        ours, theirs = self.sound.outlines(x), self.broken.outlines(x)
        self._twins: dict[str, str] = {}
        self._shared = set()
        for name, outline in theirs.items():
            for other, known in ours.items():
                gap = np.abs(outline[1:] - known[1:]).max()
                if outline[0] == known[0] and gap <= 1e-4 * np.abs(known[1:]).max():
                    self._twins.setdefault(name, other)
                    self._shared.add(other)

    def suspects(self, site: Site) -> set[str]:
        """Empty for a layer that only the broken file has."""
        name = site.layer
        while name not in self._twins:
            if not (users := self.broken.users(name)):
                return set()
            name = users[0]
        span = [self._twins[name]]
        for layer in span:
            span += [
                x for x in self.sound.inputs[layer] if x in self.sound.ops and x not in self._shared
            ]
        is_activation = site.kind == "activation"
        fitting = {
            x for x in span if any(a in self.sound.ops[x] for a in _ACTIVATIONS) == is_activation
        }
        return fitting or set(span)


truth_of = functools.cache(Truth)


def trial(pair: Pair, seed: int, folder: Path) -> Trial:
    rng, truth, file = np.random.default_rng(seed), truth_of(pair), opened(pair.broken)
    sites: dict[str, list[Site]] = {}
    for site in file.sites():
        sites.setdefault(site.kind, []).append(site)
    count, chosen, taken = rng.integers(1, 4), [], set[str]()
    while len(chosen) < count:
        site = sites[kind := rng.choice(sorted(sites))][rng.integers(len(sites[kind]))]
        if (suspects := truth.suspects(site)) and site.layer not in taken and not suspects & taken:
            site.plant(rng)
            chosen.append(site)
            taken |= {site.layer, *suspects}
    names = file.save_scrambled(path := folder / f"broken{pair.broken.suffix}", rng)
    models, kinds = (truth.sound.model, nnkit.load(path)), [site.kind for site in chosen]
    if rng.integers(2):
        return Trial(kinds, list(map(truth.suspects, chosen)), nnkit.compare(*models))
    own = [{names[x] for x in truth.broken.with_folded(site.layer)} for site in chosen]
    for site, suspects in zip(chosen, own, strict=True):
        if site.kind == "padding":  # it may lie in a PAD that was put in front
            suspects.update(_planted_before(models[1], names, site))
    return Trial(kinds, own, nnkit.compare(*reversed(models)))


def _planted_before(model: nnkit.Model, names: dict[str, str], site: Site) -> set[str]:
    [layer] = [x for x in layers_of(model.graph) if x.name == names[site.layer]]
    planted = {new for old, new in names.items() if old.startswith("planted")}
    return planted.intersection(value.name for value in layer.inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    options = parser.parse_args()
    planted, missed, failures = Counter[str](), Counter[str](), 0
    with tempfile.TemporaryDirectory() as folder:
        listed = list(pairs(Path(folder)))
        for seed in range(options.seed, options.seed + options.trials):
            found = trial(pair := listed[seed % len(listed)], seed, Path(folder))
            planted.update(found.kinds)
            for kind, suspects in zip(found.kinds, found.suspects, strict=True):
                missed[kind] += suspects.isdisjoint(found.report.culprits)
            if not found.is_exact:
                failures += 1
                print(f"trial {seed}, {found.kinds} in {pair.broken.name}: {found.report.verdict}")
    for kind, count in sorted(planted.items()):
        print(f"{kind:<10} {count - missed[kind]:>4} of {count:>4} faults named")
    exact = options.trials - failures
    print(
        f"{exact} of {options.trials} trials on {len(listed)} pairs name exactly the planted layers"
    )


if __name__ == "__main__":
    main()
