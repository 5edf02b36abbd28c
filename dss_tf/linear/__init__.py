"""Sparse linear systems: multigrid, Krylov methods and matrix files."""
