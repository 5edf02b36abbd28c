"""The compiled parts of multigrid: block matrices, coarsening and smoothing."""
