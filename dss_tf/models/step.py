"""The learned step as a Keras model. `solve` runs its weights in `newton.terms.kernels`."""

import keras
from keras import ops

from dss_tf.models.stored import Config, Signature, StoredModel
from dss_tf.newton.terms.kernels import FEATURES, Weights
from dss_tf.tensor import Inputs, Tensor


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
