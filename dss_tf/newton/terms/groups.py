"""A loss as load · u + Σ φ(y), where each y = B u[places] + offset is a few numbers."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from dss_tf.newton.terms import formulas as fs
from dss_tf.newton.terms.formulas import Formula
from dss_tf.newton.terms.reading import NotTermsError, Reader

ARITHMETIC: dict[str, Callable] = {"add": np.add, "mul": np.multiply, "div": np.divide}
MOST_INPUTS = 24  # Of a term. Beyond, its Hessian is no longer small.


class Group(NamedTuple):
    """Terms that share their φ."""

    law: int  # The address of its code.
    given: np.ndarray  # [terms, any]
    places: np.ndarray  # [terms, entries], in the flat state.
    maps: np.ndarray  # [terms, inputs, entries]: B.
    offsets: np.ndarray  # [terms, inputs]
    is_quadratic: bool


class Split(NamedTuple):
    groups: list[Group]
    load: np.ndarray
    constant: float
    code: list[fs.Compiled]  # It must outlive the groups.


def split(reader: Reader, width: int) -> Split:
    columns, merged = reader.columns, dict[Formula, Formula]()
    for factor, part in _summands(reader, fs.ONE, reader.share):
        merged[part] = merged.get(part, fs.ZERO) + factor

    @cache
    def value(formula: Formula) -> np.ndarray | float:
        """At a state of zero."""
        if formula.op in fs.LEAVES:
            return (
                columns[formula.key]
                if formula.op == "given"
                else formula.key
                if formula.op == "number"
                else 0.0
            )
        if formula.op not in ARITHMETIC:
            raise NotTermsError
        return ARITHMETIC[formula.op](*map(value, formula.parts))

    def linear(inputs: list[Formula]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        leaves = list(dict.fromkeys(x for own in inputs for x in _outermost(own, "state", {})))
        places = np.stack(
            [width * columns[nodes] + column for column, nodes in (x.key for x in leaves)], 1
        )
        maps = np.empty((len(places), len(inputs), len(leaves)))
        offsets = np.empty((len(places), len(inputs)))
        for row, own in enumerate(inputs):
            offsets[:, row] = value(own)
            for column, leaf in enumerate(leaves):
                maps[:, row, column] = value(fs.derivative(own, {leaf: fs.ONE}))
        return places, maps, offsets

    load = np.zeros(reader.nodes * width)
    constant = 0.0
    hosts = dict[tuple[Formula, ...], Formula]()
    terms = [
        (
            _outermost(x, "input", {}),
            x * Formula("given", key=reader.place(np.atleast_1d(value(y)))),
        )
        for x, y in merged.items()
    ]
    # A term joins one that has all of its inputs, as viscosity joins a yield stress.
    for inputs, term in sorted(terms, key=lambda x: -len(x[0])):
        if term.degree == fs.CONSTANT:
            constant += np.sum(value(term))
        elif term.degree == fs.AFFINE:
            places, maps, offsets = linear([term])
            load = load + np.bincount(places.ravel(), maps.ravel(), len(load))
            constant = constant + offsets.sum()
        else:
            host = next((x for x in hosts if {*inputs} <= {*x}), tuple(inputs))
            hosts[host] = hosts.get(host, fs.ZERO) + term
    found = Split([], load, constant, [])
    for host, term in hosts.items():
        if len(host) > MOST_INPUTS:
            raise NotTermsError
        given = _outermost(term, "given", dict.fromkeys(host))
        names = {
            x: Formula(kind, key=n)
            for kind, own in (("state", host), ("given", given))
            for n, x in enumerate(own)
        }
        found.code.append(fs.compiled(fs.rewritten(term, names.get, {}), len(host)))
        places, maps, offsets = linear(list(host))
        values = np.empty((len(places), len(given)))
        for column, leaf in enumerate(given):
            values[:, column] = value(leaf)
        found.groups.append(
            Group(
                found.code[-1].address, values, places, maps, offsets, term.degree == fs.QUADRATIC
            )
        )
    return found


def _summands(
    reader: Reader, factor: Formula, formula: Formula, rows: int | None = None
) -> Iterator[tuple[Formula, Formula]]:
    """Pairs of a constant factor and a formula with no sum, which add up to the product."""
    op, parts = formula.op, sorted(formula.parts, key=lambda x: (x.has_sum, x.degree))
    if (op == "add" and formula.degree > fs.AFFINE) or (op == "add" and formula.has_sum):
        for part in formula.parts:
            yield from _summands(reader, factor, part, rows)
    elif op == "sum" and not parts[0].has_sum:
        yield from _summands(
            reader, reader.gathered(factor, formula.key), parts[0], len(reader.columns[formula.key])
        )
    elif (
        op == "mul"
        and formula.degree
        and (not parts[0].degree or (formula.has_sum and not parts[0].has_sum))
    ):
        yield from _summands(reader, factor * parts[0], parts[1], rows)
    elif op == "div" and formula.degree and not formula.parts[1].degree:
        yield from _summands(reader, factor / formula.parts[1], formula.parts[0], rows)
    elif formula.has_sum:
        raise NotTermsError
    elif factor.degree:
        yield fs.ONE, factor * formula
    elif formula.degree:
        yield factor, formula
    else:  # It may be one number for all the rows.
        yield factor * Formula("given", key=reader.place(np.ones(rows or reader.nodes))), formula


def _outermost(formula: Formula, kind: str, seen: dict[Formula, None]) -> list[Formula]:
    """The leaves of a `kind`, or the "input"s: the affine parts, less any constant factor."""
    if formula in seen:
        return []
    seen[formula] = None
    if formula.op == kind or (
        kind == "input" and formula.degree == fs.AFFINE and formula.op in ("add", "state")
    ):
        return [formula]
    return [x for part in formula.parts for x in _outermost(part, kind, seen)]
