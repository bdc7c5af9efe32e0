"""From a float model to a quantized file that is checked on its runtime, with a page about it."""
