"""The workbench. Only `widget` knows of a browser."""
