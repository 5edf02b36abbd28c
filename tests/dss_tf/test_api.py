"""docs/api.md lists the public interface, and these tests hold the code to it."""

import inspect
import re

import pytest

import dss_tf
from tests.helpers import ROOT

ENTRY = re.compile(r"^\| `([\w.]+)(\(.*\))?` \|", re.MULTILINE)
LISTED = dict(ENTRY.findall((ROOT / "docs" / "api.md").read_text(encoding="utf-8")))


def parameters_of(function):
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    own = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    return str(inspect.Signature(own))


def test_the_page_lists_every_public_name():
    assert sorted(name for name in LISTED if "." not in name) == sorted(dss_tf.__all__)


@pytest.mark.parametrize("name", [name for name, parameters in LISTED.items() if parameters])
def test_the_parameters_are_as_listed(name):
    found = dss_tf
    for part in name.split("."):
        found = getattr(found, part)
    assert parameters_of(found) == LISTED[name]
