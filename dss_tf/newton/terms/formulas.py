"""Formulas of single numbers, their derivatives, and their machine code."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakValueDictionary

from llvmlite import binding

LEAVES = ("number", "given", "state")  # Their `key` says which.
CONSTANT, AFFINE, QUADRATIC, OTHER = range(4)


class Formula:
    """Equal formulas are one object, so what they share is computed once. Truth is 1 or 0."""

    _known: ClassVar[WeakValueDictionary] = WeakValueDictionary()
    op: str
    parts: tuple["Formula", ...]
    key: Any
    degree: int  # In the state.
    has_sum: bool  # Over a node's edges or elements.

    def __new__(cls, op: str, *parts: "Formula | float", key: object = None) -> Self:
        own = tuple(x if isinstance(x, Formula) else number(x) for x in parts)
        if (found := cls._known.get((op, own, key))) is None:
            found = cls._known[op, own, key] = super().__new__(cls)
            found.op, found.parts, found.key = op, own, key
            found.has_sum = op == "sum" or any(x.has_sum for x in own)
            degrees = [x.degree for x in own]
            if op in ("add", "sum") or (op == "div" and not degrees[1]):
                found.degree = max(degrees)
            else:
                found.degree = (
                    min(sum(degrees), OTHER)
                    if op == "mul"
                    else OTHER * any(degrees) + (op == "state")
                )
        return found

    def __add__(self, other: "Formula | float") -> "Formula":
        total = Formula("add", self, other)
        return total.parts[1] if self is ZERO else self if total.parts[1] is ZERO else total

    def __mul__(self, other: "Formula | float") -> "Formula":
        product = Formula("mul", self, other)
        if ZERO in product.parts or ONE in product.parts:
            return ZERO if ZERO in product.parts else product.parts[self is ONE]
        return product

    def __truediv__(self, other: "Formula | float") -> "Formula":
        return self if self is ZERO else Formula("div", self, other)

    def __pow__(self, other: "Formula | float") -> "Formula":
        power = Formula("pow", self, other)
        whole = power.parts[1].key if power.parts[1].op == "number" else None
        return math.prod([self] * int(whole), start=ONE) if whole in (0, 1, 2, 3, 4) else power

    def __neg__(self) -> "Formula":
        return self * -1

    def __sub__(self, other: "Formula | float") -> "Formula":
        return self + -other

    __radd__, __rmul__ = __add__, __mul__


def number(value: float) -> Formula:
    return Formula("number", key=float(value))


ZERO, ONE = number(0), number(1)


def select(condition: Formula, then: Formula | float, otherwise: Formula | float) -> Formula:
    chosen = Formula("select", condition, then, otherwise)
    return chosen.parts[1] if chosen.parts[1] is chosen.parts[2] else chosen


def sign(x: Formula) -> Formula:
    return Formula("ogt", x, 0) - Formula("ogt", 0, x)


def sigmoid(x: Formula) -> Formula:
    return Formula("sigmoid", x, ONE / (1 + Formula("exp", -x)))


def softplus(x: Formula) -> Formula:
    rest = Formula("log1p", Formula("exp", -Formula("fabs", x)))
    return Formula("softplus", x, select(Formula("ogt", x, 0), x, 0) + rest)


# The slope of y = f(x). Each is in C's library, but for two whose last part says how to compute it.
SLOPES: dict[str, Callable[[Formula, Formula], Formula]] = {
    "exp": lambda x, y: y,
    "expm1": lambda x, y: Formula("exp", x),
    "log": lambda x, y: ONE / x,
    "log1p": lambda x, y: ONE / (1 + x),
    "sqrt": lambda x, y: number(0.5) / y,
    "sin": lambda x, y: Formula("cos", x),
    "cos": lambda x, y: -Formula("sin", x),
    "sinh": lambda x, y: Formula("cosh", x),
    "cosh": lambda x, y: Formula("sinh", x),
    "tanh": lambda x, y: ONE - y * y,
    "atan": lambda x, y: ONE / (1 + x * x),
    "asinh": lambda x, y: ONE / Formula("sqrt", 1 + x * x),
    "fabs": lambda x, y: sign(x),
    "sigmoid": lambda x, y: y * sigmoid(-x),
    "softplus": lambda x, y: sigmoid(x),
}
COMPARISONS = ("ogt", "oge", "oeq")


def rewritten(
    formula: Formula, rule: Callable[[Formula], Formula | None], done: dict[Formula, Formula]
) -> Formula:
    """With each outermost part that the `rule` replaces."""
    if formula not in done:
        if (new := rule(formula)) is None:
            new = Formula(
                formula.op, *(rewritten(x, rule, done) for x in formula.parts), key=formula.key
            )
        done[formula] = new
    return done[formula]


def derivative(formula: Formula, known: dict[Formula, Formula]) -> Formula:
    """By the leaf whose derivative is `known` to be ONE."""
    if formula not in known:
        op, parts, slope = formula.op, formula.parts, ZERO
        if formula.degree and parts and op not in COMPARISONS:
            a, b = (parts * 2)[:2]
            own = [derivative(x, known) for x in parts[: 1 if op in SLOPES else 3]]
            if op in SLOPES:
                slope = SLOPES[op](a, formula) * own[0]
            elif op == "select":
                slope = select(a, own[1], own[2])
            elif op == "pow":
                less = number(b.key - 1) if isinstance(b.key, float) else b - 1
                slope = b * a**less * own[0] + formula * Formula("log", a) * own[1]
            elif op == "div":
                slope = (own[0] - formula * own[1]) / b
            else:
                slope = own[0] + own[1] if op == "add" else own[0] * b + a * own[1]
        known[formula] = slope
    return known[formula]


class Compiled(NamedTuple):
    address: int  # Of `void (double *state, double *given, double *results)`.
    engine: binding.ExecutionEngine  # It owns the code.


@lru_cache(256)
def compiled(formula: Formula, size: int) -> Compiled:
    """It writes the value, gradient and Hessian, in the leaves "state" with keys below `size`."""
    known = [{Formula("state", key=x): ONE} for x in range(size)]
    slopes = [derivative(formula, own) for own in known]
    bends = [
        derivative(slopes[min(i, j)], known[max(i, j)]) for i in range(size) for j in range(size)
    ]
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(
        binding.parse_assembly(_assembly([formula, *slopes, *bends])), machine
    )
    engine.finalize_object()
    return Compiled(engine.get_function_address("term"), engine)


def _assembly(results: Sequence[Formula]) -> str:
    lines, names, declared = list[str](), dict[Formula, str](), set[str]()

    def line(text: str) -> str:
        lines.append(f"%v{len(lines)} = {text}")
        return f"%v{len(lines) - 1}"

    def place(array: str, index: object) -> str:
        return "ptr " + line(f"getelementptr double, ptr %{array}, i64 {index}")

    def name(formula: Formula) -> str:
        if formula not in names:
            op, own = formula.op, list(map(name, formula.parts))
            if op == "number":
                names[formula] = "0x" + struct.pack(">d", formula.key).hex()
            elif op in ("sigmoid", "softplus"):
                names[formula] = own[-1]
            elif op in LEAVES:
                names[formula] = line(f"load double, {place(op, formula.key)}")
            elif op in COMPARISONS:
                names[formula] = line(
                    f"uitofp i1 {line(f'fcmp {op} double {own[0]}, {own[1]}')} to double"
                )
            elif op == "select":
                holds = line(f"fcmp one double {own[0]}, 0.0")
                names[formula] = line(f"select i1 {holds}, double {own[1]}, double {own[2]}")
            elif op in ("add", "mul", "div"):
                names[formula] = line(f"f{op} double {own[0]}, {own[1]}")
            else:
                function = f"double @llvm.{op}.f64" if op in ("sqrt", "fabs") else f"double @{op}"
                declared.add(f"declare {function}({', '.join(['double'] * len(own))})")
                names[formula] = line(f"call {function}({', '.join(f'double {x}' for x in own)})")
        return names[formula]

    for index, result in enumerate(results):
        lines.append(f"store double {name(result)}, {place('results', index)}")
    head = "define void @term(ptr %state, ptr %given, ptr %results) {"
    return "\n".join([*declared, head, *lines, "ret void", "}"])
