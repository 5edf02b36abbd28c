import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from dss_tf import InputError
from dss_tf._support.files.atomic import (
    atomic_file,
    atomic_folder,
    require_free,
    require_writable,
    write_text,
)
from dss_tf._support.files.ownership import files_in
from tests.helpers import ROOT, run_python

MARKERS = ("manifest.json", "study.json", "run.json", "saved_model.pb")


def write(folder, files, overwrite=True, marker="study.json"):
    with atomic_folder(folder, overwrite, marker) as draft:
        for name, text in ({marker: "{}"} | files).items():
            write_text(draft / name, text)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


@pytest.mark.parametrize("marker", MARKERS)
@pytest.mark.parametrize(
    "text",
    [
        '{"name": "My app", "files": ["thesis.tex"]}',
        '{"format_version": 1, "problem": "poisson"}',
        '{"format_version": 1, "problem": "x", "counts": 3, "extras": []}',
        "[1]",
        "",
        "[" * 200_000,
    ],
    ids=range(6),
)
def test_a_strangers_folder_is_refused_without_advising_the_flag(tmp_path, marker, text):
    (tmp_path / marker).write_text(text)
    (tmp_path / "thesis.tex").write_text("years of work")
    before = contents(tmp_path)
    for overwrite in (False, True):
        with pytest.raises(InputError, match="did not write its") as refusal:
            write(tmp_path, {}, overwrite, marker)
        assert "--overwrite" not in str(refusal.value)
    assert contents(tmp_path) == before


def test_only_our_own_files_are_replaced(tmp_path):
    folder = tmp_path / "study"
    write(folder, {"summary.csv": "old", "stale.csv": "old", "sub/a.csv": "old"})
    mine = ["my_notes.txt", "vm_pu.csv", ".git/HEAD", "sub/b.csv"]
    for name in mine:
        write_text(folder / name, "mine")
    write(folder, {"summary.csv": "new"})
    found = contents(folder)
    assert found.pop("study.json")
    assert found == {"summary.csv": b"new"} | dict.fromkeys(mine, b"mine")
    before = contents(folder)
    with pytest.raises(InputError, match=r"vm_pu.csv is not a file that dss-tf wrote"):
        write(folder, {"summary.csv": "newer", "vm_pu.csv": "newer"})
    assert contents(folder) == before
    assert list(tmp_path.iterdir()) == [folder]


def test_a_marker_cannot_claim_files_outside_its_folder(tmp_path):
    write_text(outside := tmp_path / "other" / "kept.txt", "mine")
    claimed = ["../other/kept.txt", str(outside), "link/kept.txt", "link"]
    write_text(tmp_path / "study" / "study.json", json.dumps({"dss_tf_files": claimed}))
    (tmp_path / "study" / "link").symlink_to(outside.parent)
    write(tmp_path / "study", {})
    assert (tmp_path / "study" / "link" / "kept.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["poisson", "power_flow", "own", "alignment", "run"])
def test_a_folder_of_the_first_release_is_ours(tmp_path, name):
    folder = shutil.copytree(ROOT / "tests/stored/version1" / name, tmp_path / name)
    marker = "run.json" if name == "run" else "manifest.json"
    (folder / "mine_test.npy").write_text("mine")
    write(folder, {}, marker=marker)
    assert set(files_in(folder)) == {marker, "mine_test.npy"}


def test_a_study_of_the_first_release_is_ours(tmp_path):
    keys = ["format_version", "grid", "base_mva", "tolerance_pu", "finished_by", "cases"]
    (tmp_path / "study.json").write_text(json.dumps(dict.fromkeys(keys, 1)))
    for name in ("summary.csv", "slack_q_mvar.csv", "overview.png", "loads.csv"):
        (tmp_path / name).touch()
    write(tmp_path, {})
    assert files_in(tmp_path) == ["loads.csv", "study.json"]


def test_a_callers_own_kind_of_folder_is_replaced(tmp_path):
    for name in "ab":
        write(tmp_path, {name: ""}, marker="done.txt")
    assert files_in(tmp_path) == ["b", "done.txt"]


@pytest.mark.parametrize("failing", range(6))
def test_an_interrupted_exchange_puts_the_old_files_back(tmp_path, monkeypatch, failing):
    write(tmp_path, {"a": "old", "b": "old"})
    before, rename, calls = contents(tmp_path), Path.rename, iter(range(99))

    def interrupted(source, target):
        rename(source, target)
        if next(calls) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, {"a": "new", "c": "new"})
    assert contents(tmp_path) == before


def test_an_input_is_never_an_output(tmp_path):
    write(tmp_path / "study", {"summary.csv": ""})
    source = tmp_path / "study" / "summary.csv"
    (tmp_path / "link").symlink_to(source.parent)
    os.link(source, tmp_path / "same.csv")
    for overwrite in (False, True):
        for out in (source, tmp_path / "link" / source.name, tmp_path / "same.csv"):
            with pytest.raises(InputError, match="is an input"):
                require_writable([None, out], overwrite, [None, "case14", str(source)])
        with pytest.raises(InputError, match="is an input"):
            require_free(tmp_path / "link", overwrite, "study.json", [object(), source])
    new = tmp_path / "new.csv"
    refusals = {"--overwrite": [source], "folder": [tmp_path], "two results": [new, new]}
    for message, outputs in refusals.items():
        with pytest.raises(InputError, match=message):
            require_writable(outputs, False)
    require_writable([source, new], True)


KILLED = """
import os, pathlib, signal, sys
from dss_tf._support.files.atomic import atomic_folder
with atomic_folder(pathlib.Path(sys.argv[1]), False, "study.json") as draft:
    (draft / "half.csv").touch()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_next_run_clears_a_killed_runs_draft_and_no_other(tmp_path):
    folder = tmp_path / "study [1]"
    assert run_python("-c", KILLED, folder).returncode == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == 1
    write(folder, {})
    assert list(tmp_path.iterdir()) == [folder]
    with atomic_file(path := tmp_path / ("x" * 250)) as living:
        living.write_text("slow")
        write_text(path, "quick")
    assert path.read_text() == "slow"
