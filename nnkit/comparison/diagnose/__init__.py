"""Finding why a layer differs."""
