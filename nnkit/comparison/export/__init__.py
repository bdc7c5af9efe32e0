"""A comparison as text, tables, a chart or a reproducer."""
