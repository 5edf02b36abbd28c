"""Start Keras for a command: quietly, and on a chosen number of threads."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dss_tf.errors import InputError, require_extra

STRATEGIES = {"mirrored": "MirroredStrategy", "multi-worker": "MultiWorkerMirroredStrategy"}


def start_keras(threads: int | None = None, strategy: str = "none") -> Any:
    """Start TensorFlow without its start-up lines. Call it before anything else imports Keras.

    Parameters:
        threads: for TensorFlow's operations. By default, all cores.
        strategy: "none", "mirrored" or "multi-worker".

    Returns:
        That `tf.distribute` strategy, which must exist before TensorFlow's first operation.

    Example:
        >>> dss_tf.start_keras()
    """
    from threadpoolctl import threadpool_limits

    if strategy not in ("none", *STRATEGIES):
        raise InputError(f"The strategy must be {', '.join(STRATEGIES)} or none: {strategy!r}.")
    if os.environ.get("KERAS_BACKEND") == "jax":
        require_extra("jax", "jax")
        if strategy != "none":
            raise InputError("A strategy needs the TensorFlow backend: unset KERAS_BACKEND.")
    if strategy == "multi-worker":
        _check_cluster()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Our graphs are chains of operations, and a second pool would only hand them back and forth.
    if strategy == "none":  # Replicas wait for each other, and need a thread each.
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    if threads:
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    with _held_stderr():
        import keras

        started = None if strategy == "none" else _new_strategy(strategy)
        keras.ops.zeros(1)  # Looking for devices prints too.
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    threadpool_limits(1, "blas")  # The matrices are small, and idle BLAS threads spin.
    return started


def _check_cluster() -> None:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        config["cluster"][config["task"]["type"]][int(config["task"]["index"])]
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            "TF_CONFIG must list the workers and name one of them, as in "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from error


def _new_strategy(name: str) -> Any:
    import tensorflow as tf

    return getattr(tf.distribute, STRATEGIES[name])()


@contextmanager
def _held_stderr() -> Iterator[None]:
    """TensorFlow logs from C++ before it reads its log level. Show that only after a failure."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as original:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            original.write(held.read())
            raise
        finally:
            os.dup2(original.fileno(), 2)
