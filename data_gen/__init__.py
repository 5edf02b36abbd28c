"""Dataset generators: instances from a seed."""
