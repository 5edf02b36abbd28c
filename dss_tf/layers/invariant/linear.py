"""What the linear layers share."""

from typing import Any, ClassVar

import keras


class BasisLayer(keras.layers.Layer):
    """A combination of `TERMS` fixed linear maps: `kernel` is `[TERMS, channels, width]`."""

    TERMS: ClassVar[int]
    CHANNEL_AXIS: ClassVar[int]

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width

    def build(self, shape: Any) -> None:
        sides = (self.TERMS, shape[self.CHANNEL_AXIS], self.width)
        self.kernel = self.add_weight(sides, "lecun_normal", name="kernel")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"width": self.width}
