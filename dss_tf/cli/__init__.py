"""The `dss` command: argument parsing and printing."""
