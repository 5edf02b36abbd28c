"""Bootstrap intervals over instances, with TensorFlow Probability."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from dss_tf.training.evaluation import Scores
from repro.common.results import INTERVAL_ENDS

RESAMPLES = 300
NOTE = f"Brackets hold 95% bootstrap intervals over the instances ({RESAMPLES} resamples)."


def with_intervals(scores: Scores) -> dict[str, float]:
    """`scores.summary()`, with a "… low" and a "… high" entry for each figure."""
    count, figures = len(scores.losses), scores.summary()
    uniform = tfp.distributions.Uniform(tf.constant(0, tf.float64), count)
    draws = uniform.sample((RESAMPLES, count), seed=tf.constant([0, count])).numpy().astype(int)
    samples = np.array([list(scores.of(instances).summary().values()) for instances in draws])
    ends = tfp.stats.percentile(samples, [2.5, 97.5], axis=0, interpolation="linear").numpy()
    return figures | {
        name + end: float(value)
        for end, values in zip(INTERVAL_ENDS, ends, strict=True)
        for name, value in zip(figures, values, strict=True)
    }
