"""Deep Statistical Solvers (Donon et al., NeurIPS 2020) for TensorFlow and Keras.

Names load on first use, so that `import dss_tf` does not start TensorFlow.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
