"""Rewrites toward forms that a runtime on a device has."""
