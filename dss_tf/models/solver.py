"""The paper's model."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.kernels.engine import FusedEngine
from dss_tf.layers.buckets import pad_to_bucket
from dss_tf.layers.message_passing import MessagePassing
from dss_tf.layers.step_mlp import StepMlp
from dss_tf.layers.watched import Snapshot
from dss_tf.models import backend, replicas
from dss_tf.models.objective import Objective
from dss_tf.models.settings import Settings
from dss_tf.models.stored import Signature, StoredModel, graph_signature
from dss_tf.problems import Problem, problem_named
from dss_tf.problems.tensors import GraphArrays, GraphTensors, as_inputs
from dss_tf.tensor import Tensor

ENGINES = ("fused", "keras", "unfactored")
DECODER_GAIN = 0.1  # The first states stay near the offset.


@keras.saving.register_keras_serializable("dss_tf")
class DeepStatisticalSolver(StoredModel):
    """Equations 4 to 9 and 68 to 71: normalise, pass messages, decode.

    Use `infer` on an `InteractionGraph`. Called as a Keras model it takes the dictionary that
    `inputs_for` makes, and returns `[N, d_U]`; with `all_steps=True`, or in training, it returns
    every step's state, `[N, steps, d_U]`.
    """

    def __init__(
        self,
        problem: Problem | str,
        settings: Settings | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.problem = problem_named(problem)
        self.settings = s = (settings or Settings()).completed(self.problem)
        features = (self.problem.edge_features, self.problem.node_features)
        self.message_passing = MessagePassing(
            s.steps, s.width, s.depth, s.activation, s.alpha, *features, name="message_passing"
        )
        sizes = [s.width] * s.depth + [self.problem.state_features]
        self.decoder = StepMlp(s.steps, sizes, s.activation, name="decoder")
        rng = np.random.default_rng(seed)
        self.message_passing.initialise(rng)
        self.decoder.initialise(rng, DECODER_GAIN, shared=True)
        self.built = True
        self.objective = Objective(self.problem.discount, self.problem.logarithm)
        self._runtime = _Runtime(self)

    @property
    def blocks(self) -> list[StepMlp]:
        return [*self.message_passing.blocks, self.decoder]

    def call(
        self,
        inputs: Mapping[str, Tensor],
        training: bool = False,
        all_steps: bool = False,
        engine: str | None = None,
    ) -> Tensor:
        engine = engine or (self.training_engine if training else "keras")
        if engine == "fused":
            decoded = self._decode_fused(inputs)
        else:
            decoded = self._decode(inputs, factored=engine == "keras")
        if training or all_steps:
            return self._to_states(decoded, inputs)
        return self._to_states(decoded[:, -1:], inputs)[:, 0]

    def _to_states(self, decoded: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        """Equation 69."""
        s = self.settings
        state = decoded + (ops.expand_dims(inputs["start"], 1) if s.start else _constant(s.offset))
        if not s.constrain:
            return state
        return self.problem.constrain(
            state, GraphTensors({**inputs, "nodes": ops.cast(inputs["nodes"], state.dtype)})
        )

    def _decode_fused(self, inputs: Mapping[str, Tensor]) -> Tensor:
        from dss_tf.kernels.gradient import decode_all_steps

        weights = [ops.copy(stack) for block in self.blocks for stack in block.stacks]
        return decode_all_steps(self._runtime.network, weights, inputs, self._runtime.threads)

    def _decode(self, inputs: Mapping[str, Tensor], factored: bool) -> Tensor:
        s = self.settings
        a = (inputs["edges"] - _constant(s.edge_mean)) / _constant(s.edge_std)  # Equation 70.
        b = (inputs["nodes"] - _constant(s.node_mean)) / _constant(s.node_std)  # Equation 71.
        b = b if s.node_mixing is None else ops.matmul(b, _constant(s.node_mixing))
        latents = self.message_passing(
            inputs["senders"],
            inputs["receivers"],
            a,
            b,
            edge_weights=inputs.get("edge_weights", 1.0),
            factored=factored,
        )
        return ops.transpose(self.decoder(latents), (1, 0, 2)) * _constant(s.output_scale)

    def for_saving(self) -> "DeepStatisticalSolver":
        """An uncompiled copy with any `node_mixing` moved into its weights: the paper's model."""
        s = self.settings
        copy = DeepStatisticalSolver(self.problem, replace(s, node_mixing=None), name=self.name)
        copy.set_weights(self.get_weights())
        if s.node_mixing is not None:
            first = copy.message_passing.update.stacks[0]
            values = first.numpy()
            values[:, 4 * s.width : -1] = s.node_mixing @ values[:, 4 * s.width : -1]
            first.assign(values)
        return copy

    def serving_inputs(self) -> Signature:
        return graph_signature(self.problem, start=bool(self.settings.start))

    def serve(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"state": self(inputs)}

    def inputs_for(self, graph: InteractionGraph) -> dict[str, np.ndarray]:
        """The graph's arrays, and its starting state if this model has a start."""
        self.problem.check(graph)
        start = self.settings.start
        return as_inputs(graph) | ({"start": self.problem.starts[start](graph)} if start else {})

    def infer(
        self,
        graph: InteractionGraph,
        engine: str = "fused",
        all_steps: bool = False,
        threads: int | None = None,
    ) -> np.ndarray:
        """The predicted state as float64, `[N, d_U]`, or `[N, steps, d_U]` with `all_steps`.

        "fused" runs the Numba kernels, on `threads` cores across graphs. "keras" runs the layers
        under XLA, on a GPU if there is one. "unfactored" runs them as the original computes.
        """
        _check_engine(engine)
        inputs, s = self.inputs_for(graph), self.settings
        if engine == "fused":
            decoded = self._runtime.fused().decode(graph, all_steps, threads)
            start = inputs["start"][:, None] if s.start else np.asarray(s.offset)
            states = np.add(decoded, start, dtype=np.float64)
        else:
            padded = self._runtime.run_layers(inputs, engine, all_steps)
            states = np.asarray(padded, np.float64)[: len(graph.nodes)]
            states = states if all_steps else states[:, None]
        if s.constrain:  # In float64, so that the dictated entries are exact.
            states = self.problem.constrain(states, GraphArrays(graph))
        return states if all_steps else states[:, 0]

    def compile(
        self,
        optimizer: Any = "adam",
        objective: Objective | None = None,
        engine: str | None = None,
        threads: int | None = None,
        **kwargs: Any,
    ) -> None:
        """There is no `loss`: the problem has it.

        `engine` defaults to "fused" with TensorFlow on a CPU, and otherwise to "keras".
        """
        can_fuse = backend.ON_TENSORFLOW
        engine = engine or ("fused" if can_fuse and not backend.has_gpu() else "keras")
        _check_engine(engine)
        if engine == "fused" and not can_fuse:
            raise InputError("Fused training needs the TensorFlow backend: use the keras engine.")
        kwargs.setdefault("jit_compile", engine == "keras" or not can_fuse)
        super().compile(optimizer=optimizer, **kwargs)
        if hasattr(self.optimizer, "on_host"):
            self.optimizer.on_host = engine == "fused"
        self.objective = objective or self.objective
        self._runtime = _Runtime(self, engine, threads)

    @property
    def training_engine(self) -> str:
        return self._runtime.training_engine

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        states = y_pred if len(y_pred.shape) == 3 else ops.expand_dims(y_pred, 1)
        graph = self.problem.tensors(x, states)
        if self.objective.proxy:
            errors = states - ops.expand_dims(ops.cast(x["references"], states.dtype), 1)
            shares = ops.mean(ops.square(errors / _constant(self.settings.output_scale)), axis=-1)
        elif self.objective.balanced:
            shares = self.problem.balanced_loss(states, graph)
        else:
            shares = self.problem.loss(states, graph)
        return self.objective(graph.mean_by_graph(shares), x.get("graph_weights"))

    def train_step(self, *arguments: Any) -> Any:
        if self.training_engine != "fused":
            return super().train_step(*arguments)
        import tensorflow as tf

        def loss_and_slope(decoded: Tensor, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(decoded)
                loss = self.compute_loss(inputs, y_pred=self._to_states(decoded, inputs))
            return loss, tf.convert_to_tensor(tape.gradient(loss, decoded))

        inputs = keras.utils.unpack_x_y_sample_weight(*arguments)[0]
        with tf.GradientTape() as tape:
            decoded = self._decode_fused(inputs)
        # XLA cannot compile the kernels' call, but it can compile the loss of a padded batch.
        compiled = loss_and_slope
        if "graph_weights" in inputs and replicas.count() == 1:
            compiled = tf.function(loss_and_slope, jit_compile=True, autograph=False)
        loss, slope = compiled(decoded, inputs)
        return replicas.update(self, tape.gradient(decoded, self.trainable_weights, slope), loss)

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": self.format_version,
            "name": self.name,
            "problem": self.problem.name,
            "settings": asdict(self.settings),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "DeepStatisticalSolver":
        return cls(config["problem"], Settings(**config["settings"]), name=config["name"])

    def get_compile_config(self) -> dict[str, Any] | None:
        if not self.compiled:
            return None
        parts = {"optimizer": self.optimizer, "objective": self.objective}
        return {name: keras.saving.serialize_keras_object(part) for name, part in parts.items()}

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_weights)


class _Runtime:
    """A model's compiled functions and cached engine, out of the sight of Keras's tracking."""

    def __init__(
        self,
        model: DeepStatisticalSolver,
        training_engine: str = "keras",
        threads: int | None = None,
    ) -> None:
        self.model, self.training_engine, self.threads = model, training_engine, threads
        self.network = model.settings.network(model.problem)
        self._functions: dict[Any, Callable[..., Any]] = {}
        self._stacks = [list(block.stacks) for block in model.blocks]
        self._snapshot = Snapshot([stack for block in self._stacks for stack in block])

    def fused(self) -> FusedEngine:
        if self._snapshot.refresh():
            values = iter(self._snapshot.values)
            blocks = [[next(values) for _ in block] for block in self._stacks]
            self._engine = FusedEngine(self.network, blocks)
        return self._engine

    def run_layers(self, inputs: dict[str, np.ndarray], engine: str, all_steps: bool) -> Tensor:
        xla = engine == "keras" or not backend.ON_TENSORFLOW  # The original has no XLA.
        inputs = pad_to_bucket(inputs) if xla else inputs
        if (engine, all_steps) not in self._functions:
            function = backend.compiled(self.model, inputs, xla, engine=engine, all_steps=all_steps)
            self._functions[engine, all_steps] = function
        return self._functions[engine, all_steps](inputs)


def _constant(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)


def _check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise InputError(f"Unknown engine {engine!r}. The engines are {', '.join(ENGINES)}.")
