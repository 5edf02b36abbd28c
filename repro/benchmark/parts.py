"""The measurements of `repro.speed`. Each runs in its own process, on `threads` cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

import dss_tf
from dss_tf.graph import InteractionGraph
from dss_tf.instances import Instances
from dss_tf.layers.buckets import bucket, pad_to_bucket
from dss_tf.power.read.grids import CASES
from dss_tf.training.run import stepper
from repro.common import machine
from repro.common.results import Results
from repro.common.timing import interleaved, spread
from repro.paper import grid_table
from repro.paper.poisson_sets import TEST_SEED, as_batch
from repro.peers import grids as grid_peers
from repro.peers import linear as linear_peers

ENGINES = {"fused": "fused", "Keras, XLA": "keras", "Keras, unfactored": "unfactored"}
PEERS = {
    "spsolve": linear_peers.lu,
    "BiCGSTAB": linear_peers.bicgstab,
    "banded Cholesky": linear_peers.banded_cholesky,
    "pyamg": linear_peers.multigrid,
}
SCENARIOS = 2048


def relative_error(answer: np.ndarray, reference: Any) -> float:
    return float(np.linalg.norm(answer.ravel() - reference.ravel()) / np.linalg.norm(reference))


def useful_flops(model: Any, graph: InteractionGraph) -> float:
    """Of the factored network on a graph without self-loops, with no idle lane counted."""
    d, problem = model.settings.width, model.problem
    a_node = 2 * d * (8 * d + problem.node_features + 2)
    a_message = d * (2 * problem.edge_features + 4)
    return model.settings.steps * (len(graph.nodes) * a_node + 2 * len(graph.edges) * a_message)


def _engines(
    threads: int, check: bool = True
) -> dict[str, Callable[[InteractionGraph], np.ndarray]]:
    # A model each: one whose weights compiled code holds must re-read them at every fused call.
    return {
        name: partial(dss_tf.load("poisson").infer, engine=engine, threads=threads, check=check)
        for name, engine in ENGINES.items()
    }


def _other_sizes() -> dict[str, Any]:
    others = sorted(Path(__file__).parent.glob("networks/*.keras"))
    models = [dss_tf.load("poisson-fast"), *map(dss_tf.load, others)]
    return {f"fused, {x.settings.steps} × {x.settings.width}": x for x in models}


def _by_number(
    solve: Callable[[Any], np.ndarray], inputs: Sequence[Any]
) -> Callable[[int], np.ndarray]:
    return lambda number: solve(inputs[number % len(inputs)])


def _in_one_bucket(instances: list[Instances]) -> list[Instances]:
    """Those of the commonest padded shape, so that no timed call of XLA compiles."""
    shapes = [(bucket(len(x.graph.nodes) + 1), bucket(len(x.graph.edges))) for x in instances]
    commonest = max(shapes, key=shapes.count)
    return [x for x, shape in zip(instances, shapes, strict=True) if shape == commonest]


def sizes(results: Results, threads: int, meshes: dict[int, list[Instances]]) -> None:
    """With no check, which would refuse the larger meshes."""
    engines = _engines(threads, check=False)
    model = dss_tf.load("poisson")
    peak = machine.peak_gflops()
    results.add("machine", "one core", {"peak gflops": peak})
    for size, candidates in meshes.items():
        instances = _in_one_bucket(candidates)
        graphs, dataset = [instance.graph for instance in instances], f"{size} nodes"
        systems = [linear_peers.System.of(graph) for graph in graphs]
        contenders = {name: _by_number(solve, graphs) for name, solve in engines.items()}
        contenders |= {name: _by_number(solve, systems) for name, solve in PEERS.items()}
        for name, solve in contenders.items():
            answer, costs = machine.first_call(partial(solve, 0))
            error = relative_error(answer, instances[0].states)
            results.add(dataset, name, costs | {"relative error": error})
        rounds = 15 if size < 1000 else 9
        flops = np.mean([useful_flops(model, graph) for graph in graphs])
        for name, times in interleaved(contenders, rounds, len(graphs), warm_up=False).items():
            results.add(
                dataset,
                name,
                spread(times) | {"nodes": float(np.mean([len(g.nodes) for g in graphs]))},
            )
            if name in ENGINES:
                results.add(dataset, name, {"share of peak": flops / np.median(times) / 1e6 / peak})


def batch(results: Results, threads: int, instances: list[Instances]) -> None:
    whole, dataset = as_batch(instances), f"batch, {threads} thread" + "s" * (threads > 1)
    systems = [linear_peers.System.of(instance.graph) for instance in instances]
    with ThreadPoolExecutor(threads) as pool:

        def on_all(solve: Any) -> Callable[[int], np.ndarray]:
            return lambda _: np.concatenate(
                list((pool.map if threads > 1 else map)(solve, systems))
            )

        contenders = {
            name: _by_number(solve, [whole.graph]) for name, solve in _engines(threads).items()
        }
        if threads > 1:  # In the same turns, so that the gain from threads is measured fairly.
            contenders["fused, 1 thread"] = _by_number(_engines(1)["fused"], [whole.graph])
        for name, model in _other_sizes().items():
            contenders[name] = _by_number(partial(model.infer, threads=threads), [whole.graph])
        contenders |= {name: on_all(solve) for name, solve in PEERS.items()}
        for name, solve in contenders.items():
            answer, exact = solve(0).ravel(), np.asarray(whole.states).ravel()
            nrmse = np.sqrt(np.mean((answer - exact) ** 2)) / np.ptp(exact)
            results.add(
                dataset, name, {"relative error": relative_error(answer, exact), "nrmse": nrmse}
            )
        for name, times in interleaved(contenders, rounds=15, warm_up=False).items():
            results.add(dataset, name, spread(times / len(instances)))


def recurrent(results: Results, threads: int, instances: list[Instances]) -> None:
    """Each stops at its own estimate of an error of 1e-3, but for CG, which is told the truth."""
    model = dss_tf.load("linear")
    for instance in instances:
        graph, exact = instance.graph, np.asarray(instance.states).ravel()
        system, dataset = linear_peers.System.of(graph), f"{len(exact):,} nodes to 1e-3"
        steps = linear_peers.jacobi_cg_steps(system, exact, 1e-3)
        contenders = {
            "recurrent": partial(model.infer, graph, threads=threads, rtol=1e-3),
            "Jacobi-CG": partial(linear_peers.jacobi_cg, system, steps),
            "solve_linear": partial(
                lambda x: x.completed(dss_tf.solve_linear(x.block, x.block_right, 1e-3).value),
                system,
            ),
        }
        for name, solve in contenders.items():
            results.add(dataset, name, {"relative error": relative_error(solve(), exact)})
        results.add(dataset, "recurrent", {"iterations": model.solve(graph, 1e-3).cycles[0]})
        results.add(dataset, "Jacobi-CG", {"iterations": steps})
        turns = {name: lambda _, run=run: run() for name, run in contenders.items()}
        for name, times in interleaved(turns, rounds=3, warm_up=False).items():
            results.add(dataset, name, spread(times))


def training(results: Results, threads: int, instances: list[Instances]) -> None:
    """Whole updates at a batch of 2. The unfactored layers get the original's cheaper Adam."""
    graphs, contenders = as_batch(instances[:2]).graph, {}
    for name, engine in (("fused", "fused"), ("Keras, unfactored", "unfactored")):
        model = dss_tf.load("poisson")
        original = engine == "unfactored"
        optimizer = (keras.optimizers.Adam if original else dss_tf.Soap)(1e-5, global_clipnorm=1.0)
        model.compile(optimizer, engine=engine, threads=threads)
        model.optimizer.build(model.trainable_weights)
        inputs = model.inputs_for(graphs) if original else pad_to_bucket(model.inputs_for(graphs))
        update = stepper(model, inputs)
        results.add("training", name, machine.first_call(partial(update, [inputs]))[1])
        count = optimizer.refresh if engine == "fused" else 2  # A whole period of SOAP's work.
        contenders[name] = (partial(update, [inputs] * count), 2 * count)
    turns = {name: lambda _, run=run: run() for name, (run, _) in contenders.items()}
    for name, times in interleaved(turns, rounds=9, warm_up=False).items():
        a_sample = times / contenders[name][1]
        results.add(
            "training", name, spread(a_sample) | {"samples a second": 1e3 / np.median(a_sample)}
        )


def grids(results: Results, threads: int) -> None:
    for case in CASES:
        study, model = grid_peers.Study.draw(case, SCENARIOS, TEST_SEED), dss_tf.load(case)
        fused = partial(model.infer, study.graph, threads=threads)
        for name, times in grid_table.times_a_scenario(study, {"fused": fused}, rounds=9).items():
            results.add(case, name, spread(times))
        load, solve, _ = grid_peers.pandapower_solver(study)
        load(0)
        answers = {
            "fused": fused(),
            grid_table.NEWTON: grid_peers.newton_solver(study)(),
            "lightsim2grid": grid_peers.as_states(grid_peers.lightsim_solver(study)(), study.grid),
            "pandapower": solve(),
        }
        for name, state in answers.items():
            voltages = [x[:, 0] * np.exp(1j * x[:, 1]) for x in (state, study.states[: len(state)])]
            results.add(case, name, {"relative error": relative_error(*voltages)})
