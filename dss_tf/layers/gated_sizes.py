"""The sizes that the Refiner's layer shares with its kernel, which must load without Keras."""

ROW_FEATURES = 5  # Beside two for each entry of the state: see `gated_steps.describe`.
GATE_WIDTH = 8
