"""SOAP (Vyas et al. 2024): Adam in the eigenbases of Shampoo's two factors."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

import keras
import numpy as np
from keras import ops

from dss_tf.errors import InputError
from dss_tf.tensor import Tensor
from dss_tf.training.soap_rule import Rule, first_state


@keras.saving.register_keras_serializable("dss_tf")
class Soap(keras.optimizers.Optimizer):
    """A variable's last two axes are a matrix, and any others a batch of them.

    A vector counts as a matrix of one row. Every `refresh` updates, one step of the power method
    moves the bases towards the current eigenvectors of E[G Gᵀ] and E[Gᵀ G].
    """

    #: Run the same rule outside TensorFlow, which multiplies many small matrices slowly on a CPU.
    #: A model that trains on the fused engine sets it.
    on_host = False

    def __init__(
        self,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule = 3e-3,
        beta_1: float = 0.95,
        beta_2: float = 0.99,
        epsilon: float = 1e-12,
        refresh: int = 40,
        **kwargs: object,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        if refresh < 1:
            raise InputError(f"`refresh` must be at least 1, not {refresh}.")
        self.beta_1, self.beta_2, self.epsilon, self.refresh = beta_1, beta_2, epsilon, refresh

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._states = []
        for variable in variables:
            start = first_state(variable.shape)
            name = variable.path.replace("/", "_") + "_soap"
            # An initializer, since an assignment is lost if a traced function builds us.
            values = keras.initializers.Constant(start)
            self._states.append(self.add_variable(start.shape, values, variable.dtype, name=name))

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        state = self._state_of(variable)
        arguments = (ops.convert_to_tensor(gradient), ops.copy(state), ops.copy(self.iterations))
        direction, new_state = self._rule(ops).advance(*arguments)
        self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * direction)
        self.assign(state, new_state)

    def _backend_update_step(
        self, gradients: list[Tensor], variables: list[keras.Variable], learning_rate: Tensor
    ) -> None:
        if not self.on_host:
            super()._backend_update_step(gradients, variables, learning_rate)
            return
        import tensorflow as tf

        def advance(count: np.ndarray, rate: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
            results, rule = [], self._rule(np)
            for gradient, state in zip(arrays[::2], arrays[1::2], strict=True):
                step, new = rule.advance_on_host(gradient, state, int(count))
                results += [x.astype(gradient.dtype, copy=False) for x in (step * rate, new)]
            return results

        summed = self._all_reduce_sum_gradients(list(zip(gradients, variables, strict=True)))
        pairs = [x for gradient, owner in summed for x in (gradient, self._state_of(owner))]
        arguments = [tf.convert_to_tensor(x) for x in (self.iterations, learning_rate, *pairs)]
        results = tf.numpy_function(advance, arguments, [x.dtype for x in arguments[2:]])
        for variable, step, new in zip(variables, results[::2], results[1::2], strict=True):
            self.assign_sub(variable, step)
            self.assign(self._state_of(variable), new)

    @contextmanager
    def updating_arrays(
        self, variables: Sequence[keras.Variable], weights: Sequence[np.ndarray]
    ) -> Iterator[Callable[[Sequence[np.ndarray]], None]]:
        """Yields `apply` for NumPy gradients, which changes `weights` in place.

        The variables and this optimizer get the result at the end. Of Keras's options, only
        `global_clipnorm` is honoured.
        """
        stored = [self._state_of(variable) for variable in variables]
        states, rule = [state.numpy() for state in stored], self._rule(np)
        count, rate = int(self.iterations.numpy()), float(self.learning_rate.numpy())

        def apply(gradients: Sequence[np.ndarray]) -> None:
            nonlocal count
            squares = [float(np.vdot(gradient, gradient)) for gradient in gradients]
            norm, limit = math.sqrt(sum(squares)), self.global_clipnorm or math.inf
            factor = 1.0 if norm <= limit else limit / norm
            for place, gradient in enumerate(gradients):
                if squares[place] == 0 and not states[place][: gradient.size].any():
                    continue  # An idle block, such as Poisson's self-loops.
                step, states[place] = rule.advance_on_host(gradient * factor, states[place], count)
                weights[place][...] -= rate * step
            count += 1

        yield apply
        for variable, values in zip([*variables, *stored], [*weights, *states], strict=True):
            variable.assign(values)
        self._iterations.assign(count)

    def _state_of(self, variable: keras.Variable) -> keras.Variable:
        return self._states[self._get_variable_index(variable)]

    def _rule(self, xp: ModuleType) -> Rule:
        return Rule(xp, self.beta_1, self.beta_2, self.epsilon, self.refresh)

    def get_config(self) -> dict[str, object]:
        names = ("beta_1", "beta_2", "epsilon", "refresh")
        return super().get_config() | {name: getattr(self, name) for name in names}
