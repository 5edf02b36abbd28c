"""Voltages to start Newton–Raphson from when no solution is near."""

import warnings
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import MatrixRankWarning, spsolve

from dss_tf.power.cases import Cases
from dss_tf.power.network import Network


def cold_starts(network: Network, cases: Cases) -> Iterator[np.ndarray]:
    """`[S or 1, nodes]`, the likeliest first. Slacks have their angles in all of them."""
    level = network.regulators.vm_pu.mean()
    yield level * np.exp(1j * dc_angles(network, cases))
    if network.stored_voltages is not None:
        yield with_slack_angles(network, network.stored_voltages[None])
    yield np.exp(1j * no_load_angles(network))[None]


def with_slack_angles(network: Network, voltages: np.ndarray) -> np.ndarray:
    return np.where(network.is_slack, np.exp(1j * np.nan_to_num(network.slack_angles)), voltages)


def no_load_angles(network: Network) -> np.ndarray:
    """`[nodes]`: what the slacks' angles and the transformers' shifts alone give."""
    nothing = np.zeros((1, network.nodes))
    idle = Cases(nothing, nothing, nothing == 0, np.zeros((1, 0), int), np.zeros(1))
    return dc_angles(network, idle, signed=False)[0]


def dc_angles(network: Network, cases: Cases, signed: bool = True) -> np.ndarray:
    """`[S, nodes]`, from one block-diagonal system. NaN if it is singular."""
    count, size = cases.power.shape
    shifts = network.branches["shift"].to_numpy(float) * network.live
    shifts = np.nan_to_num(shifts)
    across = network.admittances[:, 0, 1] * np.exp(-1j * shifts)
    weights = np.abs(across) * np.where(signed & (across.imag < 0), -1, 1)
    weights = np.tile(np.append(weights, 0), (count, 1))
    np.put_along_axis(weights, cases.outages, 0, axis=1)  # NO_OUTAGE is the spare last place.
    ends = (network.ends + size * np.arange(count)[:, None, None]).ravel()
    places = (np.arange(len(ends)) // 2, ends)
    incidence = sp.csr_array(
        (np.resize([1.0, -1.0], len(ends)), places), (len(ends) // 2, count * size)
    )
    flows = incidence.T @ sp.diags_array(weights[:, :-1].ravel())
    free = (cases.supplied & ~network.is_slack).ravel()
    matrix = sp.diags_array(1.0 * free) @ flows @ incidence + sp.diags_array(1.0 - free)
    power = (cases.power.real - signed * network.shunts.real).ravel() + flows @ np.tile(
        shifts, count
    )
    right = np.where(free, power, np.tile(np.nan_to_num(network.slack_angles), count))
    with warnings.catch_warnings(action="ignore", category=MatrixRankWarning):
        angles = spsolve(matrix.tocsc(), right, permc_spec="MMD_AT_PLUS_A").reshape(count, size)
    return np.where(network.is_slack, network.slack_angles, angles)
