"""Graph matching: its classical methods, graph files and random pairs."""
