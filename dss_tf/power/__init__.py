"""Power grids: the network, its cases and its branch flows."""
