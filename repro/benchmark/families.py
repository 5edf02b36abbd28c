"""The parts of `repro.speed` on matrices beyond Poisson's, in seconds of CPU time on one core."""

import time
import timeit
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

import numpy as np
import scipy.sparse as sp

import dss_tf
from data_gen.linear_families import FAMILIES, System, diffusion_and_mass
from dss_tf.linear.solve import SHIPPED, Model
from repro.common.results import Results, markdown_table
from repro.peers import sparse_solvers as peers
from repro.peers.chebyshev import Chebyshev, SymmetricSweeps, of_equal_cost
from repro.peers.sparse_solvers import RTOL, Answer, Contender

TRIAL, MEDIUM, LARGE, LARGEST = 1500, 40_000, 400_000, 500_000
IN_SPACE = ("diffusion 3-D", "7-point stencil", "hexahedra", "elasticity 3-D")
IN_A_PLANE = ("diffusion 2-D", "elasticity 2-D", "convection", "upwind", "hubs")
INDEFINITE = ("Helmholtz", "SUPG")
UNSEEN = ("diffusion 3-D", "hexahedra", "checkers", "fibres", "convection", "upwind")
ROUNDS, PATIENCE = 3, 0.8  # A contender that has used this many seconds sits out the other rounds.
CLOSE = 1.1  # A setting within this factor of a peer's best is tried on the larger system too.
STEPS, TIME_STEP = 100, 1e-3
OURS, SECONDS = "dss_tf", "cpu seconds"
TABLES = {
    ", set-up included": "One system to 1e-8: CPU seconds (iterations)",
    ", transient": f"{STEPS} implicit steps to 1e-8: CPU seconds (iterations in all)",
    ", smoothers": "Smoothers on the same levels, set-up included: CPU seconds (iterations)",
}
Name = TypeVar("Name")


def cases(largest: int) -> Iterator[tuple[str, list[int]]]:
    for family in (*IN_A_PLANE, *IN_SPACE, *INDEFINITE):
        sizes = MEDIUM, LARGEST if family in IN_SPACE[:2] else LARGE
        yield family, sorted({min(size, largest) for size in sizes})


def _ours(system: System, fallback: bool = False, model: Model = None) -> Answer:
    solver = dss_tf.LinearSolver(system.matrix, system.near_null, fallback=fallback, model=model)
    return (found := solver.solve(system.right, RTOL)).value, found.iterations


def _race(system: System, contenders: Mapping[Name, Contender]) -> dict[Name, dict[str, float]]:
    """Each one's least time, in turns. It is infinite for one that misses the tolerance."""
    figures, used = dict[Name, dict[str, float]](), dict.fromkeys(contenders, 0.0)
    for _ in range(ROUNDS):
        for name in (name for name in contenders if used[name] < PATIENCE):
            began = time.process_time()
            with warnings.catch_warnings(action="ignore"):
                found, iterations = contenders[name](system)
            used[name] += (seconds := time.process_time() - began)
            miss = np.linalg.norm(system.right - system.matrix @ found)
            if not miss <= 2 * RTOL * np.linalg.norm(system.right):  # Theirs may drift a little.
                seconds = used[name] = np.inf
            seconds = min(seconds, figures.get(name, {SECONDS: np.inf})[SECONDS])
            figures[name] = {SECONDS: seconds, "iterations": iterations}
    return figures


def families(results: Results, threads: int, family: str, sizes: list[int]) -> None:
    """Each peer's best setting. The large system gets those that did well on the smaller."""
    trial, may_fall_back = FAMILIES[family](TRIAL), family in INDEFINITE
    rivals = {"spsolve": {"": peers.by_superlu}} if may_fall_back else peers.contenders(trial)
    entries: dict[tuple[str, str], Contender] = {(OURS, ""): partial(_ours, fallback=may_fall_back)}
    entries |= {(peer, x): solve for peer, own in rivals.items() for x, solve in own.items()}
    _ours(trial)
    for solve in {peer: x for (peer, _), x in entries.items()}.values():
        solve(trial)  # Loading and compiling are not timed.
    for size in sizes:
        if size > MEDIUM and family in IN_SPACE:
            entries.pop(("CHOLMOD", ""), None)  # It would take minutes, and gigabytes.
        system = FAMILIES[family](size)
        if size <= MEDIUM:
            entries[OURS, ""](system)  # The trial has too few levels to compile every kernel.
        figures = _race(system, entries)
        for peer in dict.fromkeys(peer for peer, _ in figures):
            own = sorted((x for x in figures if x[0] == peer), key=lambda x: figures[x][SECONDS])
            task = f"{family}, {len(system.right):,}, set-up included"
            results.add(task, peer, best := figures[own[0]])
            for other in own[1:]:
                if other not in own[:2] or not figures[other][SECONDS] < CLOSE * best[SECONDS]:
                    del entries[other]


def transient(results: Results, threads: int, size: int) -> None:
    """Heat in a square, from a spot that moves, and from noise, which no earlier step foretells."""
    system = diffusion_and_mass(1 / TIME_STEP, size)
    inertia = sp.csr_array(system.matrix - diffusion_and_mass(0, size).matrix)
    side, rng = round(len(system.right) ** 0.5), np.random.default_rng(0)
    places = np.indices((side, side)).reshape(2, -1).T / side
    spots = 0.5 + 0.3 * np.column_stack([f(np.arange(STEPS) / 16) for f in (np.cos, np.sin)])
    loads = {
        "a moving source": [np.exp(-100 * ((places - x) ** 2).sum(axis=1)) for x in spots],
        "a random source": list(rng.normal(size=(STEPS, side**2))),
    }

    def ours(fallback: bool) -> Callable[..., Answer]:
        solver = dss_tf.LinearSolver(system.matrix, fallback=fallback)
        return lambda right, guess: ((x := solver.solve(right, RTOL, guess)).value, x.iterations)

    def theirs(setting: str) -> Callable[..., Answer]:
        levels, history = peers.pyamg_levels(system, setting, symmetric=True), list[float]()
        options = dict(tol=RTOL, accel="cg", maxiter=peers.MOST, residuals=history)
        return lambda right, guess: (levels.solve(right, guess, **options), len(history) - 1)

    trials = {x: partial(theirs(x), system.right, None) for x in peers.PYAMG if x != "AIR"}
    times = {
        x: timeit.timeit(call, timer=time.process_time, number=1) for x, call in trials.items()
    }
    contenders = {
        OURS: partial(ours, True),
        f"{OURS}, no fallback": partial(ours, False),
        "pyamg": partial(theirs, min(times, key=times.__getitem__)),
    }
    _ours(system)
    for task, sources in loads.items():
        for name, prepared in contenders.items():
            began, state, total = time.process_time(), np.zeros(side**2), 0
            solve = prepared()
            for source in sources:
                state, iterations = solve(inertia @ (state + source), state)
                total += iterations
            figures = {SECONDS: time.process_time() - began, "iterations": total}
            results.add(f"{task}, {side**2:,}, transient", name, figures)


def smoothers(results: Results, threads: int, size: int) -> None:
    """The shipped smoother saw only triangles, and neither these flows nor these coefficients."""
    for family in UNSEEN:
        system = FAMILIES[family](size)
        chebyshev = of_equal_cost(system.matrix, [Chebyshev(degree) for degree in range(2, 7)])
        sweeps = of_equal_cost(system.matrix, [SymmetricSweeps(count) for count in (1, 2, 3)])
        contenders: dict[str, Contender] = {
            "the default": _ours,
            "learned": partial(_ours, model=SHIPPED),
            "Chebyshev, equal cost": partial(_ours, model=chebyshev),
            "Gauss–Seidel, equal cost": partial(_ours, model=sweeps),
        }
        for name, figures in _race(system, contenders).items():
            results.add(f"{family}, {len(system.right):,}, smoothers", name, figures)


def markdown(results: Results) -> str:
    values, text = results.values, ""

    def cell(task: str, method: str) -> str:
        if (seconds := values.get((task, method, SECONDS))) in (None, np.inf):
            return "fails" if seconds else ""
        count = values[task, method, "iterations"]
        return f"{seconds:#.3g}".rstrip(".") + f" ({count:,.0f})" * bool(count)

    for ending, title in TABLES.items():
        keys = [key for key in values if key[0].endswith(ending)]
        tasks, methods = (list(dict.fromkeys(key[k] for key in keys)) for k in (0, 1))
        rows = [
            [*x.removesuffix(ending).split(", "), *(cell(x, y) for y in methods)] for x in tasks
        ]
        if rows:
            text += f"\n### {title}\n\n{markdown_table([['Matrix', 'Unknowns', *methods], *rows])}"
    return text
