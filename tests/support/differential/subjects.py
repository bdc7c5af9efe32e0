"""A random network, with what an outside runtime makes of its file."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import nnkit
from benchmarks.random_graphs import random_graph
from nnkit import passes
from tests.support.differential.float_networks import float_network
from tests.support.differential.integer_networks import integer_network
from tests.support.onnx_models import load
from tests.support.operator_files import reference
from tests.support.oracles import run_onnxruntime
from tests.support.tflite_files import load_bytes

EXACT, ROUNDED = "exact", "rounded"
"""Whether a route promises the bits of LiteRT's reference kernels for integers."""


class Subject:
    """`feeds` has two inputs, so that a second run shows what the first has left behind."""

    def __init__(self, model, feeds):
        self.model, self.feeds = model, [feeds(0), feeds(1)]
        self.expected = list(map(self.reference, self.feeds))

    @property
    def shapes(self):
        return {name: x.shape for name, x in self.feeds[0].items()}

    @property
    def fixed(self):
        """The model, without a named batch."""
        return self.model.apply(passes.fix_input_shapes(shapes=self.shapes))

    def check(self, run, arithmetic=EXACT, inputs=2):
        for feeds, expected in zip(self.feeds[:inputs], self.expected, strict=False):
            results = list(run(feeds))
            assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in expected]
            for at, (result, wanted) in enumerate(zip(results, expected, strict=True)):
                difference = np.abs(result.astype(float) - wanted)
                assert self.allows(difference, feeds, at, wanted, arithmetic), (
                    f"output {at} is off by {difference.max():.3g} at most and "
                    f"{difference.mean():.3g} on average, and reaches {np.abs(wanted).max():.3g}"
                )


class FloatSubject(Subject):
    def __init__(self, seed, steps, scale=1):
        self.proto, feeds = self.made(seed, steps, scale)
        super().__init__(load(self.proto), feeds)

    made = staticmethod(float_network)

    def reference(self, feeds):
        return list(run_onnxruntime(self.proto, feeds).values())

    def allows(self, difference, feeds, at, wanted, arithmetic):
        """1e-4 of the largest result, or what errors in the last bits of its operands explain."""
        bits, share = (10, 5e-3) if arithmetic == "float16" else (22, 1e-4)
        if difference.max() <= share * np.abs(wanted).max() + 1e-6:
            return True
        rng, proto = np.random.default_rng(0), onnx.ModelProto()

        def disturbed(x):
            return (x * (1 - rng.uniform(0, 2.0 ** (1 - bits), x.shape))).astype(x.dtype)

        proto.CopyFrom(self.proto)
        for tensor in proto.graph.initializer:
            if (x := numpy_helper.to_array(tensor)).dtype.kind == "f" and (x != x.round(1)).any():
                tensor.CopyFrom(numpy_helper.from_array(disturbed(x), tensor.name))
        moved = {name: disturbed(x) if x.dtype.kind == "f" else x for name, x in feeds.items()}
        other = list(run_onnxruntime(proto, moved).values())[at]
        return difference.max() <= 10 * np.abs(other - wanted).max()


class MixedSubject(FloatSubject):
    """A small graph with several inputs, tokens, masks or branches, whose kernels a GPU merges."""

    def made(self, seed, steps, scale):
        proto, feeds = random_graph(seed)
        return proto, lambda n: feeds(np.random.default_rng(n))


class IntegerSubject(Subject):
    def __init__(self, seed, steps, scale=1):
        self.data, feeds = self.made(seed, steps, scale)
        super().__init__(load_bytes(self.data), feeds)

    made = staticmethod(integer_network)

    def reference(self, feeds):
        return reference(self.data, list(feeds.values()))

    def allows(self, difference, feeds, at, wanted, arithmetic):
        """Another rounding may do on average a step more than changing the input by a step."""
        if arithmetic == EXACT or not difference.any():
            return not difference.any()
        return difference.mean() <= 1 + 3 * self.after_a_step(feeds, at, wanted).mean()

    def after_a_step(self, feeds, at, wanted):
        """How an output changes if each element of the input does by one step."""
        x, limits = feeds["x"], np.iinfo(feeds["x"].dtype)
        moved = x + np.random.default_rng(0).choice([-1, 1], x.shape)
        other = self.reference({"x": moved.clip(limits.min, limits.max).astype(x.dtype)})[at]
        return np.abs(other.astype(float) - wanted)


class QuantizedSubject(IntegerSubject):
    """A float network after `quantize`, which has attention and norms among its integer layers."""

    def made(self, seed, steps, scale):
        proto, feeds = float_network(seed, steps, scale)
        model = load(proto, shapes={"x": feeds(0)["x"].shape})
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            small = nnkit.quantize(model, [feeds(n) for n in range(2, 12)], io=True)
            small.save(path := Path(folder, "small.tflite"))
            quant = small.inputs[0].quant
            return path.read_bytes(), lambda n: {"x": quant.quantize(feeds(n)["x"])}

    def allows(self, difference, feeds, at, wanted, arithmetic):
        """The last bit of a float layer decides a tie in the rounding after it, as for a mean."""
        graph = self.model.graph
        has_floats = any(value.dtype.kind == "f" for value in graph.values)
        if arithmetic == EXACT and has_floats and difference.any():
            change = self.after_a_step(feeds, at, wanted)
            most, usual = max(change.max(), 1), max(change.mean(), 0.25)
            return difference.max() <= most and difference.mean() <= usual
        return super().allows(difference, feeds, at, wanted, arithmetic)


KINDS = {
    "float": FloatSubject,
    "mixed": MixedSubject,
    "int8": IntegerSubject,
    "quantized": QuantizedSubject,
}
