"""The other methods that ours are compared with."""
