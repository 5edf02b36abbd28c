"""`solve` on users' energies, beside Newton's method by hand and L-BFGS-B."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import TypeVar

import numpy as np

import dss_tf
from repro.benchmark import energy_families as families
from repro.benchmark.energy_families import COLUMNS, RADIAL, SCALAR, Instance
from repro.common.results import Results, markdown_table
from repro.peers.newton import ByHand, Part

T = TypeVar("T")
SEED = 2026
NUMPY = SimpleNamespace(
    **vars(np) | {"relu": partial(np.maximum, 0), "softplus": partial(np.logaddexp, 0)}
)
METHODS = ("best Newton by hand", "Newton by hand", "L-BFGS-B", "newton", "auto")


def _part(law: str, nodes: np.ndarray, maps: np.ndarray, features: np.ndarray) -> Part:
    w, a, b, s, c = features

    def energy(y: np.ndarray) -> np.ndarray:
        return w * (
            SCALAR[law][0](NUMPY, y[0], a)
            if law in SCALAR
            else RADIAL[law][0](NUMPY, (y * y).sum(axis=0), a, b)
        )

    def derivatives(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if law in SCALAR:
            flux, stiffness = SCALAR[law][1](y[0], a)
            return (w * flux)[None], w * stiffness, 0 * w
        ratio, slope = RADIAL[law][1]((y * y).sum(axis=0), a, b)
        return w * ratio * y, w * ratio, w * slope

    return Part(nodes.copy(), maps * s, c, energy, derivatives)


def by_hand(case: Instance) -> ByHand:
    graph, parts, cells = case.graph, [], case.graph.elements["cells"]
    area, slopes = cells.geometry[:, 0], cells.geometry[:, 1:].reshape(-1, 3, 2).T.copy()
    for number, (where, law) in enumerate(families.laws_of(case.name)):
        nodes, maps, features = {
            "cells": (cells.corners.T, slopes, cells.features),
            "links": (
                np.array([graph.senders, graph.receivers]),
                np.array([[[1.0], [-1.0]]]),
                graph.edges,
            ),
            "nodes": (np.arange(len(graph.nodes))[None], np.ones((1, 1, 1)), graph.nodes[:, 3:]),
        }[where]
        own = features[:, COLUMNS * number :][:, :COLUMNS].T.copy()
        own[0] *= area if where == "cells" else 1
        parts.append(_part(law, nodes, maps, own))
    on_rim, values, load = graph.nodes[:, :3].T
    return ByHand(parts, load, np.flatnonzero(on_rim == 0), on_rim * values)


def _timed(work: Callable[[], T], repeats: int) -> tuple[T, float]:
    seconds = []
    for _ in range(repeats):
        began, result = time.process_time(), work()
        seconds.append(time.process_time() - began)
    return result, min(seconds)


def compare(
    results: Results, dataset: str, case: Instance, ours: Mapping[str, dict]
) -> tuple[np.ndarray, float]:
    """The best Newton is that of a long line search, a short one and none, case by case. Times are
    of the first, and ours include all set-up but tracing. It returns that one's answer and time."""
    problem = families.problem_of(case.name)
    peer = by_hand(case)
    repeats = 3 if len(case.graph.nodes) < 3000 else 1
    dss_tf.solve(problem, families.instance(case.name, 4, SEED).graph)
    with np.errstate(all="ignore"):
        (count, exact), peer_seconds = _timed(partial(peer.newton, 1e6), repeats)
        results.add(dataset, "Newton by hand", {"factorisations": count, "seconds": peer_seconds})
        for longest in (0, 1):
            count = min(count, peer.newton(longest, int(min(count, 200 if longest else 40)))[0])
    results.add(dataset, "best Newton by hand", {"factorisations": count})
    for method, settings in ours.items():
        solution, seconds = _timed(partial(dss_tf.solve, problem, case.graph, **settings), repeats)
        count = solution.iterations[0] if solution.converged[0] else np.inf
        error = abs(solution.value[:, 0] - exact).max() / abs(exact).max()
        results.add(
            dataset, method, {"factorisations": count, "seconds": seconds, "difference": error}
        )
    return exact, peer_seconds


def energies(results: Results, _threads: int, side: int) -> None:
    """L-BFGS-B is told the answer, and gets as long as Newton's method by hand, or a second."""
    for name in families.FAMILIES:
        case, dataset = families.instance(name, side, SEED), f"energy {name}, {side * side:,}"
        exact, seconds = compare(
            results, dataset, case, {x: {"method": x} for x in ("newton", "auto")}
        )
        with np.errstate(all="ignore"):
            seconds = by_hand(case).lbfgs_seconds(exact, 1e-8, max(seconds, 1))
        results.add(dataset, "L-BFGS-B", {"seconds": seconds})


def markdown(results: Results) -> str:
    columns = [(METHODS[x], "factorisations") for x in (0, 1, 3, 4)] + [
        (x, "seconds") for x in METHODS[1:]
    ]
    names = dict.fromkeys(key[0] for key in results.values if key[0].startswith("energy "))
    rows = [
        [name[7:], *(f"{results.values[name, *x]:.3g}".replace("inf", "–") for x in columns)]
        for name in names
    ]
    table = markdown_table([["Family, nodes", *(f"{x}: {y}" for x, y in columns)], *rows])
    return f"\n## Energies\n\nA dash did not finish.\n\n{table}" if rows else ""
