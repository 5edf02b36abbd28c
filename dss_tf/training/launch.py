"""`dss train`: choose the model, its recipe and its data, and start or resume the run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, Unpack, cast

import keras
import numpy as np

from dss_tf.console import notes
from dss_tf.errors import InputError
from dss_tf.instances import Instances, Source
from dss_tf.io.datasets import problem_of, read_dataset
from dss_tf.io.models import load
from dss_tf.models import backend
from dss_tf.models.refiner import Refiner
from dss_tf.models.stored import StoredModel
from dss_tf.problems import Problem, problem_named
from dss_tf.problems.checks import check_problem
from dss_tf.training.batches import BatchStream, as_batches
from dss_tf.training.distribution import Workers
from dss_tf.training.evaluation import require_solves
from dss_tf.training.presets import Choices, network_of, plan
from dss_tf.training.recipe import Recipe
from dss_tf.training.run import OWN_SCHEDULE, Launch, refuse_changes
from dss_tf.training.sources import DatasetSource

SAMPLE_NODES = 100_000  # Of the training split for the normalisation, and of the validation split.
STEP_NODES = 100_000, 20_000
CHECKED_NODES = 200
PROBLEM_OF_GRIDS = "power_flow"
REFINER_VALIDATION_NODES = 20_000  # It validates on the layers, which are slower.


def train(
    data: str | PathLike[str] | None,
    out: str | PathLike[str],
    preset: str = "fast",
    *,
    grids: Sequence[Any] = (),
    problem: Problem | type[Problem] | None = None,
    strategy: Any = None,
    resume: bool = False,
    overwrite: bool = False,
    initial_model: str | PathLike[str] | None = None,
    engine: str | None = None,
    threads: int | None = None,
    model: StoredModel | type[StoredModel] | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **choices: Unpack[Choices],
) -> StoredModel:
    """Train a model on its problem's own loss, as `dss train` does.

    Parameters:
        data: a dataset's folder, with a train and a val split; or None, with `grids`.
        out: the run's folder, which gets the best model, the history and a checkpoint.
        preset: "fast", or "paper" for the authors' settings.
        grids: train on new scenarios of these grids. That adapts the shipped `grid` Refiner,
            unless `network` or `initial_model` says otherwise.
        problem: your own `Problem`, which is checked first.
        strategy: a `tf.distribute` strategy, whose replicas share each batch.
        resume: continue the run in `out`, with its stored settings.
        overwrite: replace the run in `out`.
        initial_model: a name or path, as for `load`, to take the first weights from.
        engine: "fused" or "keras". By default, "fused" wherever it applies.
        threads: for the fused engine. By default, all cores.
        model: a model of your own, which is compiled with the recipe and trained in place; or a
            subclass of `DeepStatisticalSolver` or `Refiner`, which is built for the data.
        callbacks: Keras's. An epoch lasts from one validation to the next.
        choices: overrides of the preset, such as the budget (`minutes`, `cpu_minutes` or
            `updates`), `network`, `steps`, `width` and `learning_rate`. `Choices` lists them all.
            `network="step"` fits the step of `solve` to the problem, in place of a prediction.

    Returns:
        The model, with the weights that had the least validation loss.

    Example:
        >>> model = dss_tf.train("data/poisson500", "runs/short", steps=3, updates=20)
        >>> model.settings.steps
        3
    """
    folder, sampled, workers = Path(out), "scenarios", Workers(strategy)
    if (data is None) == (not grids):
        raise InputError("Name a dataset or some grids, and not both.")
    if isinstance(grids, str | PathLike | Mapping):  # A pandapower network is a mapping.
        raise InputError("`grids` takes a list, even of one grid.")
    _check_own(model, initial_model, callbacks)
    launch = Launch(
        folder, resume, overwrite, [data, initial_model, *grids], workers, model, callbacks
    )
    if data is not None and problem_of(data) == "alignment":  # Pairs of graphs: not a `Problem`.
        from dss_tf.training.alignment import train_aligner

        unused = {
            "preset": preset != "fast",
            "engine": engine not in (None, "keras"),
            "problem": problem,
        }
        if names := [name for name, is_given in unused.items() if is_given]:
            raise InputError(f"These settings do not apply to alignment: {', '.join(names)}.")
        return train_aligner(
            Path(data),
            folder,
            workers,
            resume=resume,
            overwrite=overwrite,
            initial_model=initial_model,
            model=model,
            callbacks=callbacks,
            **choices,
        )

    if choices.get("network") == "step":
        from dss_tf.training.step import train_step

        if data is None or any([resume, strategy, initial_model, model, callbacks, engine]):
            raise InputError("A step trains on a dataset, from the start, with only a budget.")
        splits = [DatasetSource(read_dataset(data, x, problem=problem)) for x in ("train", "val")]
        graphs = [x.first(nodes).graph for x, nodes in zip(splits, STEP_NODES, strict=True)]
        return train_step(problem_named(problem or splits[0].problem), graphs, launch, choices)

    if data is None:
        of_grids = problem_named(problem or PROBLEM_OF_GRIDS)
        source = held_out = of_grids.source(grids)
        if initial_model is None and model is None and "network" not in choices:
            initial_model = of_grids.adapted_model
    else:
        source = held_out = DatasetSource(read_dataset(data, "train", problem=problem))
    if problem is not None:
        check_problem(problem, source.first(CHECKED_NODES).graph)
    solver, recipe = launch.model_and_recipe(
        choices, lambda: _new_run(source, preset, model or initial_model, dict(choices))
    )
    require_solves(solver, source.problem, "the training data")
    if isinstance(source, DatasetSource):
        source = DatasetSource(source.data, recipe.fresh, recipe.proxy)
        validation = read_dataset(source.data.folder, "val", problem=problem)
        held_out = DatasetSource(validation, False, recipe.proxy)
        sampled = "fresh instances" if source.resample else "stored instances"
    elif recipe.proxy:
        raise InputError("--proxy needs reference solutions, and --grid has none.")
    with workers.scope():
        solver.compile(recipe.new_optimizer(), recipe.objective(), engine, threads)
    if isinstance(solver, Refiner):
        validate = _refiner_validation(solver, held_out.first(REFINER_VALIDATION_NODES), recipe)
    else:
        validate = _solver_validation(solver, held_out.first(SAMPLE_NODES), threads)

    run = launch.start(solver, recipe, validate)
    notes.print(
        f"Training {solver.count_params():,} weights for {solver.problem.name} on the "
        f"{solver.training_engine} engine, from update {run.progress.updates}, in batches of "
        f"{recipe.batch_size} {sampled}"
        + (f", over {workers.replicas} replicas." if strategy else ".")
    )
    return run.finish(BatchStream(solver, source, recipe.batch_size, recipe.seed))


def _check_own(model: object, initial_model: object, callbacks: Sequence[object]) -> None:
    kind = model if isinstance(model, type) else type(model)
    if model is not None and not issubclass(kind, StoredModel):
        raise InputError(
            f"`model` must be one of our models or its class, not {model!r}. "
            "For a name or a path, use `initial_model`."
        )
    if model is not None and initial_model is not None:
        raise InputError("Give `model` or `initial_model`, and not both.")
    schedules = keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau
    if any(isinstance(callback, schedules) for callback in callbacks):
        raise InputError(OWN_SCHEDULE)


def _new_run(
    source: Source,
    preset: str,
    given: StoredModel | type[StoredModel] | str | PathLike[str] | None,
    choices: dict[str, Any],
) -> tuple[StoredModel, Recipe]:
    problem, sample = problem_named(source.problem), source.first(SAMPLE_NODES).graph
    if sample.elements and not len(sample.edges):
        raise InputError(
            "A network passes messages along edges, and these graphs have none. "
            "`InteractionGraph.from_elements` adds them."
        )
    if given is None or isinstance(given, type):
        return plan(problem, sample, preset, choices, given)
    model = cast(StoredModel, given) if isinstance(given, StoredModel) else load(given)
    require_solves(model, source.problem, "the training data")
    network = {"network": network_of(model)}
    refuse_changes(choices, asdict(model.settings) | network, "The model to start from")
    return model, plan(model.problem, model.problem.adopt(sample), preset, choices | network)[1]


def _solver_validation(
    model: StoredModel, held_out: Instances, threads: int | None
) -> Callable[[], float]:
    """The last step's mean loss; for a proxy, its mean squared error in the output's scale."""

    def validate() -> float:
        state = model.infer(held_out.graph, threads=threads, check=False)
        model.calibrate(held_out.graph, state)
        if model.objective.proxy:
            return float(np.mean(((state - held_out.states) / model.settings.output_scale) ** 2))
        return float(model.problem.losses(state, held_out.graph).mean())

    return validate


def _refiner_validation(model: Refiner, held_out: Instances, recipe: Recipe) -> Callable[[], float]:
    """The share of the loss that the cycles leave, as a geometric mean."""
    batches = list(as_batches(model, held_out, recipe.batch_size))
    cycles = backend.compiled(model, batches[0], backend.has_gpu(), training=True)

    def validate() -> float:
        state = model.infer(held_out.graph, cycles=model.settings.cycles, check=False)
        model.calibrate(held_out.graph, state)
        mean = np.mean([model.compute_loss(batch, y_pred=cycles(batch)) for batch in batches])
        return float(mean if recipe.logarithm == "none" else np.exp(mean))

    return validate
