"""Making a float model smaller and faster by storing and computing it in integers."""
