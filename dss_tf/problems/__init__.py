"""The Problem interface, and one file a problem."""

from dss_tf.problems.base import Problem, problem_named
from dss_tf.problems.poisson import Poisson
from dss_tf.problems.power_flow import PowerFlow

__all__ = ["Poisson", "PowerFlow", "Problem", "problem_named"]
