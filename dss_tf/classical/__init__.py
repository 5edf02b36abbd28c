"""Assembly, the grid model, and the solvers that networks are compared with."""
