"""The paper's model."""

from typing import Self

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from dss_tf.errors import InputError
from dss_tf.graph import InteractionGraph
from dss_tf.kernels.engine import FusedEngine
from dss_tf.kernels.layout import ACTIVATION_CODES
from dss_tf.layers.buckets import pad_to_bucket
from dss_tf.layers.message_passing import MessagePassing
from dss_tf.layers.step_mlp import ACTIVATIONS, Mlp, StepMlp
from dss_tf.models import backend, replicas
from dss_tf.models.changes import layer_changes, mirrored, overridden, variable_changes
from dss_tf.models.graph_model import GraphModel
from dss_tf.models.objective import Objective
from dss_tf.models.settings import Settings
from dss_tf.models.stored import Config, Signature, StoredModel, graph_signature
from dss_tf.problems import Problem, problem_named
from dss_tf.problems.base import Rescaled, squared_distance
from dss_tf.problems.tensors import GraphArrays, GraphTensors, as_inputs, cast_inputs
from dss_tf.tensor import Inputs, Tensor

ENGINES = ("fused", "keras", "unfactored")
DECODER_GAIN = 0.1  # The first states stay near the offset.
KERNEL_ACTIVATIONS = {name: ACTIVATIONS[name] for name in ACTIVATION_CODES}


@keras.saving.register_keras_serializable("dss_tf")
@mirrored("call", "_decode", "_to_states", "inputs_for")
class DeepStatisticalSolver(GraphModel):
    """Equations 4 to 9 and 68 to 71: normalise, pass messages, decode.

    Use `infer` on an `InteractionGraph`. Called as a Keras model it takes the dictionary that
    `inputs_for` makes, and returns `[N, d_U]`; with `all_steps=True`, or in training, it returns
    every step's state, `[N, steps, d_U]`.

    To change the architecture, subclass it and replace a layer or override `call`. It then runs
    on the Keras layers, since the fused kernels compute only the paper's model.
    """

    format_version = 2
    settings_class = Settings
    #: A subclass may name a subclass of `MessagePassing` here.
    message_passing_class = MessagePassing

    def __init__(
        self,
        problem: Problem | str,
        settings: Settings | None = None,
        seed: int = 0,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.problem = problem_named(problem)
        self.settings = s = (settings or Settings()).completed(self.problem)
        features = (self.problem.edge_features, self.problem.network_features)
        self.message_passing = self.message_passing_class(
            s.steps,
            s.width,
            s.depth,
            s.activation,
            s.alpha,
            *features,
            name="message_passing",
            dtype=self.dtype_policy,
        )
        sizes = [s.width] * s.depth + [self.problem.state_features]
        self.decoder = StepMlp(
            s.steps, sizes, s.activation, name="decoder", dtype=self.dtype_policy
        )
        rng = np.random.default_rng(seed)
        self.message_passing.initialise(rng)
        self.decoder.initialise(rng, DECODER_GAIN, shared=True)
        self.built = True
        self.objective = Objective(self.problem.discount, self.problem.logarithm)
        self._chosen_engine = "keras"
        self.threads: int | None = None

    @property
    def blocks(self) -> list[StepMlp]:
        return [*self.message_passing.blocks, self.decoder]

    def changes(self) -> list[str]:
        s, passing, layers = self.settings, self.message_passing, {"decoder": self.decoder}
        found = [*overridden("model", self, DeepStatisticalSolver), *overridden("Mlp", Mlp, Mlp)]
        if KERNEL_ACTIVATIONS.get(s.activation, 0) is not ACTIVATIONS.get(s.activation):
            found.append(f"the activation is {s.activation}")
        found += layer_changes(
            "message_passing", passing, MessagePassing, alpha=s.alpha, width=s.width
        )
        if type(passing) is MessagePassing:
            layers |= {x: getattr(passing, x) for x in ("outgoing", "incoming", "loop", "update")}
        for name, block in layers.items():
            found += layer_changes(name, block, StepMlp, activation=s.activation, steps=s.steps)
            if type(block) is StepMlp:
                found += variable_changes(name, block.stacks)
                if block.sizes[1:-1] != [s.width] * (s.depth - 1):
                    found.append(f"{name}.sizes is {list(block.sizes)}")
        return found

    def call(
        self,
        inputs: Inputs,
        training: bool = False,
        all_steps: bool = False,
        engine: str | None = None,
    ) -> Tensor:
        engine = engine or (self._chosen_engine if training else "keras")
        _check_engine(engine)
        if engine == "fused" and self._can_fuse():
            from dss_tf.kernels.gradient import zero_with_gradient

            # The kernels differentiate the weights only. The layers do the inputs, if asked.
            decoded = self._decode_fused(inputs)
            decoded += zero_with_gradient(decoded, lambda x: self._decode(x, True), inputs)
        else:
            decoded = self._decode(inputs, factored=engine != "unfactored")
        if training or all_steps:
            return self._to_states(decoded, inputs)
        return self._to_states(decoded[:, -1:], inputs)[:, 0]

    def _to_states(self, decoded: Tensor, inputs: Inputs) -> Tensor:
        """Equation 69."""
        s, dtype = self.settings, self.variable_dtype
        graph = GraphTensors(cast_inputs(inputs, dtype))
        start = ops.cast(inputs["start"], dtype) if s.start else None
        states = self._placed(decoded, start, self._constant(s.offset), self._units(graph))
        return self.problem.constrain(states, graph) if s.constrain else states

    def _units(self, graph: InteractionGraph | GraphTensors) -> Rescaled | None:
        return self.problem.rescaled(graph) if self.settings.rescale else None

    @staticmethod
    def _placed(decoded: Tensor, start: Tensor, offset: Tensor, units: Rescaled | None) -> Tensor:
        if start is not None:
            return (units.scale * decoded if units else decoded) + start[:, None]
        return units.scale * (decoded + offset) + units.offset if units else decoded + offset

    def _decode_fused(self, inputs: Inputs) -> Tensor:
        from dss_tf.kernels.gradient import decode_all_steps

        weights = [ops.copy(stack) for block in self.blocks for stack in block.stacks]
        seen = self.network_inputs(inputs)
        return decode_all_steps(self.settings.network(self.problem), weights, seen, self.threads)

    def _decode(self, inputs: Inputs, factored: bool) -> Tensor:
        s, constant, inputs = self.settings, self._constant, self.network_inputs(inputs)
        a = (inputs["edges"] - constant(s.edge_mean)) / constant(s.edge_std)  # Equation 70.
        b = (inputs["nodes"] - constant(s.node_mean)) / constant(s.node_std)  # Equation 71.
        b = b if s.node_mixing is None else ops.matmul(b, constant(s.node_mixing))
        latents = self.message_passing(
            inputs["senders"],
            inputs["receivers"],
            a,
            b,
            edge_weights=inputs.get("edge_weights", 1.0),
            factored=factored,
        )
        decoded = ops.cast(self.decoder(latents), self.variable_dtype)
        return ops.transpose(decoded, (1, 0, 2)) * constant(s.output_scale)

    def network_inputs(self, inputs: Inputs) -> Inputs:
        """With the A and B that the network sees."""
        if units := self._units(GraphTensors(inputs)):
            inputs = {**inputs, "edges": units.edges, "nodes": units.nodes}
        if self.problem.network_features == self.problem.node_features:
            return inputs
        return {**inputs, "nodes": self.problem.network_inputs(GraphTensors(inputs))}

    def _constant(self, values: ArrayLike | None) -> np.ndarray:
        return np.asarray(values, self.variable_dtype)

    def take_over(self, saved: StoredModel) -> None:
        """Block by block, since a replaced layer comes last among the model's weights."""
        self.validation_residual = saved.validation_residual
        for own, theirs in zip(self.blocks, saved.blocks, strict=True):
            own.set_weights(theirs.get_weights())

    def for_saving(self) -> StoredModel:
        return super().for_saving() if type(self) is DeepStatisticalSolver else self

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Version 1 saw its graphs in their own units."""
        return super().from_config({**config, "settings": {"rescale": False, **config["settings"]}})

    def serving_inputs(self) -> Signature:
        return graph_signature(self.problem, bool(self.settings.start), self.variable_dtype)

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
        *,
        check: bool = True,
    ) -> np.ndarray:
        """The predicted state as float64, `[N, d_U]`, or `[N, steps, d_U]` with `all_steps`.

        "fused" runs the Numba kernels, on `threads` cores across graphs. "keras" runs the layers
        under XLA, on a GPU if there is one. "unfactored" runs them as the original computes.
        A changed model always gives what calling it gives.

        It raises `InputError`, and names the graphs, if an answer leaves a far larger residual
        than validation did. `check=False` gives the raw prediction.
        """
        _check_engine(engine)
        states = self._predict(graph, engine, all_steps, threads)
        if check:
            self._require_close(states[:, -1] if all_steps else states, graph)
        return states

    def _predict(
        self, graph: InteractionGraph, engine: str, all_steps: bool, threads: int | None
    ) -> np.ndarray:
        inputs, s = self.inputs_for(graph), self.settings
        options: dict[str, object] = {"all_steps": True} if all_steps else {}
        options |= {"engine": engine} if engine == "unfactored" else {}
        if not self._can_fuse() if engine == "fused" else self.changes():
            return self._run_layers(inputs, False, **options)  # It may not ignore padding.
        if engine == "fused":
            units = self._units(graph)
            seen = graph.seen_as(units.edges, units.nodes) if units else graph
            seen = self.problem.network_view(seen)
            decoded = self._engine().decode(seen, all_steps, threads)
            states = self._placed(decoded, inputs.get("start"), np.asarray(s.offset), units)
        else:
            xla = engine == "keras" or not backend.ON_TENSORFLOW  # The original has no XLA.
            padded = self._run_layers(pad_to_bucket(inputs) if xla else inputs, xla, **options)
            states = padded[: len(graph.nodes)] if all_steps else padded[: len(graph.nodes), None]
        if s.constrain:  # In float64, so that the dictated entries are exact.
            states = self.problem.constrain(states, GraphArrays(graph))
        return states if all_steps else states[:, 0]

    def _engine(self) -> FusedEngine:
        def build(values: list[np.ndarray]) -> FusedEngine:
            rest = iter(values)
            weights = [[next(rest) for _ in block.stacks] for block in self.blocks]
            return FusedEngine(self.settings.network(self.problem), weights)

        return self._built_from([stack for block in self.blocks for stack in block.stacks], build)

    def compile(
        self,
        optimizer: keras.Optimizer | str = "adam",
        objective: Objective | None = None,
        engine: str | None = None,
        threads: int | None = None,
        **kwargs: object,
    ) -> None:
        """There is no `loss`: the problem has it.

        `engine` defaults to "fused" with TensorFlow on a CPU, and otherwise to "keras".
        """
        own, can_fuse = {"engine": engine, "threads": threads} | kwargs, backend.ON_TENSORFLOW
        on_cpu = can_fuse and not backend.has_gpu()
        asks_for_xla = kwargs.get("jit_compile") is True
        engine = engine or ("fused" if on_cpu and not asks_for_xla else "keras")
        _check_engine(engine)
        if engine == "fused" and (asks_for_xla or not can_fuse):
            raise InputError(
                "Fused training needs the TensorFlow backend, and no XLA: use the keras engine."
            )
        if kwargs.get("jit_compile", "auto") == "auto":
            kwargs["jit_compile"] = engine == "keras" or not can_fuse
        self._compile(optimizer, objective, own, kwargs)
        inner: keras.Optimizer = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if hasattr(inner, "on_host"):
            inner.on_host = engine == "fused"
        self._chosen_engine, self.threads = engine, threads

    @property
    def training_engine(self) -> str:
        is_lost = self._chosen_engine == "fused" and not self._can_fuse()
        return "keras" if is_lost else self._chosen_engine

    def _objective_of(self, y_pred: Tensor, x: Inputs) -> Tensor:
        states = y_pred if len(y_pred.shape) == 3 else ops.expand_dims(y_pred, 1)
        graph = self.problem.tensors(x, states)
        if self.objective.proxy:
            errors = states - ops.expand_dims(ops.cast(x["references"], states.dtype), 1)
            scale = self._constant(self.settings.output_scale)
            if self.objective.balanced:
                shares = self.problem.balanced_distance(errors, graph, scale)
            else:
                shares = squared_distance(errors, scale)
        elif self.objective.balanced:
            shares = self.problem.balanced_loss(states, graph)
        else:
            shares = self.problem.loss(states, graph)
        return self.objective(graph.mean_by_graph(shares), x.get("graph_weights"))

    @property
    def has_plain_fused_step(self) -> bool:
        """Whether an update needs only the kernels and `loss_and_slope`."""
        is_plain = type(self).compute_loss is DeepStatisticalSolver.compute_loss and not self.losses
        return self.training_engine == "fused" and is_plain and not self._has_metrics

    def loss_and_slope(
        self, decoded: Tensor, inputs: Inputs, sample_weight: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """The objective of the decoders' outputs, and its gradient in them."""
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(decoded)
            loss = self.compute_loss(inputs, None, self._to_states(decoded, inputs), sample_weight)
        return loss, tf.convert_to_tensor(tape.gradient(loss, decoded))

    def train_step(self, *arguments: object) -> dict[str, Tensor]:
        if not self.has_plain_fused_step:
            return super().train_step(*arguments)
        import tensorflow as tf

        inputs, _, weights = keras.utils.unpack_x_y_sample_weight(*arguments)
        with tf.GradientTape() as tape:
            decoded = self._decode_fused(inputs)
        # XLA cannot compile the kernels' call, but it can compile the loss of a padded batch.
        compiled = self.loss_and_slope
        if "graph_weights" in inputs and replicas.count() == 1:
            compiled = tf.function(compiled, jit_compile=True, autograph=False)
        loss, slope = compiled(decoded, inputs, weights)
        return replicas.update(self, tape.gradient(decoded, self.trainable_weights, slope), loss)


def _check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise InputError(f"Unknown engine {engine!r}. The engines are {', '.join(ENGINES)}.")
