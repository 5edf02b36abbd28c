"""Power grids: their model, their files, the power flow and the optimal power flow."""
