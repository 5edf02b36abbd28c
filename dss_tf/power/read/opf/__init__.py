"""Costs and limits from users' files."""
