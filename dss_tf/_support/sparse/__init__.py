"""Sparse patterns, and LU of many systems that share one."""
