"""How a solve ended."""

from enum import StrEnum


class Status(StrEnum):
    """Only the true residual, recomputed in float64, can make a status "converged"."""

    CONVERGED = "converged"
    NOT_CONVERGED = "not_converged"
    INFEASIBLE = "infeasible"  # The least violation that was found is above zero.
    UNSECURED = "unsecured"  # A dispatch was found, but some outage takes it past a limit.
    SINGULAR = "singular"
    UNBOUNDED = "unbounded"
    NOT_FINITE = "not_finite"
    HUNTING = "hunting"  # Regulating taps step back and forth, and never settle.
    NO_SLACK = "no_slack"  # An outage leaves nothing that can balance the grid.
    LOCAL_MINIMUM = "local_minimum"  # Of a squared residual that does not vanish there.
