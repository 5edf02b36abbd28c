"""Finite elements: meshes, their files, assembly, formulas and random fields."""
