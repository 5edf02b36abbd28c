"""AC optimal power flow: the batched interior-point method, and its starts."""
