"""Know when weights may have changed, without reading them.

Reading a model's ten variables from TensorFlow takes a third as long as a fused inference.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np


class WatchedVariable(keras.Variable):
    """Counts what could change it: assignments, and access to the backend's own variable."""

    uses = 0
    #: Compiled code holds it, and can change it unseen from now on.
    captured = False

    @property
    def value(self) -> Any:
        self._note_use()
        return super().value

    def assign(self, value: Any) -> Any:
        self._note_use()
        return super().assign(value)

    def _note_use(self) -> None:
        self.uses += 1
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            self.captured = self.captured or not tf.executing_eagerly()


class Snapshot:
    """NumPy copies of some variables."""

    def __init__(self, variables: Sequence[WatchedVariable]) -> None:
        self.values: list[np.ndarray] = []
        self._variables = variables
        self._uses: list[int] = []

    def refresh(self) -> bool:
        """Bring the copies up to date, and say whether they changed."""
        if self._uses == [None if x.captured else x.uses for x in self._variables]:
            return False
        old, self.values = self.values, [variable.numpy() for variable in self._variables]
        self._uses = [variable.uses for variable in self._variables]
        return not old or not all(map(np.array_equal, old, self.values))
