"""Starts for the interior-point method: from solved cases, and from a trained network."""
