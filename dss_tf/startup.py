"""Start Keras for a command: quietly, and on a chosen number of threads."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


def start_keras(threads: int | None = None) -> None:
    """Call it before anything else imports Keras."""
    from threadpoolctl import threadpool_limits

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Our graphs are chains of operations, and a second pool would only hand them back and forth.
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    if threads:
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    with _held_stderr():
        import keras

        keras.ops.zeros(1)  # Looking for devices prints too.
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    threadpool_limits(1, "blas")  # The matrices are small, and idle BLAS threads spin.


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
