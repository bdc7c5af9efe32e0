"""The last layers of detectors."""
