"""Readers that misbehave as libraries do. A child process imports them."""

import os
import signal
import sys
import warnings

import numpy as np

from dss_tf.errors import InputError


def noisy(path, factor):
    (
        print("out"),
        print("err", file=sys.stderr),
        os.write(1, b"raw"),
        warnings.warn("old", stacklevel=1),
    )
    numbers = np.loadtxt(path) * factor
    cells = np.array([np.arange(2), "é"], dtype=object)
    return {"numbers": numbers, "more": [np.float32(0.5), None, cells, numbers * 1j]}


def failing(path, how):
    while how == "loop":
        pass
    if how == "memory":
        np.ones(100_000_000)
    if how == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "exit":
        sys.exit("no such format")
    if how == "refuse":
        raise InputError("Our own words.")
    return object()
