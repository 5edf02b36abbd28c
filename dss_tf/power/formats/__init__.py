"""Grids, scenario tables and outage lists in, and result folders out."""
