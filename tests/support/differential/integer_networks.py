"""Seeded int8 and uint8 TFLite networks, written without nnkit, at sizes that no vector divides."""

import math

import numpy as np

from tests.backends.integer_cases import IntegerFile
from tests.support.differential.float_networks import CHANNELS, LENGTHS
from tests.support.single_ops import integers
from tests.support.tflite_files import SAME, VALID

_MOST_ELEMENTS = 40_000


class Network(IntegerFile):
    """Each step takes an image and gives the next."""

    def pick(self, *items):
        return items[self.rng.integers(len(items))]

    def shape(self, x):
        return self.table.tensors[x].shape

    def shaped(self, y, *shape):
        self.table.tensors[y].shape = list(map(int, shape))
        return y

    def activation(self):
        return {"fused_activation_function": self.pick(0, 0, 1, 3)}

    def window(self, x, dilation=1):
        """The kernel, the options, and the sizes of the result."""
        _, *sizes, _ = self.shape(x)
        kernel = self.pick(
            (1, 1), (1, 1), (3, 3), (3, 3), (5, 5), self.rng.integers(1, 5, 2).tolist()
        )
        strides = self.pick(*[(1, 1)] * 3, (2, 2), self.rng.integers(1, 4, 2).tolist())
        reach = [(k - 1) * dilation for k in kernel]
        padding = self.pick(SAME, VALID) if all(map(int.__gt__, sizes, reach)) else SAME
        lost = reach if padding == VALID else (0, 0)
        new = [-(-(n - r) // s) for n, r, s in zip(sizes, lost, strides, strict=True)]
        return kernel, {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}, new

    def filters(self, x, shape, axis=0):
        """Weights that keep the size of the values, a bias, and the result's parameters."""
        terms = math.prod(shape) / shape[axis]
        scales = np.full(shape[axis], 0.02 / terms**0.5)
        data = integers(shape, self.dtype, -127, seed=self.rng.integers(1 << 30))
        weights, bias, _ = self.weights(x, shape, axis, data, scales)
        return weights, bias, self.quant(0.06)

    def convolution(self, x, count=None):
        batch, *_, depth = self.shape(x)
        kernel, options, sizes = self.window(x, dilation := self.pick(1, 1, 1, 2))
        options |= self.activation() | {
            "dilation_h_factor": dilation,
            "dilation_w_factor": dilation,
        }
        if count is None and self.pick(0, 0, 1):
            options["depth_multiplier"] = self.pick(1, 1, 1, 2)
            count, op = depth * options["depth_multiplier"], "DEPTHWISE_CONV_2D"
            *operands, quant = self.filters(x, (1, *kernel, count), axis=3)
        else:
            count, op = count or self.pick(*CHANNELS), "CONV_2D"
            *operands, quant = self.filters(x, (count, *kernel, depth))
        table = "Conv2DOptions" if op == "CONV_2D" else "DepthwiseConv2DOptions"
        return self.shaped(
            self.add(op, [x, *operands], table, quant, **options), batch, *sizes, count
        )

    def pointwise(self, x, count):
        *sizes, depth = self.shape(x)
        *operands, quant = self.filters(x, (count, 1, 1, depth))
        options = {"stride_h": 1, "stride_w": 1} | self.activation()
        y = self.add("CONV_2D", [x, *operands], "Conv2DOptions", quant, **options)
        return self.shaped(y, *sizes, count)

    def deconvolution(self, x):
        batch, height, width, depth = self.shape(x)
        shape = [batch, 2 * height, 2 * width, count := self.pick(*CHANNELS[:11])]
        weights, bias, quant = self.filters(x, (count, self.pick(2, 3, 4), self.pick(2, 3), depth))
        options = {"stride_h": 2, "stride_w": 2}
        y = self.add(
            "TRANSPOSE_CONV", [shape, weights, x, bias], "TransposeConvOptions", quant, **options
        )
        return self.shaped(y, *shape)

    def dense(self, x):
        *sizes, depth = self.shape(x)
        *operands, quant = self.filters(x, (count := self.pick(*CHANNELS), depth))
        options = {"keep_num_dims": True} | self.activation()
        y = self.add("FULLY_CONNECTED", [x, *operands], "FullyConnectedOptions", quant, **options)
        return self.shaped(y, *sizes, count)

    def pool(self, x):
        (height, width), options, sizes = self.window(x)
        options |= {"filter_height": height, "filter_width": width}
        y = self.add(self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), [x], "Pool2DOptions", **options)
        return self.shaped(y, self.shape(x)[0], *sizes, self.shape(x)[3])

    def binary(self, op, x, other):
        quant, operands = self.quant(0.1), self.pick([x, other], [other, x])
        y = self.add(op, operands, f"{op.title()}Options", quant, **self.activation())
        return self.shaped(y, *self.shape(x))

    def logistic(self, x):
        return self.shaped(self.add("LOGISTIC", [x], None, (1 / 256, self.least)), *self.shape(x))

    def residual(self, x):
        wide = self.pointwise(x, self.pick(*CHANNELS))
        return self.binary(
            self.pick("ADD", "ADD", "SUB"), x, self.pointwise(wide, self.shape(x)[3])
        )

    def gate(self, x):
        batch, *_, depth = self.shape(x)
        mean = self.add("MEAN", [x, [1, 2]], "ReducerOptions", self.quant(0.02), keep_dims=True)
        inner = self.pointwise(self.shaped(mean, batch, 1, 1, depth), depth)
        return self.binary("MUL", x, self.logistic(self.pick(inner, inner, x)))

    def with_constant(self, x):
        shape = [self.pick(1, n) for n in self.shape(x)[1:]]
        data = integers(shape, self.dtype, seed=self.rng.integers(1 << 30))
        other = self.constant(data, quant=self.quant(0.01))
        return self.binary(self.pick("ADD", "SUB", "MUL"), x, other)

    def function(self, x):
        op, table, quant, options = self.pick(
            ("HARD_SWISH", None, self.quant(0.04), {}),
            ("LEAKY_RELU", "LeakyReluOptions", self.quant(), {"alpha": 0.2}),
            ("TANH", None, (1 / 128, self.least + 128), {}),
            ("RELU", None, self.quant(), {}),
            ("QUANTIZE", None, self.quant(), {}),
            ("SOFTMAX", "SoftmaxOptions", (1 / 256, self.least), {"beta": 1.0}),
        )
        return self.shaped(self.add(op, [x], table, quant, **options), *self.shape(x))

    def movement(self, x):
        shape, axis = np.array(self.shape(x)), self.pick(1, 2, 3, 3)
        along = np.arange(4) == axis
        match self.pick("pad", "slice", "transpose", "concat", "resize"):
            case "pad":
                pads = (
                    self.rng.integers(3, size=(4, 2))
                    * self.pick(along, np.array([0, 1, 1, 0]))[:, None]
                )
                return self.shaped(self.add("PAD", [x, pads.tolist()]), *shape + pads.sum(1))
            case "slice":
                start = self.rng.integers(shape[axis] // 2 + 1) * along
                y = self.add("SLICE", [x, start.tolist(), (shape - start).tolist()])
                return self.shaped(y, *shape - start)
            case "transpose":
                perm = [0, *(1 + self.rng.permutation(3)).tolist()]
                return self.shaped(self.add("TRANSPOSE", [x, perm]), *shape[perm])
            case "concat":
                options = {"stride_h": 1, "stride_w": 1, "filter_height": 3, "filter_width": 3}
                other = self.shaped(
                    self.add("MAX_POOL_2D", [x], "Pool2DOptions", **options), *shape
                )
                y = self.add("CONCATENATION", [other, x], "ConcatenationOptions", axis=axis)
                return self.shaped(y, *shape * (1 + along))
        op = self.pick("Bilinear", "NearestNeighbor")
        name = "RESIZE_BILINEAR" if op == "Bilinear" else "RESIZE_NEAREST_NEIGHBOR"
        operands, is_centred = [x, (2 * shape[1:3]).tolist()], self.pick(False, True)
        y = self.add(name, operands, f"Resize{op}Options", half_pixel_centers=is_centred)
        return self.shaped(y, *shape * [1, 2, 2, 1])


def integer_network(seed, steps, scale):
    """The file, and a function that makes inputs from a seed."""
    f = Network(seed, "uint8" if seed % 5 == 4 else "int8")
    shape = (
        f.pick(1, 1, 2),
        scale * f.pick(*LENGTHS),
        scale * f.pick(*LENGTHS),
        f.pick(*CHANNELS[:15]),
    )
    made = [f.input(shape, f.dtype, "x", f.quant(0.03))]
    choices = [*[f.convolution] * 5, f.dense, f.pool, f.residual, f.gate, f.with_constant]
    choices += [f.function, f.movement, f.movement, f.deconvolution]
    for _ in range(steps):
        is_large = math.prod(f.shape(made[-1])) > _MOST_ELEMENTS * scale**2
        made.append((f.pool if is_large else f.pick(*choices))(made[-1]))

    def feeds(seed):
        return {"x": integers(shape, f.dtype, seed=seed)}

    return f.to_bytes(made[-1], *(y for y in made[1:-1] if f.pick(0, 0, 0, 1))), feeds
