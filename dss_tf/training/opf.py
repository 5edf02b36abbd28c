"""Moved."""

from dss_tf.opf_training import train_opf

__all__ = ["train_opf"]
