"""Keras models and what they are trained to minimise."""

# Keras opens a file only if its class has been imported, so any one of them brings the others.
from dss_tf.models import aligner, feedback, opf_start, refiner, solver, steering, step  # noqa: F401
