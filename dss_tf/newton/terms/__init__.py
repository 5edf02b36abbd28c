"""A loss as a sum of small terms: found in its trace, compiled, and stepped term by term."""
