"""Network layers: convolutions, pools, normalizations, activations and resizing."""
