"""Keras models and what they are trained to minimise."""
