"""What the solver and the Refiner share: Keras's habits, and knowing when the kernels apply."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any, ClassVar, Self, TypeVar, cast

import keras
import numpy as np
from keras import ops
from keras.callbacks import Callback, CallbackList, History

from dss_tf.errors import InputError, SlowPathWarning, some_of
from dss_tf.graph import InteractionGraph
from dss_tf.layers.watched import Snapshot, WatchedVariable
from dss_tf.models import backend, replicas
from dss_tf.models.backend import Traced
from dss_tf.models.changes import attributes_of
from dss_tf.models.objective import Objective
from dss_tf.models.precision import in_policy
from dss_tf.models.stored import Config, StoredModel
from dss_tf.problems import Problem
from dss_tf.problems.tensors import GraphTensors, as_inputs, cast_inputs
from dss_tf.tensor import Inputs, Tensor

Logs = dict[str, Tensor]
Built = TypeVar("Built")
METRICS = ("metrics", "weighted_metrics")
ENDLESS = -1  # As a `tf.data.Dataset` counts its batches.
# Times the validation residual, past which an answer is refused. A rough model, which is near a
# residual that hides large errors, gets the narrower margin.
MARGIN, NARROW_MARGIN, ROUGH = 3.0, 1.6, 0.2
MEASURED_BATCHES = 100  # After `fit`. They hold about as many nodes as `train` validates on.
REMEDY = (
    "A network suits only graphs like those that it was trained on. "
    "`dss_tf.solve(model.problem, graph, model)` solves any graph, and `infer(graph, check=False)` "
    "gives the raw prediction."
)


class GraphModel(StoredModel):
    """A model of a `Problem`, called on the dictionary that its `inputs_for` makes."""

    problem: Problem
    settings: Any
    settings_class: ClassVar[type]
    #: The largest `relative_residual` that it left in training. With None, nothing is checked.
    validation_residual: float | None = None

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self._memo = _Memo()

    def __setattr__(self, name: str, value: object) -> None:
        # Keras would keep a replaced layer's weights, to train and to save.
        if isinstance(old := vars(self).get(name), keras.Layer) and old is not value:
            self._tracker.untrack(old)
        super().__setattr__(name, value)

    @property
    def input_dtype(self) -> str:
        """A mixed policy applies to the hidden layers. Features and states need more digits."""
        return self.variable_dtype

    def inputs_for(self, graph: InteractionGraph) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def changes(self) -> list[str]:
        """How it differs from what the fused kernels compute. If it does, the Keras layers run."""
        raise NotImplementedError

    def _can_fuse(self) -> bool:
        changes = self.changes()
        if changes and changes != self._memo.announced:
            self._memo.announced = changes
            more = f", and {len(changes) - 1} more" * (len(changes) > 1)
            message = f"{self.name} runs on the Keras layers, not the fused engine: {changes[0]}"
            warnings.warn(f"{message}{more}.", SlowPathWarning, stacklevel=3)
        return not changes

    def _run_layers(
        self, inputs: dict[str, np.ndarray], xla: bool, **options: object
    ) -> np.ndarray:
        """`self(inputs, **options)`, traced again whenever a layer or a setting has changed."""
        key = (xla, *inputs, *options.items())
        traced = self._traced(key, lambda: backend.compiled(self, inputs, xla, **options))
        return np.asarray(traced(inputs), np.float64)

    def _traced(self, key: Hashable, trace: Callable[[], Traced]) -> Traced:
        memo, weights = self._memo, [*map(id, self.weights)]
        structure = (self.settings, self.problem, self.changes(), attributes_of(self), weights)
        if memo.structure != structure:
            memo.structure, memo.functions = structure, {}
        if key not in memo.functions:
            memo.functions[key] = trace()
        return memo.functions[key]

    def _built_from(
        self, variables: list[WatchedVariable], build: Callable[[list[np.ndarray]], Built]
    ) -> Built:
        """What the kernels make of these weights, built again only when they have changed."""
        memo = self._memo
        if memo.source != (source := (self.settings, [*map(id, variables)])):
            memo.source, memo.snapshot = source, Snapshot(variables)
        if memo.snapshot.refresh():
            memo.built = build(memo.snapshot.values)
        return cast(Built, memo.built)

    def serve(self, inputs: Inputs) -> dict[str, Tensor]:
        return {"state": self(inputs)}

    def _answer(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """What `infer` gives by default, on the Keras layers."""
        return self._run_layers(inputs, xla=False)

    def calibrate(self, graph: InteractionGraph, state: np.ndarray | None = None) -> None:
        """Let `infer` and the export accept answers that are about as good as on these graphs.

        `train` and `fit` do this themselves. `state` is the model's answer, if it is at hand.
        """
        state = self._answer(self.inputs_for(graph)) if state is None else state
        self._keep_largest([self._residuals(state, self.problem.adopt(graph))])

    def _keep_largest(self, parts: Iterable[np.ndarray]) -> None:
        figures = np.concatenate([[], *parts])
        if len(figures := figures[np.isfinite(figures)]):
            self.validation_residual = float(figures.max())

    def _residuals(self, state: np.ndarray, graph: InteractionGraph) -> np.ndarray:
        """Each graph's `relative_residual`."""
        self.problem.check_values(graph)
        if (figures := self.problem.relative_residuals(state, graph)) is not None:
            return figures
        return self._node_residuals(as_inputs(graph) | {"state": state})[graph.offsets[:-1]]

    def _batch_residuals(self, batch: Inputs | tuple[Inputs, ...]) -> np.ndarray:
        inputs = _as_arrays(batch)
        figures = self._node_residuals(inputs | {"state": self._answer(inputs)})
        return _without_padding(figures, inputs)

    def _node_residuals(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        key = ("residuals", *((name, rows.dtype) for name, rows in inputs.items()))
        return np.asarray(self._traced(key, lambda: backend.traced(self.residuals, inputs))(inputs))

    def residuals(self, inputs: Inputs) -> Tensor:
        """`[N]`: the `relative_residual` of `inputs["state"]`."""
        state = ops.expand_dims(inputs["state"], 1)
        graph = GraphTensors(cast_inputs(inputs, state.dtype))
        return self.problem.relative_residual(state, graph)[:, 0]

    @property
    def residual_bound(self) -> float | None:
        own = self.validation_residual
        return own and min(MARGIN * own, max(NARROW_MARGIN * own, ROUGH))

    def _require_close(self, state: np.ndarray, graph: InteractionGraph) -> None:
        if (bound := self.residual_bound) is None:
            return
        figures = self._residuals(state, graph)
        if len(far := np.flatnonzero(~(figures <= bound))):
            raise InputError(
                f"The answer for graph {some_of(far.tolist())} may be far off: its relative "
                f"residual is {figures[far[0]]:.2g}, and validation left at most "
                f"{self.validation_residual:.2g}. {REMEDY}"
            )

    def _compile(
        self, optimizer: object, objective: Objective | None, given: Config, options: Config
    ) -> None:
        """`given` are the user's other arguments, to be saved, and `options` are Keras's."""
        for name in ("loss", "loss_weights"):
            if options.get(name) is not None:
                raise InputError(
                    f"There is no `{name}`: the problem has the loss. "
                    "To learn from references, pass `objective=Objective(proxy=True)`."
                )
        # Every metric is weighted, to leave the padding out.
        lists = [options.pop(name, None) or [] for name in METRICS]
        if not all(isinstance(x, list | tuple) for x in lists):
            raise InputError("`metrics` must be a list.")
        options["weighted_metrics"] = [*lists[0], *lists[1]] or None
        super().compile(optimizer=optimizer, **options)
        self.objective: Objective = objective or self.objective
        self._memo.compiled_with = given

    @property
    def needs_references(self) -> bool:
        return self.objective.proxy or self._has_metrics

    @property
    def _has_metrics(self) -> bool:
        return any(map(self._memo.compiled_with.get, METRICS))

    def _objective_of(self, y_pred: Tensor, x: Inputs) -> Tensor:
        raise NotImplementedError

    def compute_loss(
        self,
        x: Inputs,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The objective, with the regularisers and whatever a layer gave to `add_loss`."""
        if sample_weight is not None:
            raise InputError("There is no `sample_weight`: weigh the nodes in the problem's loss.")
        loss = self._objective_of(y_pred, x)
        terms = (ops.sum(ops.cast(x, loss.dtype)) / replicas.count() for x in self.losses)
        return sum(map(replicas.total, terms), loss)

    def compute_metrics(
        self, x: Inputs, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> Logs:
        """Metrics compare the last state with `y`, or with the batch's references."""
        y = x.get("references") if y is None else y
        if y is None and self._has_metrics:
            raise InputError(
                "`metrics` need references: pass `y`, or make the `batches` after `compile`."
            )
        weights = x["node_weights"][:, 0] if "node_weights" in x else None
        return super().compute_metrics(
            x, y, y_pred[:, -1] if len(y_pred.shape) == 3 else y_pred, weights
        )

    def fit(self, x: Any = None, y: Tensor = None, *arguments: object, **options: Any) -> History:
        if options.get("validation_split"):
            raise InputError("A batch's rows are not samples: pass `validation_data`.")
        x, y = self._as_stream(x, y, options)
        history = super().fit(x, y, *arguments, **options)
        held_out = x if options.get("validation_data") is None else options["validation_data"]
        self._keep_largest(map(self._batch_residuals, islice(held_out, MEASURED_BATCHES)))
        return history

    def evaluate(self, x: object = None, y: Tensor = None, *more: object, **options: object) -> Any:
        return super().evaluate(*self._as_stream(x, y, options), *more, **options)

    def _as_stream(self, x: object, y: Tensor, options: Config) -> tuple[object, Tensor]:
        """Keras would cut a graph's arrays into rows, so a graph or its inputs are one batch."""
        if isinstance(validation := options.get("validation_data"), InteractionGraph | Mapping):
            validation = (validation, None)
        if isinstance(validation, tuple) and len(validation) == 2:
            options["validation_data"] = self._as_stream(*validation, {})[0]
        x = self.inputs_for(x) if isinstance(x, InteractionGraph) else x
        if not isinstance(x, Mapping):
            return x, y
        return _OneBatch({**x} if y is None else {**x, "references": np.asarray(y)}), None

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: str | int = "auto",
        steps: int | None = None,
        callbacks: list[Callback] | None = None,
    ) -> np.ndarray:
        """`[N, d_U]` with no padding, for a graph, its `inputs_for`, or `steps` of some batches."""
        if isinstance(x, InteractionGraph | Mapping):
            x = [self.inputs_for(x) if isinstance(x, InteractionGraph) else x]
        elif steps is None and (
            isinstance(x, Iterator) or getattr(x, "cardinality", int)() == ENDLESS
        ):
            raise InputError("These batches may never end: pass `steps`.")
        listeners, states = CallbackList(callbacks, model=self), []
        listeners.on_predict_begin()
        for number, batch in enumerate(islice(x, steps)):
            listeners.on_predict_batch_begin(number)
            inputs = _as_arrays(batch)
            state = self._run_layers(inputs, xla=False).astype(self.variable_dtype)
            states.append(_without_padding(state, inputs))
            listeners.on_predict_batch_end(number, {"outputs": states[-1]})
        listeners.on_predict_end()
        return np.concatenate(states)

    def for_saving(self) -> StoredModel:
        """A changed model is saved as it is."""
        return self if self.changes() else super().for_saving()

    def take_over(self, saved: StoredModel) -> None:
        super().take_over(saved)
        self.validation_residual = saved.validation_residual

    def get_config(self) -> Config:
        config = {
            "format_version": self.format_version,
            "name": self.name,
            "problem": self.problem.name,
            "settings": asdict(self.settings),
            "validation_residual": self.validation_residual,
        }
        if changes := self.changes():
            config |= {"changes": changes, "dtype": self.dtype_policy.name}
        return config

    @classmethod
    def from_config(cls, config: Config) -> Self:
        settings = cls.settings_class(**config["settings"])
        build: Callable[..., Self] = cls  # A subclass takes a problem and its settings.
        with in_policy(config.get("dtype", "float32")):
            model = build(config["problem"], settings, name=config["name"])
        figure = config.get("validation_residual", model.problem.assumed_residual)
        model.validation_residual = None if figure is None else float(figure)
        if lost := [x for x in config.get("changes", []) if x not in model.changes()]:
            raise InputError(
                f"The model was changed after it was built ({lost[0]}), and a file holds no code. "
                "Build it again and call `load_weights`, or make the change in a subclass."
            )
        return model

    def get_compile_config(self) -> Config | None:
        if not self.compiled:
            return None
        parts = {
            "optimizer": self.optimizer,
            "objective": self.objective,
        } | self._memo.compiled_with
        return {name: keras.saving.serialize_keras_object(part) for name, part in parts.items()}

    def compile_from_config(self, config: Config) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_weights)


@dataclass(eq=False)
class _Memo:
    """What a model remembers, out of the sight of Keras's tracking."""

    announced: list[str] = field(default_factory=list)
    compiled_with: dict[str, object] = field(default_factory=dict)
    structure: object = None
    functions: dict[Hashable, Traced] = field(default_factory=dict)
    source: object = None
    snapshot: Snapshot = field(default_factory=lambda: Snapshot([]))
    built: object = None


class _OneBatch(keras.utils.PyDataset):
    def __init__(self, batch: Inputs) -> None:
        super().__init__()
        self._batch = batch

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> tuple[Inputs]:
        return (self._batch,)


def _as_arrays(batch: Inputs | tuple[Inputs, ...]) -> dict[str, np.ndarray]:
    inputs = batch[0] if isinstance(batch, tuple) else batch
    return {name: np.asarray(rows) for name, rows in inputs.items()}


def _without_padding(by_node: np.ndarray, inputs: Inputs) -> np.ndarray:
    return by_node[inputs["node_weights"][:, 0] > 0] if "node_weights" in inputs else by_node
