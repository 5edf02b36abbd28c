"""Keeps the paths and names of earlier releases working. New code has no use for it."""
