"""Costs and limits from users' files, and the results of an optimal power flow."""
