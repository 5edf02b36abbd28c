"""A user's object in, a checked answer out."""
