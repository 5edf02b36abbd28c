"""The Problem interface, and one file a problem."""

from dss_tf.problems.base import Problem, problem_named
from dss_tf.problems.linear_system import LinearSystem
from dss_tf.problems.optimal_power_flow import OptimalPowerFlow
from dss_tf.problems.poisson import Poisson
from dss_tf.problems.power_flow import PowerFlow
from dss_tf.problems.residual import ResidualProblem

__all__ = [
    "LinearSystem",
    "OptimalPowerFlow",
    "Poisson",
    "PowerFlow",
    "Problem",
    "ResidualProblem",
    "problem_named",
]
