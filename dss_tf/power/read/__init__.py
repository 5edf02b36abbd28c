"""Grids, scenario tables and outage lists, from the files that users have."""
