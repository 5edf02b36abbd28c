"""A user's formula in x, y and z, evaluated on arrays without `eval`."""

import ast
from collections.abc import Callable

import numpy as np
from simpleeval import SimpleEval

from dss_tf.errors import InputError

MAX_LENGTH = 500  # Characters.
CONSTANTS = {"pi": np.pi, "e": np.e}
NAMES = "sin cos tan asin acos atan atan2 sinh cosh tanh exp log log10 sqrt hypot abs sign floor"
FUNCTIONS: dict[str, np.ufunc] = {name: getattr(np, name) for name in NAMES.split()}
FUNCTIONS |= {"min": np.minimum, "max": np.maximum}
# In floats, so that a tower of powers overflows at once.
OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.float_power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
SYNTAX = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.Call, ast.Name, ast.Constant, ast.Load)
HELP = f"Use numbers, x, y, z, pi, e, + - * / ^ and the functions {', '.join(FUNCTIONS)}."

#: From points `[..., 3]` to values `[...]`.
Field = Callable[[np.ndarray], np.ndarray]


def formula(text: str, name: str) -> Field:
    """`name` says in messages which formula this is."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"{name} has {len(text):,} characters, and the limit is {MAX_LENGTH}.")
    try:
        tree = ast.parse(text.strip().lower().replace("^", "**").replace("−", "-"), mode="eval")
        _check(tree)
    except (SyntaxError, ValueError, OverflowError, MemoryError, RecursionError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise InputError(f"{name} {text!r} is not allowed: {cause}. {HELP}") from error

    def evaluate(points: np.ndarray) -> np.ndarray:
        names = CONSTANTS | dict(zip("xyz", np.moveaxis(points, -1, 0), strict=True))
        try:
            with np.errstate(all="ignore"):
                values = SimpleEval(OPERATORS, FUNCTIONS, names).eval(text, tree.body)
        except RecursionError as error:
            raise InputError(f"{name} is nested too deeply.") from error
        values = np.broadcast_to(values, points.shape[:-1])
        if not np.isfinite(values).all():
            point = points[~np.isfinite(values)][0]
            raise InputError(f"{name} {text!r} is not finite at {tuple(point.round(9).tolist())}.")
        return values

    return evaluate


def _check(tree: ast.AST) -> None:
    """Also turns every number into a float, since NumPy has no integers beyond 64 bits."""
    called = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Tuple):
            raise ValueError("a comma only separates arguments, and decimals take a point")
        if not isinstance(node, (*SYNTAX, *OPERATORS)):
            raise ValueError(f"it has a {type(node).__name__}")
        if isinstance(node, ast.Call):
            function = ast.unparse(node.func)
            if function not in FUNCTIONS:
                raise ValueError(f"{function} is not a known function")
            if len(node.args) != FUNCTIONS[function].nin:  # NumPy would write into one more.
                raise ValueError(f"the argument count of {function} is {FUNCTIONS[function].nin}")
            called.add(node.func)
        elif isinstance(node, ast.Name) and node not in called:
            if node.id not in (*CONSTANTS, *"xyz"):
                raise ValueError(f"{node.id} is not a known value")
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, bool) or not isinstance(node.value, int | float):
                raise ValueError(f"{node.value!r} is not a real number")
            node.value = float(node.value)
