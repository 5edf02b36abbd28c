"""The little of MATLAB that case files use: assignments of tables, arithmetic and indexing.

An `if` on numbers is followed too. Nothing is executed. A statement outside this subset is
refused, since it might change the data.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dss_tf.errors import InputError

MAX_CELLS = 50_000_000  # In all the values that a file computes.
NUMBER = r"(?:\d+(?:\.(?![*/^])\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
NAME = r"[A-Za-z]\w*(?:\.[A-Za-z]\w*)*"
TEXT = r"""'(?:[^'\n]|'')*'|"[^"\n]*\""""
PLAIN_ROW = rf"(?:[-+]?(?>{NUMBER}|Inf)(?:[ \t]*+,[ \t]*+|[ \t]++|(?=[;\n\]])))++(?=[;\n\]])"
BLOCK_COMMENT = re.compile(r"^[ \t]*%([{}])[ \t]*$")
TEXT_OR_COMMENT = re.compile(rf"(?<![\w)\]])({TEXT})|[%#].*|(\.\.\.).*\n?")
CONTINUED = "\f"  # Stands for "...": a space to the parser, and a line to the messages.
CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan}
CONSTANTS |= {"true": 1.0, "false": 0.0}
COMPARISONS = {"==": np.equal, "~=": np.not_equal, "<=": np.less_equal, ">=": np.greater_equal}
COMPARISONS |= {"<": np.less, ">": np.greater}
OPENERS = ("if", "for", "parfor", "while", "switch", "try")
# What matters in statements that are skipped: text, brackets, and the words that nest.
NESTING = re.compile(
    rf"(?<![\w)\]])(?:{TEXT})|[(\[{{)\]}}]|(?<![\w.])(?:{'|'.join(OPENERS)}|else(?:if)?|end(?:if)?)\b"
)
FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    name: getattr(np, name)
    for name in ("sqrt", "abs", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan")
}


def run_script(text: str, helpers: Mapping[str, Mapping[str, int]]) -> dict[str, Any]:
    """The variables at the end, with a field as "mpc.bus". Numbers are 2-D arrays.

    `helpers` are functions that return constants, in order. "output" names what the file returns.
    """
    script = _Script(_without_comments(text), helpers)
    try:
        with np.errstate(all="ignore"):
            script.run()
    except (ValueError, RecursionError) as error:
        line = 1 + len(re.findall(f"[\n{CONTINUED}]", script.text[: script.place]))
        source = [*text.split("\n"), ""][line - 1].strip()[:80]
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"Line {line} ({source!r}) cannot be applied: {cause}.") from error
    return script.variables


def _without_comments(text: str) -> str:
    lines, depth = [], 0
    for line in text.replace(CONTINUED, " ").split("\n"):
        mark = BLOCK_COMMENT.match(line)
        depth = max(0, depth + (0 if not mark else 1 if mark[1] == "{" else -1))
        lines.append("" if depth else line)
    kept = "\n".join(lines) + "\n"
    return TEXT_OR_COMMENT.sub(lambda found: found[1] or CONTINUED * bool(found[2]), kept)


class _Script:
    """A recursive-descent parser that evaluates as it goes."""

    def __init__(self, text: str, helpers: Mapping[str, Mapping[str, int]]) -> None:
        self.text, self.place, self.helpers, self.cells = text, 0, helpers, 0
        self.variables: dict[str, Any] = {}
        self.in_table = False  # Where a space separates cells.
        self.last = 0  # What `end` means in an index.

    def take(self, pattern: str, after_space: bool = True) -> str | None:
        space = rf"[ \t{CONTINUED}]*+" * after_space
        found = re.compile(f"{space}({pattern})").match(self.text, self.place)
        if found is None:
            return None
        self.place = found.end()
        return found[1]

    def expect(self, pattern: str, fault: str) -> str:
        if (found := self.take(pattern)) is None:
            raise ValueError(fault)
        return found

    def run(self) -> None:
        self.take(r"\s*")
        if header := self.take(r"function\b[^\n]*"):
            self.variables["output"] = header[len("function") :].partition("=")[0].strip(" \t[]")
        open_ifs = 0
        while self.take(r"[\s;,]*+") is not None and not self.take(r"return\b"):
            if self.take(r"if\b"):
                open_ifs += self.enter_if()
            elif open_ifs and (word := self.take(r"(?:else(?:if)?|end(?:if)?)\b")):
                while word.startswith("else"):
                    word = self.skip_branch()
                open_ifs -= 1
            elif self.take(r"(?:end(?:function)?\b[\s;]*)?\Z") is None:
                self.statement()
                self.expect(r"[;,\n]", "only numbers, arithmetic and indexing are supported")
            elif open_ifs:
                raise ValueError("the file ends inside an if")
            else:
                return

    def enter_if(self) -> bool:
        """Go to the first branch whose condition holds, or else past the `end`."""
        while not self.condition():
            if (word := self.skip_branch()) != "elseif":
                return word == "else"
        return True

    def condition(self) -> bool:
        bracketed, negated = self.take(r"\((?=[^()\n]*\)[ \t]*[;,\n])"), self.take("[~!]")
        value = np.equal(self.atom(), 0) if negated else self.sum()
        if symbol := self.take("|".join(COMPARISONS)):
            value = self.combine(COMPARISONS[symbol], value, self.sum())
        self.expect(r"\)" if bracketed else r"[;,\n]", "the condition is not supported")
        return bool(value.size and value.all())

    def skip_branch(self) -> str:
        """Go past the `else`, `elseif` or `end` that closes this branch, and return it."""
        brackets = blocks = 0
        for found in NESTING.finditer(self.text, self.place):
            word = found[0]
            brackets += (word in "([{") - (word in ")]}")
            if not brackets and not blocks and word.startswith(("else", "end")):
                self.place = found.end()
                return word
            blocks += 0 if brackets else (word in OPENERS) - word.startswith("end")
        raise ValueError("the file ends inside an if")

    def statement(self) -> None:
        unsupported = "only assignments are supported. Save the finished case with savecase"
        if self.take(r"define_constants\b"):
            for constants in self.helpers.values():
                self.define(list(constants), constants)
        elif names := self.take(r"\[[\w\s,~]*\]\s*="):
            helper = self.expect(rf"(?:{'|'.join(self.helpers)})\b", unsupported)
            self.take(r"\(\)")
            self.define(re.findall(r"\w+|~", names), self.helpers[helper])
        else:
            name = self.expect(NAME, unsupported)
            cells = self.index(name) if name in self.variables and self.take(r"\(") else None
            self.expect("=(?!=)", unsupported)
            if cells is None:
                self.assign(name, self.value())
            else:
                self.assign_cells(name, cells, self.sum())

    def define(self, names: Sequence[str], constants: Mapping[str, int]) -> None:
        for name, value in zip(names, constants.values(), strict=False):
            self.variables[name] = np.array([[float(value)]])

    def assign(self, name: str, value: Any) -> None:
        if any(other.startswith(f"{name}.") for other in self.variables):
            raise ValueError(f"it replaces all of {name}")
        self.variables[name] = value

    def assign_cells(self, name: str, cells: tuple[np.ndarray, ...], value: np.ndarray) -> None:
        table = self.counted(self.variables[name]).copy()  # Another name may share it.
        shape = (cells[0].size, cells[1].size)
        if value.size != 1 and np.squeeze(value).shape != tuple(x for x in shape if x != 1):
            raise ValueError("the two sides differ in size")
        table[cells] = value if value.size == 1 else value.reshape(shape)
        self.variables[name] = table

    def value(self) -> Any:
        if text := self.take(TEXT):
            return text[1:-1]
        if texts := self.take(rf"\{{(?:{TEXT}|[^{{}}'\"(])*+\}}"):
            return [text[1:-1].replace("''", "'") for text in re.findall(TEXT, texts)]
        return self.range()

    def range(self) -> np.ndarray:
        first = self.sum()
        if not self.take(":"):
            return first
        last = self.sum()
        if first.size != 1 or last.size != 1 or not abs(last - first).item() < MAX_CELLS:
            raise ValueError("the range is not supported")
        return self.counted(np.arange(first.item(), last.item() + 1e-10)[None])

    def sum(self) -> np.ndarray:
        total = self.product()
        # In a table, "1 -2" is two cells, and "1 - 2" and "1-2" are one.
        while sign := self.take(r"(?<!\s)[-+]|[-+](?=\s)" if self.in_table else "[-+]"):
            total = self.combine(np.add if sign == "+" else np.subtract, total, self.product())
        return total

    def product(self) -> np.ndarray:
        total = self.signed(self.power)
        while symbol := self.take(r"\.?[*/]"):
            factor = self.signed(self.power)
            if factor.size > 1 and (symbol == "/" or (symbol == "*" and total.size > 1)):
                raise ValueError("products of matrices are not supported")
            total = self.combine(np.multiply if "*" in symbol else np.divide, total, factor)
        return total

    def signed(self, operand: Callable[[], np.ndarray]) -> np.ndarray:
        sign = self.take("[-+]")
        return operand() if sign is None else self.signed(operand) * (-1 if sign == "-" else 1)

    def power(self) -> np.ndarray:
        base = self.atom()
        while symbol := self.take(r"\.?\^"):
            exponent = self.signed(self.atom)
            if symbol == "^" and base.size * exponent.size != 1:
                raise ValueError("powers of matrices are not supported")
            base = self.combine(np.power, base, exponent)
        return base

    def combine(self, operation: np.ufunc, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if left.shape != right.shape and 1 not in (left.size, right.size):
            raise ValueError("the operands differ in size")
        return self.counted(operation(left, right))

    def counted(self, value: np.ndarray) -> np.ndarray:
        self.spend(value.size)
        return value

    def spend(self, cells: int) -> None:
        self.cells += cells
        if self.cells > MAX_CELLS:
            raise ValueError(f"the file computes more than {MAX_CELLS:,} numbers")

    def atom(self) -> np.ndarray:
        if number := self.take(rf"(?>{NUMBER})(?![\w.](?![*/^]))"):
            return np.array([[float(number)]])
        if self.take(r"\["):
            return self.within(True, self.table)
        if self.take(r"\("):
            return self.within(False, self.bracketed)
        name = self.expect(NAME, "a number is missing or mistyped")
        called = self.take(r"\(", after_space=not self.in_table)
        if name in self.variables:
            table = self.numbers(name)
            return table[self.within(False, lambda: self.index(name))] if called else table
        if called and name in FUNCTIONS:
            return self.counted(FUNCTIONS[name](self.within(False, self.bracketed)))
        if not called and (name in CONSTANTS or (name == "end" and self.last)):
            return np.array([[float(CONSTANTS.get(name, self.last))]])
        raise ValueError(f"{name} is not defined, or not supported")

    def numbers(self, name: str) -> np.ndarray:
        if not isinstance(self.variables[name], np.ndarray):
            raise ValueError(f"{name} is not a number or a table")
        return self.variables[name]

    def within(self, in_table: bool, parse: Callable[[], Any]) -> Any:
        outside, self.in_table = self.in_table, in_table
        value = parse()
        self.in_table = outside
        return value

    def bracketed(self) -> np.ndarray:
        value = self.range()
        self.expect(r"\)", "a bracket is not closed")
        return value

    def index(self, name: str) -> tuple[np.ndarray, ...]:
        chosen, outside = [], self.last
        for size, closing in zip(self.numbers(name).shape, (",", r"\)"), strict=True):
            self.last = size
            places = np.arange(1, size + 1) if self.take(":") else self.range().ravel("F")
            self.expect(closing, "an index must be (rows, columns)")
            if not np.isin(places, np.arange(1, size + 1)).all():
                raise ValueError(f"an index is outside {name}")
            chosen.append(places.astype(int) - 1)
        self.last = outside
        self.spend(len(chosen[0]) * len(chosen[1]))
        return np.ix_(*chosen)

    def table(self) -> np.ndarray:
        rows: list[np.ndarray] = []
        while self.take(r"[\s;]*") is not None and not self.take(r"\]"):
            if self.place == len(self.text):
                raise ValueError("the file ends inside a table")
            if (row := self.row()).size:
                rows.append(row)
                if row.shape[1] != rows[0].shape[1]:
                    widths = f"{row.shape[1]} columns, and the first has {rows[0].shape[1]}"
                    raise ValueError(f"the row has {widths}")
        return np.vstack(rows) if rows else np.zeros((0, 0))

    def row(self) -> np.ndarray:
        if plain := self.take(PLAIN_ROW):
            return self.counted(np.array([plain.replace(",", " ").split()], float))
        cells = []
        while self.take(r"(?=[;\n\]])") is None:
            cells.append(self.counted(self.range()))
            self.take(",")
        return np.hstack([cell for cell in cells if cell.size] or [np.zeros((0, 0))])
