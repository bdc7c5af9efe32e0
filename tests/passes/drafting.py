"""ONNX graphs written op by op without nnkit, and onnxruntime's word on changes to them."""

import numpy as np

from tests.support.onnx_models import load, model, node, onnxruntime_layers, typed
from tests.support.oracles import assert_all_close, assert_close, exported, run_onnxruntime


class OnnxSketch:
    """`d.Relu(x)` adds a node and gives its output's name. Other operands become constants."""

    def __init__(self, seed=0, **sizes):
        """A named dim is fed at its size in `sizes`, or at 2."""
        self.rng, self.sizes = np.random.default_rng(seed), sizes
        self.nodes, self.constants, self.declared, self.feeds = [], {}, [], {}

    def noise(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def input(self, *shape, name="x", dtype=np.float32):
        self.declared.append(typed(name, dtype, shape))
        sizes = (self.sizes.get(dim, 2) if isinstance(dim, str) else dim for dim in shape)
        self.feeds[name] = np.asarray(3 * self.noise(*sizes)).astype(dtype)
        return name

    def dim(self, x, axis):
        return self.Gather(self.Shape(x), [axis])

    def vector(self, *dims):
        """Of numbers, and of what `dim` gives."""
        return self.Concat(*(dim if isinstance(dim, str) else [dim] for dim in dims), axis=0)

    def view(self, x, *dims):
        return self.Reshape(x, self.vector(*dims))

    def constant(self, data):
        array = np.asarray(data)
        is_plain_float = array.dtype == float and not isinstance(data, np.ndarray)
        self.constants[name := f"c{len(self.constants)}"] = (
            array.astype("f") if is_plain_float else array
        )
        return name

    def __getattr__(self, op):
        def add(*operands, name=None, **attrs):
            ports = [x if isinstance(x, str) else self.constant(x) for x in operands]
            name = name or f"{op.lower()}{len(self.nodes)}"
            self.nodes.append(node(op, " ".join(ports), name, **attrs))
            return name

        return add

    def proto(self, *outputs):
        return model(self.nodes, self.declared, " ".join(outputs), self.constants)

    def load(self, *outputs):
        return load(self.proto(*outputs))

    def check(self, outputs, *passes):
        """The changed model, once its export and each layer that it keeps agree with the sketch."""
        proto = self.proto(*([outputs] if isinstance(outputs, str) else outputs))
        source = load(proto)
        changed, expected = source.apply(*passes), onnxruntime_layers(proto, self.feeds)
        assert interface(changed) == interface(source)
        results = run_onnxruntime(exported(changed), self.feeds)
        assert_all_close(results, {value.name: expected[value.name] for value in source.outputs})
        for name, array in changed.run(self.feeds, keep="all").items():
            assert_close(array, expected[name], name)
        return changed


def interface(model):
    return [(value.name, value.type.anonymous) for value in model.inputs + model.outputs]


def ops(model):
    return " ".join(node.op for node in model.graph.nodes)
