"""`released_names.txt` has a line a module: its public names, with their parameters."""

import inspect
from functools import partial, reduce
from importlib import import_module

import numba
import pytest

from tests.helpers import ROOT, run_python

LINES = (ROOT / "tests/stored/released_names.txt").read_text().splitlines()
RELEASED = {module: names for module, *names in map(str.split, LINES)}


def check_calls(function, parameters):
    """The fullest and the shortest released calls still bind, each argument to its own name."""
    if isinstance(function, type) and issubclass(function, numba.types.Type):
        function = partial(function.__init__, None)  # Their metaclass hides the parameters.
    signature = inspect.signature(getattr(function, "py_func", function))
    positional, _, keywords = parameters.partition("*")
    positional, keywords = ([x for x in part.split(",") if x] for part in (positional, keywords))
    for keep in (lambda name: True, lambda name: not name.endswith("=")):
        given = [name.rstrip("=") for name in positional if keep(name)]
        named = {name.rstrip("="): None for name in keywords if keep(name)}
        bound = signature.bind(*given, **named).arguments
        assert [bound.get(name) for name in given] == given


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_module_keeps_its_names_and_parameters(module):
    imported = import_module(module)
    for entry in RELEASED[module]:
        name, is_called, parameters = entry.removesuffix(")").partition("(")
        found = reduce(getattr, name.split("."), imported)
        if is_called:
            check_calls(found, parameters)


def test_an_old_path_is_the_same_object_however_it_is_imported():
    program = """
from repro.results import Results
import dss_tf.classical.network
from dss_tf.io import atomic
from dss_tf.classical.linear import *
import dss_tf.files.atomic, dss_tf.linear.graphs, dss_tf.power.network, sys

assert dss_tf.classical.network.Network is dss_tf.power.network.Network
assert atomic.write_text is dss_tf.files.atomic.write_text
assert solve_by_lu is dss_tf.linear.graphs.solve_by_lu
dss_tf.classical.network.MAX_BUSES = 5
assert dss_tf.power.network.MAX_BUSES == 5
assert not hasattr(atomic, "nothing") and "keras" not in sys.modules
"""
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr
