"""A grid as the paper's interaction graph, and random scenarios on it."""
