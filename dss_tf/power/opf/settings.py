"""An optimal power flow study's settings."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from dss_tf.errors import InputError
from dss_tf.power.opf.starts.selection import StartSource
from dss_tf.power.opf.steering import SteeringSource
from dss_tf.power.read.case_table import OutageSource
from dss_tf.power.read.opf.storage import StorageSource


@dataclass(frozen=True)
class OpfSettings:
    """`solve_opf` explains each field."""

    tol: float = 1e-6
    start: StartSource = "auto"
    steering: SteeringSource = True
    also: Iterable[str] = ()
    shed_cost: float | None = None
    storage: StorageSource = None
    secure: OutageSource = None
    emergency_rating: str | float | None = None
    voltage_limits: tuple[float, float] | None = None
    switching: bool | int = False

    def __post_init__(self) -> None:
        if not isinstance(self.tol, float | np.floating) or not 1e-10 <= self.tol <= 1e-2:
            raise InputError(f"The tolerance must be from 1e-10 to 1e-2: {self.tol!r}.")
        if not isinstance(self.switching, Integral) or self.switching < 0:
            raise InputError(
                f"`switching` is True, or the most branches to open: {self.switching!r}."
            )
        if isinstance(self.secure, bool):
            raise InputError(f'`secure` is "n-1", a file or a list of outages, not {self.secure}.')
        for name in ("emergency_rating", "voltage_limits"):
            if self.secure is None and getattr(self, name) is not None:
                raise InputError(
                    f"`{name}` holds after the outages of `secure`, which is not given."
                )
