"""The measurements of Table 2."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from data_gen import acpf, generation
from dss_tf.instances import Instances
from dss_tf.metrics import Agreement
from dss_tf.power.encoding.dc_flow import dc_state
from dss_tf.problems import PowerFlow
from dss_tf.training.evaluation import Scores, score
from repro.common import uncertainty
from repro.common.models import REFINER, REFINER_NOTE, Training, shipped
from repro.common.network_column import add_network, seed_table
from repro.common.results import Results, plain
from repro.common.timing import Contender, interleaved, processor_name
from repro.peers import grids as grid_peers
from repro.peers import lbfgs
from repro.peers.grids import Study

QUANTITIES = {
    "|V|": "|V|",
    "angle": "angle",
    "P flows": "P, branch flows",
    "Q flows": "Q, branch flows",
    "P terms": "P, terms of eq. 11",
    "Q terms": "Q, terms of eq. 11",
}
LABELS = {
    **{f"correlation {name}": f"Correlation, {label}" for name, label in QUANTITIES.items()},
    **{f"nrmse {name}": f"NRMSE, {label}" for name, label in QUANTITIES.items()},
    "relative error p50 angle": "Relative error of the angles, median",
    "time ms": "Time a scenario (ms)",
    "loss p10": "Loss, 10th percentile",
    "loss p50": "Loss, median",
    "loss p90": "Loss, 90th percentile",
}
BUDGET = {"training cpu minutes": "Training (CPU-minutes)"}
FLAT, NEWTON = "DSS, flat start", "Newton-Raphson"
REGRESSION_SAMPLES, OPTIMISED = 8000, 5
REFINER_TIMED = 64  # Scenarios. It works on small parts of a batch anyway, and is slow.


def scores_on(study: Study, state: np.ndarray) -> Scores:
    """The problem's own quantities, and the from-end flows of the branches in service."""
    scores = score(PowerFlow(), [(Instances(study.graph, study.states), state)])
    outages = study.scenarios.outages
    live = study.grid.in_service(outages)
    ours, true = (study.grid.branch_flows(x, outages)[live] for x in (state, study.states))
    flows = {
        f"{name} flows": Agreement.between(part(ours), part(true), np.nonzero(live)[0])
        for name, part in (("P", np.real), ("Q", np.imag))
    }
    return replace(scores, agreements=scores.agreements | flows)


def times_a_scenario(
    study: Study, batched: dict[str, Callable[[], object]], rounds: int
) -> dict[str, np.ndarray]:
    """Milliseconds, for the given solvers of the whole batch and for the classical peers."""
    count, (load, solve, _) = len(study.graph.sizes), grid_peers.pandapower_solver(study)
    batched = batched | {NEWTON: grid_peers.newton_solver(study)}
    if grid_peers.HAS_LIGHTSIM:
        batched["lightsim2grid"] = grid_peers.lightsim_solver(study)
    contenders: dict[str, Contender] = {"loading": lambda number: load(number % count)}
    contenders["pandapower"] = lambda _: solve()
    for name, run in batched.items():
        contenders[name] = lambda _, run=run: run()  # type: ignore[misc]
    times = interleaved(contenders, rounds)
    return {name: times[name] / count for name in batched} | {"pandapower": times["pandapower"]}


def measure(results: Results, case: str, count: int | None, seed: int, training: Training) -> str:
    counts = generation.split_counts(acpf.PAPER_COUNTS[case], held_out=0.1)
    study = Study.draw(case, count or counts["test"], seed)
    graph = study.graph
    names = {"DSS": case, "Proxy": f"{case}-proxy"} | (
        {} if training.seeds else {FLAT: f"{case}-flat"}
    )
    write_data = partial(acpf.write, case=case, counts=counts, seed=0)
    candidates = training.candidates(names, write_data) | {REFINER: shipped("grid")}
    networks = {
        method: add_network(
            results,
            case,
            method,
            own,
            lambda model: scores_on(study, model.infer(graph, check=False)),
        )
        for method, own in candidates.items()
    }

    regression = grid_peers.linear_regression(Study.draw(case, REGRESSION_SAMPLES, seed + 1))
    guesses: dict[str, Callable[[], np.ndarray]] = {
        "Linear regression": partial(regression, study.scenarios),
        "DC approximation": partial(dc_state, graph),
    }
    for method, guess in guesses.items():
        results.add(case, method, uncertainty.with_intervals(scores_on(study, guess())))
    newton = uncertainty.with_intervals(scores_on(study, grid_peers.newton_solver(study)()))
    results.add(case, NEWTON, {name: x for name, x in newton.items() if name.startswith("loss")})

    batched = {name: partial(model.infer, graph, threads=1) for name, model in networks.items()}
    del batched[REFINER]
    times = {
        k: float(np.median(x))
        for k, x in times_a_scenario(study, {**batched, **guesses}, rounds=3).items()
    }
    few = graph.split(REFINER_TIMED)[0]
    turns = interleaved({"": lambda _: networks[REFINER].infer(few, threads=1)}, 3, warm_up=False)
    times[REFINER] = float(np.median(turns[""])) / len(few.sizes)
    for method, milliseconds in times.items():
        results.add(case, method, {"time ms": milliseconds})
    singles = study.grid.encode(
        study.scenarios.of(np.arange(min(OPTIMISED, len(graph.sizes))))
    ).split()
    cost = lbfgs.cost_to_match(networks["DSS"], singles)
    results.add(case, "L-BFGS", cost)

    from_dc = [name for name, x in networks.items() if name == REFINER or x.settings.start]
    peers = [
        f"{name} takes {plain(times[name])} ms"
        for name in ("pandapower", "lightsim2grid")
        if name in times
    ]
    return (
        f"### {case}\n\n"
        + results.table(case, LABELS | BUDGET, list(networks))
        + "\n"
        + seed_table(results, case, LABELS)
        + results.table(case, LABELS, [NEWTON, *guesses])
        + f"\n{len(graph.sizes):,} new scenarios. "
        + (
            f"{', '.join(from_dc)}: these correct a DC start, whose time is counted. "
            if from_dc
            else ""
        )
        + f"For a scenario, {' and '.join(peers)}. {lbfgs.sentence(cost, len(singles))}\n"
    )


def notes(training: Training) -> str:
    return (
        f"{training.sentence()} {REFINER_NOTE} {uncertainty.NOTE} "
        "Times are for the whole batch on one core of "
        f"{processor_name()}, over its size; the Refiner's is for its first 64. "
        "The Newton-Raphson column is our batched solver at "
        "1e-8 per unit; the paper's is pandapower, and its networks trained for 48 GPU-hours and "
        "were timed on a GPU. Linear regression is fitted to labelled scenarios.\n\n"
        "The paper does not say which P and Q it scores, so its figures stand beside both "
        "readings. Its case118 losses are in other units, and cannot be compared with ours.\n"
    )
