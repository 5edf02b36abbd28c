"""The grid, its cases, and the AC equations."""
