"""The diff widget."""
