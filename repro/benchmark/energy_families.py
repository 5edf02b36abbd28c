"""Sixteen convex energies on a jittered square mesh, as users' `Problem`s and by hand.

Each is Σ w φ(y) − f·u. On cells y is the gradient, on links s × the difference, and on nodes
s × u + c. A law has its energy, and by hand its flux over y and its stiffness along y.
"""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import NamedTuple

import numpy as np
import skfem
from scipy.special import expit

import dss_tf
from dss_tf.problems.tensors import Graph
from dss_tf.tensor import Tensor

# For each family, where each of its laws holds. The shipped step was trained on the first eight.
FAMILIES = {
    "denoise": "cells power, nodes square",
    "bingham": "cells bingham",
    "stiff": "cells power",
    "iron": "cells iron, cells square",
    "pipes": "links power",
    "diodes": "links square, links diode",
    "obstacle": "cells square, nodes wall",
    "sandpile": "cells slope",
    "minimal": "cells power",
    "boltzmann": "cells square, nodes cosh",
    "huber": "links huber, nodes square",
    "logistic": "cells square, nodes logistic",
    "plastic": "cells plastic",
    "friction": "cells square, nodes power",
    "porous": "cells square, nodes one_sided",
    "glacier": "cells power",
}
SEEN, UNSEEN = list(FAMILIES)[:8], list(FAMILIES)[8:]
COLUMNS = 5  # Of a law's features: w, a, b, s and c.
# Of q = |y|²: the energy, and by hand the flux over y and twice that one's slope by q.
RADIAL: dict[str, tuple[Callable, Callable]] = {
    "square": (lambda xp, q, a, b: q / 2, lambda q, a, b: (1 + 0 * q, 0 * q)),
    "power": (
        lambda xp, q, a, b: (q + b * b) ** (a / 2) / a,
        lambda q, a, b: (s := (q + b * b) ** (a / 2 - 1), (a - 2) * s / (q + b * b)),
    ),
    "bingham": (
        lambda xp, q, a, b: q / 2 + a * xp.sqrt(q + b * b),
        lambda q, a, b: (1 + (s := a / np.sqrt(q + b * b)), -s / (q + b * b)),
    ),
    "iron": (
        lambda xp, q, a, b: a * q / 2 + xp.softplus(b * (q - 4) / 2) / b,
        lambda q, a, b: (a + (s := expit(b * (q - 4) / 2)), b * s * (1 - s)),
    ),
    "slope": (
        lambda xp, q, a, b: q / 2 + a / 2 * (xp.sqrt(xp.maximum(q, 1.0)) - 1) ** 2,
        lambda q, a, b: (1 + a * (1 - (s := q.clip(1) ** -0.5)), a * s**3 * (q > 1)),
    ),
    "huber": (
        lambda xp, q, a, b: xp.where(q < a * a, q / (2 * a), xp.sqrt(xp.maximum(q, a * a)) - a / 2),
        lambda q, a, b: (s := q.clip(a * a) ** -0.5, -(s**3) * (q > a * a)),
    ),
    "plastic": (
        lambda xp, q, a, b: a * q / 2 + (1 - a) * b * RADIAL["huber"][0](xp, q, b, b),
        lambda q, a, b: (
            a + (1 - a) * b * (s := q.clip(b * b) ** -0.5),
            (a - 1) * b * s**3 * (q > b * b),
        ),
    ),
}
# Of one number y: the energy, and by hand the flux and the stiffness.
SCALAR: dict[str, tuple[Callable, Callable]] = {
    "diode": (lambda xp, y, a: xp.exp(y) - y, lambda y, a: ((e := np.exp(y)) - 1, e)),
    "wall": (lambda xp, y, a: xp.relu(y) ** 2 / 2, lambda y, a: (y.clip(0), 1.0 * (y > 0))),
    "cosh": (lambda xp, y, a: xp.cosh(y), lambda y, a: (np.sinh(y), np.cosh(y))),
    "logistic": (lambda xp, y, a: xp.softplus(-y), lambda y, a: (-(s := expit(-y)), s * (1 - s))),
    "one_sided": (
        lambda xp, y, a: xp.relu(y) ** (a + 1) / (a + 1),
        lambda y, a: ((s := y.clip(0) ** (a - 1)) * y, a * s),
    ),
}


def laws_of(name: str) -> list[list[str]]:
    return [part.split() for part in FAMILIES[name].split(", ")]


class Family(dss_tf.Problem, register=False):
    """A node holds a flag on the rim, the value there, and f. Then come its laws' features."""

    logarithm, node_features, edge_features = "none", 3 + 2 * COLUMNS, 2 * COLUMNS
    elements = {"cells": dss_tf.ElementKind(3, dimension=2, features=2 * COLUMNS)}  # noqa: RUF012

    def loss(self, state: Tensor, graph: Graph) -> Tensor:
        u, cells, xp = state[..., 0], graph.elements("cells"), graph.xp
        total = -graph.nodes[..., 2] * u
        for number, (where, law) in enumerate(laws_of(self.name)):
            features = {
                "cells": cells.features,
                "links": graph.edges,
                "nodes": graph.nodes[..., 3:],
            }
            w, a, b, s, c = (features[where][..., COLUMNS * number + x] for x in range(COLUMNS))
            if where == "cells":
                total += cells.integral(
                    w * _energy(xp, law, xp.sum(cells.gradient(u) ** 2, axis=-1), a, b)
                )
                continue
            y = s * u + c if where == "nodes" else s * (graph.at_senders(u) - graph.at_receivers(u))
            terms = w * (
                SCALAR[law][0](xp, y, a) if law in SCALAR else _energy(xp, law, y * y, a, b)
            )
            total += terms if where == "nodes" else graph.sum_at_senders(terms)
        return total

    def constrain(self, state: Tensor, graph: Graph) -> Tensor:
        return graph.xp.where(graph.nodes[..., :1] > 0, graph.nodes[..., 1:2], state)


def _energy(xp: ModuleType, law: str, *arguments: Tensor) -> Tensor:
    return RADIAL[law][0](xp, *arguments)


@cache
def problem_of(name: str) -> dss_tf.Problem:
    return type(name, (Family,), {"name": name})()


class Instance(NamedTuple):
    name: str
    graph: dss_tf.InteractionGraph


def instance(name: str, side: int, seed: int) -> Instance:
    """With side² free nodes."""
    rng, h = np.random.default_rng([seed, list(FAMILIES).index(name)]), 1 / (side + 1)
    waves, phases = rng.normal(0, 5, (2, 6, 2)), rng.uniform(0, 7, (2, 6))
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, side + 2)] * 2)
    links = mesh.facets[:, (mesh.p[:, mesh.facets[0]] == mesh.p[:, mesh.facets[1]]).any(axis=0)]
    points = mesh.p.T + rng.uniform(-0.2, 0.2, mesh.p.T.shape) * h
    on_rim = np.isin(np.arange(mesh.nvertices), mesh.boundary_nodes())

    def field(number: int, at: np.ndarray) -> np.ndarray:
        return np.cos(at @ waves[number].T + phases[number]).sum(axis=1) / 3**0.5

    def between(low: float, high: float) -> float:
        return np.exp(rng.uniform(np.log(low), np.log(high)))

    def law(
        w: np.ndarray | float = 1,
        a: float = 0,
        b: np.ndarray | float = 0,
        s: np.ndarray | float = 1,
        c: np.ndarray | float = 0,
    ) -> tuple:
        return w, a, b, s, c

    wave, other, patch = field(0, points), field(1, points), field(1, points[mesh.t].mean(axis=0))
    noise, rough = rng.normal(size=len(points)), rng.normal(size=(2, links.shape[1]))
    noisy = law(c=-np.sign(wave) - 0.5 * np.sign(other) - 0.3 * noise)
    sides = rng.choice([-1, 1], links.shape[1])
    settings: dict[str, tuple] = {
        "denoise": (0, law(between(0.005, 0.04), 1, between(1e-3, 3e-2)), noisy),
        "bingham": (1 + wave / 2, law(1, rng.uniform(0.05, 0.22), between(1e-5, 1e-3))),
        "stiff": (2 + 4 * wave, law(np.exp(patch), rng.uniform(5, 16), 0.1)),
        "iron": (
            between(1, 10) * wave,
            law(patch > -0.5, between(2e-4, 2e-3), rng.uniform(6, 16)),
            law(patch <= -0.5),
        ),
        "pipes": (
            rng.exponential(1, len(wave)) * (1 + wave),
            law(h * h * np.exp(1.5 * rough[0]), rng.uniform(1.5, 1.55), 1e-7, 1 / h),
        ),
        "diodes": (
            between(0.5, 5) * wave,
            law(0.02 * np.exp(rough[0])),
            law(1e-9 * np.exp(rough[1]), s=sides * 40 * side / 15),
        ),
        "obstacle": (
            between(3, 15) * (1 + wave / 2),
            law(),
            law(between(1e5, 1e7), c=-0.05 - 0.03 * other**2),
        ),
        "sandpile": (between(5, 20) * (1 + wave), law(1, between(1e2, 1e4))),
        "minimal": (0, law(1, 1, 1)),
        "boltzmann": (
            between(1e2, 1e4) * wave**3,
            law(np.where(patch > 0.5, 0.05, 1)),
            law(between(1, 100)),
        ),
        "huber": (0, law(h * between(0.01, 0.05), between(1e-3, 1e-2)), noisy),
        "logistic": (0, law(between(1e-6, 1e-4)), law(s=np.sign(wave + 0.1 * noise))),
        "plastic": (
            between(3, 6) * (1 + wave / 2),
            law(1, between(1e-4, 1e-2), np.exp(0.3 * patch)),
        ),
        "friction": (wave, law(), law(rng.uniform(0.5, 1), 1, between(1e-8, 1e-6))),
        "porous": (5 * wave, law(between(1e-4, 1e-2)), law(1, rng.uniform(3, 8))),
        "glacier": (2 + 4 * wave, law(np.exp(patch), rng.uniform(1.1, 1.35), 1e-7)),
    }
    f, *laws = settings[name]
    sizes = {"cells": mesh.nelements, "links": links.shape[1], "nodes": len(points)}
    features = {where: np.zeros((size, 2, COLUMNS)) for where, size in sizes.items()}
    for number, ((where, _), values) in enumerate(zip(laws_of(name), laws, strict=True)):
        for column, value in enumerate(values):
            features[where][:, number, column] = value
    features["nodes"][..., 0] *= h * h
    cells, edges, nodes = (x.reshape(len(x), -1) for x in features.values())
    nodes = np.c_[
        on_rim, (name == "minimal") * between(0.3, 1.5) * wave, f * h * h + 0 * wave, nodes
    ]
    elements = {"cells": dss_tf.Elements.simplices(points, mesh.t.T, cells)}
    return Instance(
        name, dss_tf.InteractionGraph(links[0], links[1], edges, nodes, elements=elements)
    )
