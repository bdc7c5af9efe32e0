"""The widget for quantizing."""
