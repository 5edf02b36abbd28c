import re

from tests.helpers import ROOT, run_python

ENTRY = """
from dss_tf._support.simd import kernel
from own.middle import scaled

@kernel
def answer():
    return scaled(1)
"""
MIDDLE = """
from dss_tf._support.simd import routine
from own import deepest

@routine
def scaled(x):
    return deepest.FACTOR * x
"""


def test_a_kernel_is_compiled_again_when_anything_that_it_uses_changes(tmp_path):
    (package := tmp_path / "own").mkdir()
    for name, text in {"__init__": "", "entry": ENTRY, "middle": MIDDLE}.items():
        (package / f"{name}.py").write_text(text)
    program = "from own.entry import answer; print(answer(), len(answer.stats.cache_hits))"

    def answer_and_hits(factor):
        (package / "deepest.py").write_text(f"FACTOR = {factor}")
        return run_python("-B", "-c", program, cwd=tmp_path, PYTHONPATH=str(ROOT)).stdout.split()

    assert [answer_and_hits(factor) for factor in (2, 2, 3)] == [["2", "0"], ["2", "1"], ["3", "0"]]


def test_a_cache_that_names_a_class_that_has_gone_is_passed_over(tmp_path):
    for name in ("Before", "After"):
        (tmp_path / "own.py").write_text(
            "from collections import namedtuple\nfrom dss_tf._support.simd import kernel\n"
            f"{name} = Pair = namedtuple('{name}', 'x y')\n"
            "@kernel\ndef first(pair):\n    return pair.x\n"
        )
        program = "from own import Pair, first; print(first(Pair(4, 5)))"
        result = run_python("-B", "-c", program, cwd=tmp_path, PYTHONPATH=str(ROOT))
        assert result.stdout.strip() == "4", result.stderr


def test_the_checksum_sees_every_cached_function_and_every_import():
    for file in [*(ROOT / "dss_tf").rglob("*.py"), *(ROOT / "repro").rglob("*.py")]:
        text = file.read_text(encoding="utf-8")
        assert "cache=True" not in text or file.name == "compiled.py", file
        assert not re.search(r"^ *(from \.|import (dss_tf|repro)\.)", text, re.MULTILINE), file
