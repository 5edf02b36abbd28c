import errno
import json
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

from dss_tf import InputError
from dss_tf._support.files.atomic import (
    atomic_file,
    atomic_folder,
    require_free,
    require_writable,
    resumable_folder,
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


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Turns a path into a mount point, as far as renaming can tell."""

    def mounted(point):
        def guarded(rename, source, target):
            if point in (source, target):
                raise OSError(errno.EBUSY, "Device or resource busy")
            if Path(source).is_relative_to(point) != Path(target).is_relative_to(point):
                raise OSError(errno.EXDEV, "Invalid cross-device link")
            return rename(source, target)

        for name in ("rename", "replace"):
            monkeypatch.setattr(os, name, partial(guarded, getattr(os, name)))
        return point

    return mounted


@pytest.mark.parametrize("marker", ["study.json", "done.txt"])
def test_a_folder_that_is_a_mount_point_keeps_its_result(tmp_path, mount, marker):
    ((folder := mount(tmp_path / "volume")) / "lost+found").mkdir(parents=True)
    write(folder, {"a.csv": "old", "sub/b.csv": "old"}, False, marker)
    with resumable_folder(folder, True, marker, False) as (draft, _):
        write_text(draft / marker, "{}")
        write_text(draft / "a.csv", "new")
    assert contents(folder)["a.csv"] == b"new" and files_in(folder) == ["a.csv", marker]
    assert not list(tmp_path.rglob(".*"))


def test_a_file_that_is_a_mount_point_is_rewritten(tmp_path, mount):
    (path := mount(tmp_path / "x.csv")).write_text("old")
    write_text(path, "new")
    assert path.read_text() == "new" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("number", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_place_that_cannot_be_written_is_refused_by_name(tmp_path, monkeypatch, number):
    def refuse(**_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    out = tmp_path / "not yet" / "out"
    for check in (lambda: require_free(out, False, "run.json"), lambda: require_writable([out], 0)):
        with pytest.raises(InputError, match=f"not yet.out cannot be .*{os.strerror(number)}"):
            check()


def test_a_disk_that_fills_up_is_reported_with_the_outputs_path(tmp_path):
    with pytest.raises(OSError, match=r"space.*x\.csv'$"), atomic_file(tmp_path / "x.csv"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_two_writers_never_share_a_resumable_draft(tmp_path):
    arguments = tmp_path / "out", True, "done.txt", False
    with resumable_folder(*arguments) as (draft, _):
        (draft / "done.txt").touch()
        with pytest.raises(InputError, match="Another process"), resumable_folder(*arguments):
            pass
    assert files_in(tmp_path) == ["out/done.txt"]
