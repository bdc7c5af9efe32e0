"""ConvTranspose in both layouts, against onnxruntime."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.test_against_onnxruntime import check, ints
from tests.support.tflite_files import noise


@given(st.data(), st.integers(1, 3), ints(3, 1, 3), st.booleans())
def test_conv_transpose(data, rank, channels, has_bias):
    group, depth, per_group = channels
    sizes, kernel, strides, dilations = (
        np.array(data.draw(ints(rank, *limits))) for limits in ((4, 6), (2, 4), (1, 2), (1, 2))
    )
    full = (sizes - 1) * strides + (kernel - 1) * dilations + 1
    cropping = data.draw(
        st.fixed_dictionaries(
            {"pads": ints(2 * rank, 0, 2), "output_padding": st.just((strides - 1).tolist())}
        )
        | st.fixed_dictionaries(
            {"auto_pad": st.sampled_from(["VALID", "SAME_UPPER", "SAME_LOWER"])}
        )
        | st.just({"output_shape": (full - 1).tolist()})
    )
    x, weights = noise(2, group * depth, *sizes), noise(group * depth, per_group, *kernel)
    bias = [noise(group * per_group)] * has_bias
    attrs = {"group": group, "strides": strides.tolist(), "dilations": dilations.tolist()}
    check("ConvTranspose", x, weights, *bias, **attrs, **cropping)
