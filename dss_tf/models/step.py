"""The learned step as a Keras model. `solve` runs its weights in `newton.terms.kernels`."""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from dss_tf.models.stored import Config, Signature, StoredModel
from dss_tf.tensor import Inputs, Tensor

FEATURES, OUTPUTS = 6, 4


class Weights(NamedTuple):
    """With no hidden unit they are ten constants. All zeros give the plain rule."""

    to_hidden: np.ndarray  # [hidden, FEATURES + 1]
    to_outputs: np.ndarray  # [hidden, OUTPUTS]
    biases: np.ndarray  # [2, OUTPUTS]: for a term that was softer than its model, or stiffer.
    damping: np.ndarray  # [2]: how it falls after a good step, and grows after a bad one.

    @classmethod
    def zeros(cls, hidden: int) -> "Weights":
        shapes = [(hidden, FEATURES + 1), (hidden, OUTPUTS), (2, OUTPUTS), (2,)]
        return cls(*(np.zeros(shape) for shape in shapes))


@keras.saving.register_keras_serializable("dss_tf")
class Step(StoredModel):
    """From a row of ratios a term, to how that term's model moves and stiffens."""

    def __init__(self, hidden: int = 0, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.hidden, self.built = hidden, True
        for name, zeros in Weights.zeros(hidden)._asdict().items():
            setattr(self, name, self.add_weight(zeros.shape, "zeros", name=name))

    def call(self, inputs: Inputs) -> Tensor:
        ratios = inputs["ratios"]
        levels = ops.matmul(ratios, ops.transpose(self.to_hidden[:, :-1])) + self.to_hidden[:, -1]
        biases = ops.where(ratios[:, :1] > 0, self.biases[1], self.biases[0])
        return ops.matmul(ops.relu(levels), self.to_outputs) + biases

    def serving_inputs(self) -> Signature:
        return {"ratios": ((None, FEATURES), "float32")}

    def serve(self, inputs: Inputs) -> dict[str, Tensor]:
        return {"outputs": self(inputs)}

    def get_config(self) -> Config:
        return {"format_version": self.format_version, "hidden": self.hidden}

    @classmethod
    def from_config(cls, config: Config) -> "Step":
        return cls(config["hidden"])
