"""Random sources, boundary values and grid scenarios."""
