"""TFLite's activation functions in nnkit's terms, for both the reader and the writer."""

import tflite

# The bounds of each activation that is a Clip. RELU has none, because it is a Relu.
CLAMPS: dict[str, tuple[int, ...]] = {
    "RELU": (),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}

# The `activation` attribute of a recurrent op, by the code in the operator's options.
ACTIVATIONS = {
    tflite.ActivationFunctionType.NONE: "Identity",
    tflite.ActivationFunctionType.RELU: "Relu",
    tflite.ActivationFunctionType.RELU_N1_TO_1: "ReluN1To1",
    tflite.ActivationFunctionType.RELU6: "Relu6",
    tflite.ActivationFunctionType.TANH: "Tanh",
    tflite.ActivationFunctionType.SIGN_BIT: "SignBit",
}
