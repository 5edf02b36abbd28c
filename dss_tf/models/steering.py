"""The steering network as a Keras model. The solver runs its weights in `power.opf.steering`."""

import keras
from keras import ops

from dss_tf.models.stored import Config, Signature, StoredModel
from dss_tf.power.opf.steering import CLASSES, FORMAT_VERSION, OF_CASE, OF_LIMIT, Weights
from dss_tf.tensor import Inputs, Tensor

INPUTS = {"of_limit": OF_LIMIT, "of_case": OF_CASE, "of_class": CLASSES}


@keras.saving.register_keras_serializable("dss_tf")
class Steering(StoredModel):
    """From a row a limit of ratios, of its case's figures and of its class, to five outputs."""

    format_version = FORMAT_VERSION

    def __init__(self, hidden: int = 8, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.hidden, self.built = hidden, True
        for name, zeros in Weights.zeros(hidden)._asdict().items():
            setattr(self, name, self.add_weight(zeros.shape, "zeros", name=name))

    def call(self, inputs: Inputs) -> Tensor:
        parts = [ops.matmul(inputs[name], ops.transpose(getattr(self, name))) for name in INPUTS]
        return ops.matmul(ops.relu(sum(parts)), self.to_outputs) + self.biases

    def serving_inputs(self) -> Signature:
        return {name: ((None, width), "float32") for name, width in INPUTS.items()}

    def serve(self, inputs: Inputs) -> dict[str, Tensor]:
        return {"outputs": self(inputs)}

    def get_config(self) -> Config:
        return {"format_version": self.format_version, "hidden": self.hidden}

    @classmethod
    def from_config(cls, config: Config) -> "Steering":
        return cls(config["hidden"])
