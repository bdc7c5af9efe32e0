"""What the families vary."""

SHAPES = [(), (5,), (1, 5), (3, 5), (1, 3, 5), (2, 3, 5), (1, 2, 3, 5), (2, 3, 4, 5)]
DTYPES = ["float32", "float16", "int32", "int64", "bool", "q8", "qu8", "q16"]
NARROW = ["int16", "int8", "uint8"]
